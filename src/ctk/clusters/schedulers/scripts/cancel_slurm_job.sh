# shellcheck shell=bash
# Cancels a job. The marker file keeps the job from requeueing itself.
marker=$1 job=$2
echo yes >"$marker" 2>/dev/null
forget_slurm_settings
scancel "$job" || slurm_is_down
