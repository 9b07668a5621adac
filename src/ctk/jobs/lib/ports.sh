# shellcheck shell=bash
# Who listens on this node's TCP ports. It reads the kernel's tables and opens no connection, which
# a server would take for a client.
source "${BASH_SOURCE[0]%/*}/common.sh"

# A job has `$PORT_CLAIM=PORT` among the arguments of a process, from before its server starts. So
# two jobs never share a port, which gRPC would allow. A lock file would not do: it could go stale,
# and many sites give each job a /tmp of its own.
PORT_CLAIM=ctk-service-port

# unused_port FIRST
unused_port() {
    local port=$1
    while is_port_in_use "$port"; do port=$((port + 1)); done
    echo "$port"
}

is_port_in_use() { [[ $(listeners "$1") || $(other_claims "$1") ]]; }

# other_claims PORT: prints a line for each process of another attempt that has claimed it.
other_claims() {
    timeout 5 grep -lsxz "${PORT_CLAIM}[=]$1" /proc/[0-9]*/cmdline | xargs -r grep -LsxzF -- "$attempt_dir"
}

# listeners [PORT]: prints `INODE ADDRESS PORT` for each listening socket. The kernel's tables have
# the address in hexadecimal, in words of 32 bits with the lowest byte first.
listeners() {
    local inode address port wanted=.
    if [[ $1 ]]; then printf -v wanted ':%04X$' "$1"; fi
    cat /proc/net/tcp{,6} 2>/dev/null | awk -v wanted="$wanted" '$4 == "0A" && $2 ~ wanted { print $10, $2 }' |
        while IFS=' :' read -r inode address port; do
            echo "$inode $(readable_address "$address") $((16#$port))"
        done
}

readable_address() {
    local hex=${1#0000000000000000FFFF0000} # an IPv4 address on an IPv6 socket, as gRPC has it
    case $hex in
        ????????) printf %d.%d.%d.%d "0x${hex:6:2}" "0x${hex:4:2}" "0x${hex:2:2}" "0x${hex:0:2}" ;;
        00000000000000000000000001000000) echo localhost ;;
        *) echo 0.0.0.0 ;; # of the other IPv6 addresses, only the one for all interfaces is usual
    esac
}
