# shellcheck shell=bash
# Starts, finds and stops the processes of the server of --service. For server.sh.
source "${BASH_SOURCE[0]%/*}/common.sh"

SECONDS_TO_SAVE=20 # from TERM to KILL
server_status='' server_pids=() server_container=''

# container/service.sh keeps the container until descriptor 5 is closed.
start_server() {
    say "starting the service, for port $service_port: $(quote_words "${service[@]}")"
    : >>"$attempt_dir/service.log"
    exec 5> >(
        trap : TERM HUP # this has to outlive the server, to log its last words
        run_server 2>&1 | log_server_output
    )
    server_container=$!
}

run_server() {
    trap : TERM HUP
    (run_server_container)
    echo $? >>"$private_dir/service.status" # the only line, if the container did not start
    rm -f "$private_dir/service.pid"
}

run_server_container() {
    local mounts=() flags=()
    trap : TERM HUP
    command=("${service[@]}")
    become_single_process
    choose_mounts
    set_single_environment
    choose_flags
    raise_open_file_limit
    set -- "$runtime" --quiet exec "${flags[@]}" "${mounts[@]}" --pwd "$workdir" "$(image_to_run)" \
        "${entrypoint[@]}" /bin/sh /tmp/.ctk/enter.sh visit /bin/sh /tmp/.ctk/service.sh "${command[@]}"
    record_command "$@"
    "$@"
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

# stop_server HAS_HAD_TERM: Slurm's TERM may miss the server's daemons, so those get one when it has
# exited. A second one before that could interrupt it while it saves.
stop_server() {
    local has_had_term=$1 has_sent_term='' earlier_status=$server_status
    local kill_at=$((SECONDS + SECONDS_TO_SAVE))
    # The container may be just starting, so that there is nothing to signal yet.
    while { find_server_pids || ! has_server_exited; } && ((SECONDS < kill_at)); do
        if has_server_exited; then has_had_term=''; fi
        if [[ ! $has_had_term && ! $has_sent_term ]] && ((${#server_pids[@]} > 0)); then
            has_sent_term=yes
            say "stopping the service"
            kill -TERM "${server_pids[@]}" 2>/dev/null
        fi
        nap 0.1
    done
    if find_server_pids; then
        say "warning: the service has not ended $SECONDS_TO_SAVE s after TERM, so it is killed"
        kill_server
    elif [[ ! $earlier_status ]] && ((server_status != 0 && server_status != EXIT_TERMINATED)); then
        say "warning: the service exited with code $server_status as it was stopped"
    fi
    exec 5>&-
    for _ in {1..100}; do # until the last output is in the log
        if is_alive "$server_container"; then nap 0.05; fi
    done
}

# More than once, since it may start children meanwhile.
kill_server() {
    for _ in {1..20}; do
        kill -KILL "${server_pids[@]}" 2>/dev/null
        nap 0.1
        find_server_pids || return 0
    done
}

# Sets $server_status, once the server's first process has ended.
has_server_exited() { read -r server_status 2>/dev/null <"$private_dir/service.status"; }

# Sets $server_pids, and fails if there is none. These are the descendants of container/service.sh,
# and the daemons that have left that tree but still have the container's mounts.
find_server_pids() {
    local top index list children folder pid
    server_pids=()
    read -r top <"$private_dir/service.pid" || return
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
    for pid in "${tree[@]}"; do
        if ((pid != top)); then server_pids[pid]=$pid; fi # by its id, so that each is there once
    done
    ((${#server_pids[@]} > 0))
} 2>/dev/null

# In the background, so that a signal ends the wait.
nap() {
    sleep "$1" 5>&- &
    wait $!
}
