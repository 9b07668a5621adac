# shellcheck shell=bash
# Runs the job again if it was stopped.
source "${BASH_SOURCE[0]%/*}/common.sh"

exit_if_already_ended() {
    has_stop_policy && on_slurm || return 0
    # From 24.05, Slurm may start a job that was once preempted again after its real end.
    local status
    status=$(sed -n "s/^final $SLURM_JOB_ID //p" attempts/*/job </dev/null)
    [[ ! $status ]] || exit "$status"
}

notice_preemption() {
    has_stop_policy && on_slurm || return 0
    trap 'touch "$attempt_dir/preempted"' USR1
}

check_requeues() {
    has_stop_policy && on_slurm || return 0
    # Slurm may requeue a preempted job by itself, and that counts too.
    requeues_left=$((max_requeues - ${SLURM_RESTART_COUNT:-0}))
    ((requeues_left < 0)) || return 0
    say "all $max_requeues requeues have been used"
    note stopped preempted
    return 75
}

requeue_if_stopped() {
    if on_slurm; then requeue_on_slurm; else requeue_here; fi
}

# Runs the job again if it was stopped, never if it crashed, finished or was cancelled.
requeue_on_slurm() {
    if [[ $status == 0 && ! -e $attempt_dir/killed ]]; then
        note final "$SLURM_JOB_ID 0"
        return 0
    fi
    ((requeues_left >= 0)) || return 0 # this attempt was refused above, and never ran
    local job=$SLURM_JOB_ID facts why
    [[ $is_array == no ]] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
    for _ in 1 2 3; do
        facts=$(scontrol show job "$job") && break
        sleep 2
    done
    if [[ $facts == *PreemptTime=[0-9]* ]]; then
        why=preempted
    elif [[ -e $attempt_dir/killed ]]; then
        why=timeout
    elif [[ -e $attempt_dir/warned && $stop_signal ]] && ((status == 128 + $(kill -l "$stop_signal"))); then
        why=timeout
    elif [[ -e $attempt_dir/warned ]] && ((status == 75)); then
        why=timeout
    elif ((status == 75)); then
        why=asked
    else
        [[ $terminated || $facts != *JobState=RUNNING* ]] || note final "$SLURM_JOB_ID $status"
        return 0
    fi
    ((status)) || status=143
    [[ $facts == *JobState=RUNNING* && ! -e $run_dir/cancelled ]] || return 0
    note stopped "$why"
    ((requeues_left > 0)) || return 0
    say "stopped ($why); requeueing"
    note_end "$status"
    scontrol requeue "$job" && exit "$status"
}

requeue_here() {
    [[ $status == 75 && ! $terminated ]] || return 0
    note stopped asked
    ((${CTK_RESTARTS:-0} < max_requeues)) || return 0
    note_end "$status"
    CTK_RESTARTS=$((${CTK_RESTARTS:-0} + 1)) exec bash "$run_dir/job.sh"
}
