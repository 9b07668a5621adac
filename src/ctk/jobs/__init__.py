"""From a command and its options to the job script that runs it. This builds and sends nothing."""
