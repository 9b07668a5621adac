# shellcheck shell=bash
# --service, as the job sees it: starts the server, tells the ranks where it is, and stops it.
# The server is a child of job.sh and no Slurm step, so it needs no --overlap and takes no cores or
# GPUs from the ranks' step. server.sh looks after it.
source "${BASH_SOURCE[0]%/*}/common.sh"
source "${BASH_SOURCE[0]%/*}/ports.sh"

LOWEST_SERVICE_PORT=10000 # the next 10000 are below those of rendezvous.sh
keeper_pid=''             # node.sh, while it looks after the server
service_host=''

has_service() { has_trait service; }

is_alive() { [[ -L /proc/$1/fd/1 ]]; } # unlike kill -0, this is false for a zombie

# Returns when the server's port answers, and fails if it never does.
start_service() {
    if [[ $terminated ]]; then return 1; fi
    # Tasks that start at the same moment begin their search at different ports.
    local first=$((LOWEST_SERVICE_PORT + BASHPID % 10000))
    local port=${service_port:-$(unused_port "$first")}
    bash "$NODE_SCRIPT" serve "$attempt_dir" "$PORT_CLAIM=$port" </dev/null &
    keeper_pid=$!
    # Slurm's KILL follows soon, so the server saves its work while the ranks save theirs.
    trap 'terminated=yes; kill -USR1 $keeper_pid 2>/dev/null' TERM INT HUP
    until [[ -s $attempt_dir/service.address ]]; do
        if [[ $terminated ]] || ! is_alive "$keeper_pid"; then return 1; fi
        nap_unless_ended 0.1 "$keeper_pid"
    done
    if [[ $start_with == terminal ]]; then trap : INT; fi # from now on, Ctrl-C is for the script
}

# stop_service JOB_STATUS: server.sh explains the signals.
stop_service() {
    local signal=USR1
    if [[ ! $keeper_pid ]]; then return; fi
    if (($1 == 0)) && [[ ! -e $attempt_dir/failure ]]; then signal=USR2; fi
    kill "-$signal" "$keeper_pid" 2>/dev/null
    while is_alive "$keeper_pid"; do nap_unless_ended 1 "$keeper_pid"; done
    keeper_pid=''
}

# After a TERM, a node finishes before job.sh has stopped the server, which still needs its files.
stop_service_of_node() {
    if read -r keeper_pid 2>/dev/null <"$private_dir/keeper.pid"; then stop_service "$EXIT_TERMINATED"; fi
}

# As a pattern, the name is looked up afresh, where NFS would answer from its cache.
service_has_failed() { has_service && compgen -G "$attempt_dir/service.faile[d]" >/dev/null; }

# Gives a container the server's address: as variables, in its command, and in the values of --env.
pass_service_variables() {
    local index filled
    if [[ ! $service_host ]]; then
        read -r service_host service_port 2>/dev/null <"$attempt_dir/service.address" || return 0
    fi
    for index in "${!command[@]}"; do
        fill_in_address "${command[index]}" && command[index]=$filled
    done
    for index in "${!environment[@]}"; do
        fill_in_address "${environment[index]}" && pass "$filled"
    done
    pass "CTK_SERVICE_HOST=$service_host" "CTK_SERVICE_PORT=$service_port"
    exempt_service_from_proxy
}

# fill_in_address TEXT: sets $filled. Nothing else in the text is expanded.
# shellcheck disable=SC2016  # these are the texts to find
fill_in_address() {
    local pattern='(.*)\$CTK_SERVICE_(HOST|PORT)([^[:alnum:]_].*)?$' value
    filled=${1//'${CTK_SERVICE_HOST}'/$service_host}
    filled=${filled//'${CTK_SERVICE_PORT}'/$service_port}
    while [[ $filled =~ $pattern ]]; do
        if [[ ${BASH_REMATCH[2]} == HOST ]]; then value=$service_host; else value=$service_port; fi
        filled=${BASH_REMATCH[1]}$value${BASH_REMATCH[3]}
    done
}

# gRPC and HTTP clients would ask the site's proxy for the server, even on the same node.
exempt_service_from_proxy() {
    local others
    for others in "$(passed no_proxy)" "$(passed NO_PROXY)" "${no_proxy:-}" "${NO_PROXY:-}"; do
        if [[ $others ]]; then break; fi
    done
    if [[ $others == '*' ]]; then return; fi # it means every host only if it stands alone
    pass {no_proxy,NO_PROXY}="$service_host,localhost,127.0.0.1${others:+,$others}"
}
