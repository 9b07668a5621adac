# shellcheck shell=bash
# Cancels a job. The marker file keeps the job from requeueing itself.
marker=$1 job=$2
echo yes >"$marker" 2>/dev/null
if [[ $job == login-* ]]; then exit 0; fi # jobs/lib/login.sh looks for the marker
forget_slurm_settings
scancel "$job" || slurm_is_down
