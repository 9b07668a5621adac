"""`ctk export`: one archive that repeats a run under plain Apptainer."""
