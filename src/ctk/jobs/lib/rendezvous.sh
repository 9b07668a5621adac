# shellcheck shell=bash
# Chooses where the ranks meet: MASTER_ADDR and MASTER_PORT.
source "${BASH_SOURCE[0]%/*}/common.sh"

LOWEST_PORT=20000 # the ports from here to 30000 are below those that the kernel hands out

# choose_rendezvous [NUMBER]: those who start at the same moment begin their search at different
# ports. The number tells them apart, where the job's id does not.
choose_rendezvous() {
    local addresses=(127.0.0.1) number=${1:-${CTK_PORT_NUMBER:-${SLURM_JOB_ID:-$$}}}
    if is_inside; then number=$$; fi
    if ((node_count > 1)); then find_addresses; fi
    export MASTER_ADDR=${addresses[0]}

    # TensorFlow listens on every node. The other frameworks listen only on the first.
    if [[ $launcher != tensorflow ]]; then addresses=("$MASTER_ADDR"); fi
    export MASTER_PORT=$((LOWEST_PORT + number % 1000 * 10))
    MASTER_PORT=$(free_port "$MASTER_PORT" "${addresses[@]}")
    # The ranks have the first port to themselves. Their launchers meet at another.
    if [[ $launcher == @(torchrun|own) || $start_with == terminal ]]; then
        CTK_LAUNCHER_PORT=$(free_port $((MASTER_PORT + 1)) "$MASTER_ADDR")
        export CTK_LAUNCHER_PORT
    fi
}

# Sets $addresses, with one for each node. A node whose address is not found keeps its name.
find_addresses() {
    local name address
    addresses=()
    for name in "${nodes[@]}"; do
        address=$(getent ahostsv4 "$name" | awk '!/^127\./ { print $1; exit }')
        addresses+=("${address:-$name}")
    done
    # This node's own name may stand for a loopback address. Its route to another node never does.
    address=$(route_to "${addresses[1]}" src)
    addresses[0]=${address:-${addresses[0]}}
    export CTK_NODES=${nodes[*]} CTK_ADDRESSES=${addresses[*]}
}

# free_port FIRST ADDRESS...: prints the first port from there on that none of the addresses has.
free_port() {
    local port=$1
    shift
    while is_port_taken "$port" "$@" 2>/dev/null; do port=$((port + 1)); done
    echo "$port"
}

# is_port_taken PORT ADDRESS...: only another node can keep silent.
is_port_taken() {
    if [[ $2 == 127.0.0.1 ]]; then
        : <"/dev/tcp/$2/$1"
    else
        # shellcheck disable=SC2016  # for the inner shell to expand
        timeout 5 bash -c 'for host; do : <"/dev/tcp/$host/$0" && exit; done' "$@"
    fi
}
