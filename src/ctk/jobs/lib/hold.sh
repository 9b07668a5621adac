# shellcheck shell=bash
# The job of `ctk alloc`: it holds its nodes, starts the runs that are queued for it, and ends when
# it has been idle. Only this script hands out GPUs, so that needs no lock on a shared filesystem.
source "${BASH_SOURCE[0]%/*}/common.sh"
source "${BASH_SOURCE[0]%/*}/cancelled.sh"
source "${BASH_SOURCE[0]%/*}/entries.sh"

START_SCRIPT=${BASH_SOURCE[0]%/*}/start_inside.sh
SECONDS_BETWEEN_TURNS=2
SECONDS_TO_OBEY_TERM=30
SECONDS_BETWEEN_LOOKS_FOR_LOST_RUNS=60

declare wanted_nodes wanted_gpus wanted_seconds most_at_once on_terminal # from read_request

# hold IDLE_SECONDS
hold() {
    local idle_seconds=$1 now idle_until='' last_visit='' was_woken='' looked_at=0
    local -A told_at=() was_missing=() starter=()
    trap 'was_woken=yes' URG # sent by a submission, a cancellation, and a run's end
    export CTK_HOLDER=$$ SLURM_OVERLAP=1
    mkdir -p "$run_dir"/{queue,granted} && rm -f "$run_dir/queue/README" || return
    if [[ $start_with == srun ]]; then guard_nodes; fi
    say "ready: start runs with 'ctk run --in $run_id'"
    while [[ ! $terminated ]]; do
        printf -v now '%(%s)T' -1
        was_woken=''
        start_what_fits
        stop_what_is_due
        forget_lost_runs
        if release_if_idle; then return 0; fi
        if [[ $was_woken ]]; then continue; fi
        sleep "$SECONDS_BETWEEN_TURNS" & # in the background, so that a signal ends the wait
        wait $!
    done
    return "$EXIT_TERMINATED"
}

# Once Slurm ends a job it starts no more steps. So a step waits on each node, to clean up then.
guard_nodes() {
    run_step --mem=0 --ntasks="$node_count" --ntasks-per-node=1 "$(cores_option 1)" \
        bash "$NODE_SCRIPT" guard "$attempt_dir" &
}

# Runs get GPUs in the order of their submission, so that small ones cannot starve a large one.
start_what_fits() {
    local path entry entry_run entry_task place gpus_are_awaited=''
    local -A is_granted=() is_taken=() running_tasks=() has_to_wait=()
    for path in "$run_dir"/granted/*; do count_grant "${path##*/}"; done
    for path in "$run_dir"/queue/*; do
        name_entry "${path##*/}"
        if [[ ${is_granted[$entry]} || ${has_to_wait[$entry_run]} ]]; then continue; fi
        if is_cancelled || ! read_request "$run_dir"; then
            rm -f "$path"
        elif ((most_at_once > 0 && ${running_tasks[$entry_run]:-0} >= most_at_once)); then
            has_to_wait[$entry_run]=yes
        elif { ((wanted_gpus > 0)) && [[ $gpus_are_awaited ]]; } || ! find_place; then
            has_to_wait[$entry_run]=yes gpus_are_awaited=yes
        else
            grant
        fi
    done
}

# count_grant ENTRY: adds it to the tables of start_what_fits.
count_grant() {
    local places part slot
    name_entry "$1"
    read -r _ _ places 2>/dev/null <"$run_dir/granted/$entry" || return 0 # it has just ended
    is_granted[$entry]=yes
    running_tasks[$entry_run]=$((${running_tasks[$entry_run]:-0} + 1))
    for part in $places; do
        for slot in $(slots_of "$part"); do is_taken[${part%=*}=$slot]=yes; done
    done
}

# Sets $place, such as `n1=0,1 n2=2,3`: the nodes, each with the positions of GPUs in the job's list.
find_place() {
    local node slot free parts=()
    for node in "${nodes[@]}"; do
        free=()
        for ((slot = 0; slot < gpus_per_node && ${#free[@]} < wanted_gpus; slot++)); do
            if [[ ! ${is_taken[$node=$slot]} ]]; then free+=("$slot"); fi
        done
        if ((${#free[@]} == wanted_gpus && ${#parts[@]} < wanted_nodes)); then
            printf -v slot %s, "${free[@]}"
            parts+=("$node=${slot%,}")
        fi
    done
    place=${parts[*]}
    ((${#parts[@]} == wanted_nodes))
}

# A run on a terminal starts itself, from the login node, when it sees its grant.
grant() {
    # The entry may have ended since the queue was listed. On a full disk it has to wait.
    if [[ ! -e $run_dir/queue/$entry ]]; then return; fi
    if ! echo "$SLURM_JOB_ID $((wanted_seconds ? now + wanted_seconds : 0)) $place" >"$run_dir/granted/$entry"; then
        rm -f "$run_dir/granted/$entry"
        return
    fi
    say "run $entry_run${entry_task:+, task $entry_task}: ${place//=/:}"
    # Outside this script's process tree, for the reason that run_step gives.
    if [[ $on_terminal == no ]]; then
        starter[$entry]=$(bash "$START_SCRIPT" "$run_dir" "$entry" </dev/null >&2 & echo $!)
    fi
    count_grant "$entry"
}

# Stops the runs that were cancelled, or have reached a time limit of their own.
stop_what_is_due() {
    local path entry entry_run entry_task ends_at
    for path in "$run_dir"/granted/*; do
        name_entry "${path##*/}"
        read -r _ ends_at _ 2>/dev/null <"$path" || continue
        if ((ends_at == 0 || now < ends_at)) && ! is_cancelled; then continue; fi
        if [[ ! ${told_at[$entry]} ]]; then
            if signal_steps TERM; then told_at[$entry]=$now; fi
        elif ((now >= ${told_at[$entry]} + SECONDS_TO_OBEY_TERM)); then
            signal_steps KILL
        fi
    done
}

# start_inside.sh can be killed before it gives the GPUs back, most easily on the login node.
forget_lost_runs() {
    local path entry entry_run entry_task steps
    if ((now < looked_at + SECONDS_BETWEEN_LOOKS_FOR_LOST_RUNS)); then return; fi
    looked_at=$now
    for path in "$run_dir"/granted/*; do
        name_entry "${path##*/}"
        if kill -0 "${starter[$entry]}" 2>/dev/null; then continue; fi
        steps=$(steps_of_entry) || continue
        if [[ ! $steps && ${was_missing[$entry]} ]]; then leave_allocation "$run_dir"; fi
        if [[ $steps ]]; then was_missing[$entry]=''; else was_missing[$entry]=yes; fi
    done
}

# Succeeds if the allocation is to end.
release_if_idle() {
    local entries=("$run_dir"/{queue,granted}/*) visits=("$attempt_dir"/visite[d]) visit=''
    if [[ ${visits[0]} ]]; then read -r visit <"${visits[0]}"; fi
    if [[ ${entries[0]} ]]; then
        if [[ $idle_until != 0 ]]; then idle_until=0 && note idle_until 0; fi
    elif ((${idle_until:-0} == 0)) || [[ $visit != "$last_visit" ]]; then
        idle_until=$((now + idle_seconds)) last_visit=$visit
        note idle_until "$idle_until"
    # Only an empty folder can be removed, so a run is either queued before this, or refused.
    elif ((now >= idle_until)) && { rmdir "$run_dir/queue" || [[ ! -e $run_dir/queue ]]; } 2>/dev/null; then
        say "released after $idle_seconds idle seconds"
        return 0
    fi
    return 1
}

is_cancelled() {
    local folder=${run_dir%/*}/$entry_run
    was_cancelled "$folder" "$folder${entry_task:+/tasks/$entry_task}"
}
