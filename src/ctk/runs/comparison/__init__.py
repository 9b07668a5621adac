"""`ctk runs`: runs as the rows of a table, which can be filtered and sorted."""
