"""What starts and stops jobs: Slurm, a held allocation, or ctk itself on this machine."""
