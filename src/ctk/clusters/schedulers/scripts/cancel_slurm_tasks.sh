# shellcheck shell=bash
# Cancels some tasks of an array. $2 names the jobs that have no other task, if there are any, and the
# tasks' numbers follow. A pack sees a task's marker, and stops it or does not start it.
run=$1 jobs=$2
shift 2
for task; do echo yes >"$run/tasks/$task/cancelled" || exit; done
forget_slurm_settings
if [[ $jobs ]]; then scancel "$jobs" || slurm_is_down; fi
