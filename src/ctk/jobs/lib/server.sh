# shellcheck shell=bash
# Looks after the server of --service, on the first node: `node.sh serve`.
#
# USR1 tells it to stop the server. USR2 says that the job has succeeded, so the server may be about
# to end by itself. A TERM comes from Slurm, which has then sent one to the server too.
source "${BASH_SOURCE[0]%/*}/common.sh"
source "${BASH_SOURCE[0]%/*}/service.sh"

MOST_SILENT_SECONDS=900   # while the port does not answer
SECONDS_BETWEEN_REPORTS=30
LOOKS_TO_BE_SURE=10       # a server may open its sockets one after another
SECONDS_TO_CLOSE_PORT=2   # after the job's success
MOST_SECONDS_TO_WRAP_UP=600
SECONDS_TO_SAVE=20        # from TERM to KILL

# serve CLAIM
serve() {
    # The functions below share these variables.
    local must_stop='' job_succeeded='' got_term='' container_pid exit_status='' pids=()
    trap 'must_stop=yes' USR1 HUP
    trap 'job_succeeded=yes' USR2
    trap 'must_stop=yes got_term=yes' TERM
    service_host=$MASTER_ADDR service_port=${1#*=}
    if is_port_in_use "$service_port"; then
        fail_for_taken_port
        return
    fi
    echo $$ >"$private_dir/keeper.pid"
    start_server
    if wait_for_port && watch_server && [[ $job_succeeded ]]; then let_server_wrap_up; fi
    stop_server
    rm -f "$private_dir/keeper.pid"
}

# container/service.sh keeps the container until descriptor 5 is closed.
start_server() {
    say "starting the service, for port $service_port: $(quote_words "${service[@]}")"
    : >>"$attempt_dir/service.log"
    exec 5> >(
        trap : TERM HUP # these have to outlive the server, to log its last words
        { run_server; echo $? >"$private_dir/container.status"; } 2>&1 | log_server_output
    )
    container_pid=$!
}

# The server is a single process with no peers, as a visit is.
# shellcheck disable=SC2034  # these are the job's settings
run_server() {
    local mounts=() flags=()
    trap : TERM HUP
    launcher=plain node_count=1 start_with=terminal local_rank_options=() command=("${service[@]}")
    export SLURM_{NTASKS,NPROCS,NNODES,NTASKS_PER_NODE}=1
    choose_rendezvous $$
    (
        trap : TERM HUP
        choose_mounts
        set_environment
        withhold PYTHON_EXEC # it would report to the job as one of its ranks
        pass SLURM_JOB_NAME=interactive # in such a job, Lightning starts its processes itself
        choose_flags
        raise_open_file_limit
        set -- "$runtime" --quiet exec "${flags[@]}" "${mounts[@]}" --pwd "$workdir" "$(image_to_run)" \
            "${entrypoint[@]}" /bin/sh /tmp/.ctk/enter.sh visit /bin/sh /tmp/.ctk/service.sh "${command[@]}"
        record_command "$@"
        "$@"
    )
}

log_server_output() {
    local line
    trap '' TERM HUP
    # On a terminal, the server would write over the debugger's prompt.
    if [[ $start_with == terminal ]]; then exec >>"$task_dir/log.txt"; fi
    tee -a "$attempt_dir/service.log" | while IFS= read -r line || [[ $line ]]; do
        printf '[service] %s\n' "$line"
    done
}

wait_for_port() {
    local began=$SECONDS reported=$SECONDS spoke=$SECONDS size last_size=0 doubts=0 verdict
    until is_stop_due; do
        if has_exited && { ((exit_status != 0)) || ! find_processes; }; then
            fail_for_exit "before its port answered"
            return 1
        fi
        judge_port
        if [[ $verdict == ready ]]; then
            say "the service answers at $service_host:$service_port, after $((SECONDS - began)) s"
            echo "$service_host $service_port" >"$attempt_dir/service.address"
            return
        elif [[ $verdict != closed ]] && ((++doubts == LOOKS_TO_BE_SURE)); then
            "fail_for_${verdict}_port"
            return 1
        fi
        size=$(stat -c %s "$attempt_dir/service.log")
        if ((size != last_size)); then last_size=$size spoke=$SECONDS; fi
        if ((SECONDS - spoke >= MOST_SILENT_SECONDS || (limit_seconds > 0 && SECONDS - began >= limit_seconds / 2))); then
            fail_service closed 1 "the service has not opened port $service_port in $((SECONDS - began)) s$(other_ports)"
            return 1
        elif ((SECONDS - reported >= SECONDS_BETWEEN_REPORTS)); then
            reported=$SECONDS
            say "waiting for the service to open port $service_port ($((SECONDS - began)) s)$(other_ports)"
        fi
        if ((SECONDS - began < 10)); then nap 0.2; else nap 1; fi
    done
    return 1
}

# Sets $verdict: the port is `closed`, `taken` by another program, `local` to this node, or `ready`.
# If the server has chosen another address of the node, $service_host becomes that.
judge_port() {
    local found own inode address usable=''
    verdict=closed
    found=$(listeners "$service_port")
    if [[ ! $found ]]; then return; fi
    find_processes
    own=$(sockets_of "${pids[@]}")
    while read -r inode address _; do
        if ! grep -qxF "$inode" <<<"$own"; then
            verdict=taken
            return
        elif [[ $address == 0.0.0.0 || $address == "$service_host" ]]; then
            usable=$service_host
        elif ((node_count == 1)) || [[ $address != @(127.*|localhost) ]]; then
            usable=${usable:-$address}
        fi
    done <<<"$found"
    if [[ $usable ]]; then verdict=ready service_host=$usable; else verdict=local; fi
}

# Prints the end of a message, if the server listens where it was not expected to.
other_ports() {
    local ports
    find_processes
    ports=$(listeners | awk -v own=" $(sockets_of "${pids[@]}" | tr '\n' ' ')" 'index(own, " " $1 " ") { print $3 }' | sort -nu)
    if [[ $ports ]]; then echo "; it listens on ${ports//$'\n'/, }"; fi
}

# Fails if the server does. To exit with 0 is no failure: Flower's server does that before its clients.
# shellcheck disable=SC2034  # sample_if_due reads these
watch_server() {
    local now sample_at=0
    until is_stop_due || [[ $job_succeeded ]]; do
        if [[ ! $exit_status ]] && has_exited; then
            if ((exit_status != 0)); then
                fail_for_exit "while the job ran"
                return 1
            fi
            if ! find_processes; then say "the service has ended with exit code 0, and the job goes on"; fi
        fi
        printf -v now '%(%s)T' -1
        SLURM_LOCALID=service sample_if_due # so that the server counts in `ctk status` and `ctk show`
        nap 0.25
    done
    return 0
}

# A server that has closed its port is ending by itself, and may be saving the job's result.
let_server_wrap_up() {
    local began=$SECONDS reported=$SECONDS
    while ! is_stop_due && ! has_exited; do
        if ((SECONDS - began > SECONDS_TO_CLOSE_PORT)) && [[ $(listeners "$service_port") ]]; then return; fi
        if ((SECONDS - began >= MOST_SECONDS_TO_WRAP_UP)); then
            say "warning: the service has closed its port, but has not ended in $MOST_SECONDS_TO_WRAP_UP s"
            return
        elif ((SECONDS - reported >= SECONDS_BETWEEN_REPORTS)); then
            reported=$SECONDS
            say "waiting for the service, which has closed its port, to end ($((SECONDS - began)) s)"
        fi
        nap 0.2
    done
    if ((exit_status != 0)); then fail_for_exit "as the job ended"; fi
}

stop_server() {
    local kill_at=$((SECONDS + SECONDS_TO_SAVE)) has_exited_before=$exit_status has_had_term=$got_term
    # The container may be just starting, so that there is nothing to signal yet.
    while { find_processes || ! has_exited; } && ((SECONDS < kill_at)); do
        if [[ ! $has_had_term ]] && ((${#pids[@]} > 0)); then
            has_had_term=yes
            say "stopping the service"
            kill -TERM "${pids[@]}" 2>/dev/null
        fi
        nap 0.1
    done
    if find_processes; then
        say "warning: the service has not ended $SECONDS_TO_SAVE s after TERM, so it is killed"
        for _ in {1..20}; do # it may start children meanwhile
            kill -KILL "${pids[@]}" 2>/dev/null
            nap 0.1
            find_processes || break
        done
    elif [[ ! $has_exited_before ]] && has_exited && ((exit_status != 0 && exit_status != EXIT_TERMINATED)); then
        say "warning: the service exited with code $exit_status as it was stopped"
    fi
    exec 5>&-
    for _ in {1..100}; do # until the last output is in the log
        if is_alive "$container_pid"; then nap 0.05; fi
    done
}

# `killed` means that watch.sh is ending the ranks, because the time limit is near.
is_stop_due() { [[ $must_stop || -e $attempt_dir/killed ]] || ! is_alive "$PPID"; }

# Sets $exit_status, once the server's first process has ended or its container has failed to start.
has_exited() {
    read -r exit_status <"$private_dir/service.status" || read -r exit_status <"$private_dir/container.status"
} 2>/dev/null

# Sets $pids to the server's processes, and fails if there is none. These are the descendants of
# container/service.sh, and the daemons that have left that tree, but not the container's mounts.
find_processes() {
    local top index list children folder
    pids=()
    if [[ -e $private_dir/container.status ]] || ! read -r top <"$private_dir/service.pid"; then return 1; fi
    local tree=("$top")
    for ((index = 0; index < ${#tree[@]}; index++)); do
        for list in /proc/"${tree[index]}"/task/*/children; do
            children=()
            read -ra children <"$list"
            tree+=("${children[@]}")
        done
    done
    if [[ ! /proc/$top/ns/mnt -ef /proc/$$/ns/mnt ]]; then
        for folder in /proc/[0-9]*; do
            if [[ $folder/ns/mnt -ef /proc/$top/ns/mnt ]]; then tree+=("${folder#/proc/}"); fi
        done
    fi
    for index in "${tree[@]}"; do
        if ((index != top)); then pids[index]=$index; fi # by its id, so that each is there once
    done
    ((${#pids[@]} > 0))
} 2>/dev/null

# In the background, so that a signal ends the wait.
nap() {
    sleep "$1" 5>&- &
    wait $!
}

# fail_for_exit WHEN
fail_for_exit() {
    # Slurm's TERM may have reached the server a moment before this script.
    if ((exit_status == EXIT_TERMINATED)); then nap 1; fi
    if is_stop_due; then return; fi
    if ((exit_status == EXIT_STOPPED)) && has_stop_policy; then
        say "the service asks for the job to be run again"
        note_failure "$EXIT_STOPPED"
        end_ranks
    elif ((exit_status == 0)); then
        fail_service ended 1 "the service ended $1"
    elif [[ ! -e $attempt_dir/service.address && $(listeners "$service_port") ]] && ! find_processes; then
        fail_for_taken_port
    else
        fail_service died "$exit_status" "the service failed with exit code $exit_status $1"
    fi
}

fail_for_taken_port() { fail_service taken 1 "another program on this node has the service's port, $service_port"; }
fail_for_local_port() { fail_service local 1 "the service listens only on localhost, which the other nodes cannot reach"; }

# fail_service CAUSE EXIT_CODE MESSAGE: a rank that has failed earlier stays the job's cause.
fail_service() {
    say "$3"
    if note_failure "$2"; then note service "$1" "$service_port"; fi
    end_ranks
}

# After the warning, the ranks are saving their checkpoints, and end soon anyway.
end_ranks() {
    if [[ ! -e $attempt_dir/warned ]]; then touch "$attempt_dir/service.failed"; fi
}
