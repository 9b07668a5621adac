# shellcheck shell=bash
# Waits until the server of --service listens where the job's ranks can reach it. For server.sh.
source "${BASH_SOURCE[0]%/*}/common.sh"
source "${BASH_SOURCE[0]%/*}/ports.sh"
source "${BASH_SOURCE[0]%/*}/server_process.sh"

MOST_SILENT_SECONDS=900
LOOKS_TO_BE_SURE=10 # a server may open its sockets one after another

# Writes service.address, or fails.
# shellcheck disable=SC2034  # is_report_due reads $reported
wait_for_port() {
    local began=$SECONDS reported=$SECONDS spoke_at=$SECONDS log_size=0 doubts=0 port_state
    until is_stop_due; do
        # After an exit with 0, a daemon may yet open the port.
        if has_server_exited && { ((server_status != 0)) || ! find_server_pids; }; then
            judge_port
            if [[ $port_state == taken ]]; then fail_for_port taken; else fail_for_exit "before its port answered"; fi
            return 1
        fi
        judge_port
        if [[ $port_state == ready ]]; then
            say "the service answers at $service_host:$service_port, after $((SECONDS - began)) s"
            echo "$service_host $service_port" >"$attempt_dir/service.address"
            return
        fi
        if [[ $port_state != closed ]]; then doubts=$((doubts + 1)); fi
        if ((doubts == LOOKS_TO_BE_SURE)) || has_waited_too_long; then
            fail_for_port "$port_state"
            return 1
        fi
        if is_report_due; then
            say "waiting for the service to open port $service_port ($((SECONDS - began)) s)$(other_ports)"
        fi
        if ((SECONDS - began < 10)); then nap 0.2; else nap 1; fi
    done
    return 1
}

# A server that keeps printing may be loading a large model, so it gets half of the time limit.
has_waited_too_long() {
    local size
    size=$(stat -c %s "$attempt_dir/service.log")
    if ((size != log_size)); then log_size=$size spoke_at=$SECONDS; fi
    if ((SECONDS - spoke_at >= MOST_SILENT_SECONDS)); then return 0; fi
    ((limit_seconds > 0 && SECONDS - began >= limit_seconds / 2))
}

# Sets $port_state: `closed`, `taken` by another program, `local` to this node, or `ready`.
# If the server has chosen another address of the node, $service_host becomes that.
judge_port() {
    local found own inode address usable=''
    port_state=closed
    found=$(listeners "$service_port")
    if [[ ! $found ]]; then return; fi
    own=$(server_sockets)
    while read -r inode address _; do
        if [[ $own != *" $inode "* ]]; then
            port_state=taken
            return
        elif [[ $address == 0.0.0.0 || $address == "$service_host" ]]; then
            usable=$service_host
        elif ((node_count == 1)) || [[ $address != @(127.*|localhost) ]]; then
            usable=${usable:-$address}
        fi
    done <<<"$found"
    if [[ $usable ]]; then port_state=ready service_host=$usable; else port_state=local; fi
}

# fail_for_port STATE
fail_for_port() {
    case $1 in
        closed) fail_service closed 1 "the service has not opened port $service_port in time$(other_ports)" ;;
        taken) fail_service taken 1 "another program on this node has the service's port, $service_port" ;;
        local) fail_service local 1 "the service listens only on localhost, which the other nodes cannot reach" ;;
    esac
}

# Prints the end of a message, if the server listens where it was not expected to.
other_ports() {
    local ports
    ports=$(listeners | awk -v own="$(server_sockets)" 'index(own, " " $1 " ") { print $3 }' | sort -nu)
    if [[ $ports ]]; then echo "; it listens on ${ports//$'\n'/, }"; fi
}

# Prints their inodes, each between spaces.
server_sockets() {
    local pid folders=()
    find_server_pids || return
    for pid in "${server_pids[@]}"; do folders+=("/proc/$pid/fd"); done
    find "${folders[@]}" -lname 'socket:*' -printf ' %l ' 2>/dev/null | tr -dc '0-9 '
}
