"""What starts and stops jobs: Slurm on a cluster, or ctk itself on this machine."""
