# shellcheck shell=bash
# Notices ranks that were meant to train together, and that each train alone. A script does that if
# its distributed code is behind an option that is off.
source "${BASH_SOURCE[0]%/*}/common.sh"

SECONDS_TO_CONNECT=180
copies_due_at='' has_looked_for_copies=''

look_for_copies_if_due() {
    if [[ $has_looked_for_copies ]] || ! has_trait ranks_connect; then return; fi
    if ((${SLURM_PROCID:-0} != 0)) || [[ ! -s $private_dir/pid.0.0 ]]; then return; fi
    copies_due_at=${copies_due_at:-$((SECONDS + SECONDS_TO_CONNECT))}
    if ((SECONDS < copies_due_at)); then return; fi
    has_looked_for_copies=yes
    if lacks_tcp_socket "$(<"$private_dir/pid.0.0")"; then
        say "warning: after $SECONDS_TO_CONNECT seconds, rank 0 has no connection to another rank." \
            "If the script's distributed mode is off, each rank is training a copy of its own."
    fi
}

# lacks_tcp_socket PID: Gloo, NCCL and JAX all keep TCP sockets open. This fails if it cannot tell.
lacks_tcp_socket() {
    local sockets
    if [[ $(readlink "/proc/$1/exe") != */python* ]]; then return 1; fi # its child may have them
    sockets=$(find "/proc/$1/fd" -lname 'socket:*' -printf '%l\n' | tr -dc '0-9\n')
    ! awk '{ print $10 }' "/proc/$1/net/"tcp* | grep -xF "${sockets:-none}" >/dev/null
} 2>/dev/null
