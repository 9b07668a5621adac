# shellcheck shell=bash
# Starts a job on this terminal. The arguments are srun's: its options, then the job's command.
forget_slurm_settings SLURM_{ACCOUNT,PARTITION,QOS,RESERVATION}
exec srun --pty "$@"
