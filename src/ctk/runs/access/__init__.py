"""A shell, a command or a notebook in a job's container, with this machine's edits."""
