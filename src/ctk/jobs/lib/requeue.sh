# shellcheck shell=bash
# Runs the job again if it was stopped, and never if it crashed, completed or was cancelled.
source "${BASH_SOURCE[0]%/*}/common.sh"
source "${BASH_SOURCE[0]%/*}/cancelled.sh"

declare CTK_PACK CTK_PACK_DIR # from pack.sh: the job's number in the array, and its folder on the node

# From 24.05, Slurm may start a job that was once preempted again after its real end.
exit_if_already_ended() {
    local status
    if ! has_stop_policy || ! on_slurm; then return; fi
    status=$(final_status)
    if [[ $status ]]; then exit "$status"; fi
}

# Prints the task's exit code, if it has ended for good in this job.
final_status() { sed -n "s/^final $SLURM_JOB_ID //p" "$task_dir"/attempts/*/job </dev/null; }

# note_final STATUS. A pack does this itself, once nothing of the task is left.
note_final() { if ! has_trait packed; then note final "$SLURM_JOB_ID $1"; fi; }

# At some sites, Slurm announces a preemption with USR1 to job.sh. This file tells the nodes.
notice_preemption() {
    if has_stop_policy && on_slurm; then trap 'touch "${CTK_PACK_DIR:-$attempt_dir}/preempted"' USR1; fi
}

# Sets $requeues_left, and fails if Slurm has requeued the job more often than the user allowed.
# Slurm may requeue a preempted job by itself, and that counts too.
check_requeues() {
    local restarts=${CTK_RESTARTS:-0}
    if on_slurm; then restarts=${SLURM_RESTART_COUNT:-0}; fi
    requeues_left=$((max_requeues - restarts))
    if ! has_stop_policy || ((requeues_left >= 0)); then return 0; fi
    say "all $max_requeues requeues have been used"
    note stopped preempted
    return "$EXIT_STOPPED"
}

# If this requeues the job, it does not return.
requeue_if_stopped() {
    if on_slurm; then requeue_with_slurm; else restart_here; fi
}

requeue_with_slurm() {
    local job=$SLURM_JOB_ID details reason='' is_running=''
    if ((exit_code == 0)) && [[ ! -e $attempt_dir/killed ]]; then
        note_final 0
        return
    fi
    if ((requeues_left < 0)); then return; fi # check_requeues refused this attempt

    if [[ $is_array == yes ]] && ! is_inside; then job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID; fi
    if has_trait packed; then job=${SLURM_ARRAY_JOB_ID}_$CTK_PACK; fi
    describe_job "$job"
    if [[ $details == *JobState=RUNNING* ]]; then is_running=yes; fi # so Slurm is not ending it
    find_stop_reason "$details"
    if [[ ! $reason ]]; then
        if [[ $is_running && ! $terminated ]]; then note_final "$exit_code"; fi
        return
    fi

    # A script that exits with 0 when ctk ends it has not completed its work.
    if ((exit_code == 0)); then exit_code=$EXIT_TERMINATED; fi
    if [[ ! $is_running ]] || was_cancelled; then return; fi
    note stopped "$reason"
    if ((requeues_left == 0)); then return; fi
    say "stopped ($reason); requeueing"
    note_end "$exit_code" # first, because Slurm kills this script as it requeues it
    # A pack requeues its job when all of its tasks have ended.
    if has_trait packed || scontrol requeue "$job"; then exit "$exit_code"; fi
}

# describe_job JOB: sets $details.
describe_job() {
    for _ in 1 2 3; do # the controller may be busy
        if details=$(scontrol show job "$1"); then return; fi
        sleep 2
    done
}

# find_stop_reason DETAILS: sets $reason, unless the job was not stopped but crashed.
find_stop_reason() {
    local details=$1
    if [[ $details == *PreemptTime=[0-9]* ]]; then
        reason='preempted'
    elif [[ -e $attempt_dir/killed ]]; then
        reason='timeout'
    elif [[ -e $attempt_dir/warned ]] && is_answer_to_warning "$exit_code"; then
        reason='timeout'
    elif ((exit_code == EXIT_STOPPED)); then
        reason='asked'
    fi
}

# A script either exits after its checkpoint, or has no handler and dies of the warning's signal.
is_answer_to_warning() {
    (($1 == EXIT_STOPPED)) || is_death_by_stop_signal "$1"
}

# Without Slurm there is no time limit, so only the script itself can ask to be run again.
restart_here() {
    if ((exit_code != EXIT_STOPPED)) || [[ $terminated ]]; then return; fi
    note stopped asked
    if ((requeues_left <= 0)); then return; fi
    note_end "$exit_code"
    CTK_RESTARTS=$((${CTK_RESTARTS:-0} + 1)) exec bash "$run_dir/job.sh"
}
