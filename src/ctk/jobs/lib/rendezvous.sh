# shellcheck shell=bash
# Chooses where the ranks meet: MASTER_ADDR and MASTER_PORT.
source "${BASH_SOURCE[0]%/*}/common.sh"

LOWEST_PORT=20000 # the ports from here to 30000 are below those that the kernel hands out

choose_rendezvous() {
    local addresses=(127.0.0.1)
    if ((node_count > 1)); then find_addresses; fi
    export MASTER_ADDR=${addresses[0]}

    # TensorFlow listens on every node. The other frameworks listen only on the first.
    if [[ $launcher != tensorflow ]]; then addresses=("$MASTER_ADDR"); fi
    # Jobs that start at the same moment begin their search at different ports.
    export MASTER_PORT=$((LOWEST_PORT + ${SLURM_JOB_ID:-$$} % 1000 * 10))
    while port_is_taken "${addresses[@]}"; do MASTER_PORT=$((MASTER_PORT + 1)); done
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

# port_is_taken ADDRESS...
port_is_taken() {
    # shellcheck disable=SC2016  # for the inner shell to expand
    timeout 5 bash -c 'for host; do : <"/dev/tcp/$host/$MASTER_PORT" && exit; done' - "$@" 2>/dev/null
}
