# shellcheck shell=bash
# laptop --link-- login --bridge-- nodes. Nothing forwards, and no compute node has a default route.

connect_login() {
    "link_${SITE}_site"
    ip address add "$NETWORK.1.1/24" dev "$LINK"
    ip link set "$LINK" up
    # Packets for a compute node end at the login node instead of leaving this machine.
    ip route add "$NETWORK.2.0/24" via "$NETWORK.1.2"
    as_root login ip -batch - <<COMMANDS
link set lo up
address add $NETWORK.1.2/24 dev uplink
link set uplink up
link add eth0 address 02:00:00:00:00:01 type bridge
address add $NETWORK.2.1/24 dev eth0
link set eth0 up
COMMANDS
    as_root login sysctl --quiet net.ipv4.ip_forward=0
}

connect_node() {
    local node=$1 number=$((10#${1#n}))
    as_root login ip link delete "$node" 2>/dev/null || true # from before a power cut
    ip link add "$node" netns "$(pid_of login)" type veth \
        peer name eth0 address "02:00:00:00:00:${node: -2}" netns "$(pid_of "$node")"
    as_root login ip link set "$node" master eth0 up
    as_root "$node" ip -batch - <<COMMANDS
link set lo up
address add $NETWORK.2.$number/24 dev eth0
link set eth0 up
COMMANDS
}

# Not every kernel has netem, so a program of ours delays the packets.
start_slow_link() {
    local far_end=$LINK-far
    start_on_machine link "$VENV/bin/python" "$TESTBED/slow_link.py" \
        "$ROUND_TRIP_MS" "$LINK" "$far_end"
    wait_until "the slow link (see $STATE/link.log)" link_exists "$far_end"
    # Large packets keep that program's work small.
    ip link set "$LINK" mtu 60000
    ip link set "$far_end" mtu 60000 netns "$(pid_of login)" name uplink
}

# slirp4netns makes the login node's connections from this machine, and so needs no forwarding or
# firewall rule. The login node finds this machine's loopback at .4.2, and a name server at .4.3.
start_way_out() {
    start_on_machine way-out slirp4netns --configure --mtu 65520 --cidr "$NETWORK.4.0/24" \
        "$(pid_of login)" outside
    wait_until "the login node's way out (see $STATE/way-out.log)" has_default_route login
}

has_default_route() { [[ -n $(as_root "$1" ip route show default) ]]; }

disconnect_login() {
    halt way-out
    halt link
    remove_link "$LINK"
}

link_exists() { ip link show "$1" &>/dev/null; }

remove_link() {
    ip link delete "$1" 2>/dev/null || true
}
