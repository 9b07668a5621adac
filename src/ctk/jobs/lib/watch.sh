# shellcheck shell=bash
# Runs the container, and stops it when the job has to end.
#
# With --requeue, --warn or --signal, the ranks are stopped in three steps: a warning, then TERM
# shortly before the job's end, then KILL. Otherwise a TERM from outside is passed on at once.
source "${BASH_SOURCE[0]%/*}/common.sh"
source "${BASH_SOURCE[0]%/*}/cancelled.sh"
source "${BASH_SOURCE[0]%/*}/copies.sh"
source "${BASH_SOURCE[0]%/*}/service.sh"
source "${BASH_SOURCE[0]%/*}/signals.sh"

NEVER=$((1 << 62))           # as a time, in seconds since 1970
SECONDS_FROM_TERM_TO_KILL=20 # Slurm's own KILL comes after 30, unless the site has changed that
MOST_SECONDS_FROM_TERM_TO_END=30

# watch_container COMMAND...: returns the command's exit code.
watch_container() {
    # The functions below share these variables.
    local container_pid nap now job_end term_at=$NEVER kill_at=$NEVER sample_at=0 markers_read_at=0
    local was_warned='' was_preempted='' asked_for_requeue='' shell_is_next=''
    local lost_service=''
    local terminated='' # a TERM has come from outside, at any time
    local term_is_waiting='' got_new_term # a TERM for the loop's next turn; one for this turn
    trap 'terminated=yes term_is_waiting=yes' TERM INT
    if gives_warning; then
        job_end=$((limit_seconds > 0 ? $(date +%s) + limit_seconds : NEVER))
        update_job_end
    fi

    "$@" &
    container_pid=$!
    while kill -0 "$container_pid" 2>/dev/null; do
        printf -v now '%(%s)T' -1
        got_new_term=$term_is_waiting term_is_waiting=''
        if gives_warning; then
            warn_if_due
            if [[ $was_warned && $stop_signal ]]; then send_stop_signal if_handled; fi
        elif [[ $got_new_term ]]; then
            term_at=$now
        fi
        signal_if_due
        # Copy now, in case Slurm's KILL comes before the container ends.
        if [[ $got_new_term ]]; then keep_files; fi
        sample_if_due
        read_markers_if_due
        look_for_copies_if_due
        # A TERM ends the nap. Only the steps of a stop need a finer clock.
        if gives_warning || [[ $terminated ]]; then nap=0.2; else nap=1; fi
        nap_unless_ended "$nap" "$container_pid"
    done
    wait "$container_pid"
    end_watch $?
}

gives_warning() { has_stop_policy && on_slurm; }

warn_if_due() {
    if ! warning_is_due; then return; fi
    update_job_end
    if ! warning_is_due; then return; fi # the time limit was raised meanwhile

    plan_term_and_kill
    if [[ $was_warned ]]; then return; fi
    was_warned=yes
    say "time to checkpoint"
    local started
    started=$(pids_to_warn) # one that starts during the wait has had no time to set a handler
    if [[ $stop_signal ]] && ((node_count * tasks_per_node > 1)); then wait_for_other_tasks; fi
    touch "$private_dir/stop" "$attempt_dir/warned"
    # Where ctk chose the signal for Lightning, it must not kill a rank that has no handler.
    if [[ $stop_signal && $started ]] && ! has_trait optional_signal; then send_stop_signal always; fi
}

# A TERM makes it due again after a warning, because the job's end has then moved closer.
warning_is_due() {
    if [[ $got_new_term ]]; then return 0; fi
    if [[ $was_warned ]]; then return 1; fi
    [[ $was_preempted ]] || ((now >= job_end - warn_seconds))
}

# Asks Slurm when the job ends, since a preemption's grace time or an administrator can move that.
update_job_end() {
    local answer
    # A pack or an allocation goes on without what was cancelled in it.
    if was_cancelled; then job_end=0 && return; fi
    answer=$(SLURM_TIME_FORMAT=%s timeout 20 squeue --noheader --states=RUNNING --format='%A %e' \
        --jobs="$SLURM_JOB_ID") || return
    answer=$(sed -n "s/^$SLURM_JOB_ID //p" <<<"$answer")
    if [[ ! $answer ]]; then
        job_end=0 # Slurm no longer calls the job running, so its end has come
    elif [[ $answer =~ ^[0-9]+$ ]]; then
        job_end=$answer
    fi
    # A run in an allocation may have a limit of its own.
    if is_inside && ((CTK_ENDS_AT > 0 && CTK_ENDS_AT < job_end)); then job_end=$CTK_ENDS_AT; fi
}

# The ranks get most of the time that is left. The rest is for ctk to keep files and to requeue.
plan_term_and_kill() {
    local margin=$(((job_end - now) / 3))
    if ((margin > MOST_SECONDS_FROM_TERM_TO_END)); then margin=$MOST_SECONDS_FROM_TERM_TO_END; fi
    term_at=$((job_end - margin))
    kill_at=$((margin > 0 ? job_end - margin / 2 : now + SECONDS_FROM_TERM_TO_KILL))
}

# If no rank has started yet, their launcher gets the signal, or else the container itself.
signal_if_due() {
    if ((now >= term_at)); then
        term_at=$NEVER
        if ((kill_at > now + SECONDS_FROM_TERM_TO_KILL)); then
            kill_at=$((now + SECONDS_FROM_TERM_TO_KILL))
        fi
        if has_stop_policy && [[ ! $terminated && ! $asked_for_requeue && ! $lost_service ]]; then
            touch "$attempt_dir/killed"
        fi
        if signal_ranks TERM; then
            if has_trait shell_script; then shell_is_next=yes; fi
        else
            signal_launcher TERM || kill -TERM "$container_pid"
        fi
    fi
    # The user's shell script must not go on to its next step.
    if [[ $shell_is_next && ! $(rank_pids) ]]; then shell_is_next='' && signal_launcher TERM; fi
    if ((now >= kill_at)); then signal_ranks KILL || signal_launcher KILL || kill -KILL "$container_pid"; fi
}

# Once a second in the first minute, then every ten seconds.
sample_if_due() {
    if ((now < sample_at)); then return; fi
    sample_at=$((now + (SECONDS < 60 ? 1 : 10)))
    measure_usage
}

# Once a second.
read_markers_if_due() {
    if ((now == markers_read_at)); then return; fi
    markers_read_at=$now
    if [[ ! $lost_service ]] && service_has_failed; then lost_service=yes term_at=$now; fi
    if ! has_stop_policy; then return; fi
    # As patterns, the names are looked up afresh, where NFS would answer from its cache.
    local preempted=("${CTK_PACK_DIR:-$attempt_dir}"/preempte[d]) requeue=("$attempt_dir"/requeu[e])
    if ((${#preempted[@]} > 0)); then was_preempted=yes; fi
    # Slurm ends a job that requeues itself, so the script expects that.
    if [[ ! $asked_for_requeue ]] && ((${#requeue[@]} > 0)); then asked_for_requeue=yes term_at=$now; fi
}

# end_watch STATUS: returns the status that node.sh exits with.
end_watch() {
    local status=$1
    if [[ ! $terminated || $start_with != srun ]]; then return "$status"; fi
    # After a TERM, Slurm starts no further step, so this node finishes now. It reports success,
    # because srun would answer a failure by killing the other nodes before they have finished.
    if ((status != 0)); then note_failure "$status"; fi
    if ((${SLURM_LOCALID:-0} == 0)); then finish; fi
    return 0
}
