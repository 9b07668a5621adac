#!/bin/sh
# await_port.sh PORT
#
# Prints `none` if nothing listens on this port of the node. Once something does, prints its
# addresses on one line, in the kernel's hexadecimal. Then waits for the end of stdin.
port=$(printf %04X "$1")
LISTENING=0A

listeners() {
    cat /proc/net/tcp /proc/net/tcp6 2>/dev/null |
        sed -n "s/^ *[0-9]*: \([0-9A-F]*\):$port [0-9A-F:]* $LISTENING .*/\1/p" | tr '\n' ' '
}

report() {
    found=$(listeners)
    if [ -z "$found" ]; then echo none; fi
    while [ -z "$found" ] && sleep 2; do found=$(listeners); done
    echo "$found"
}

report &
read -r _
kill "$!" 2>/dev/null
