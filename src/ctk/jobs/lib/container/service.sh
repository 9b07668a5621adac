#!/bin/sh
# service.sh COMMAND...
#
# Runs the server of --service. It then stays until server_process.sh closes its input, because
# Apptainer would unmount the image under the server's remaining children.
# shellcheck source=common.sh
. /tmp/.ctk/common.sh

is_assignment() { case $1 in [A-Za-z_]*=*) ;; *) false ;; esac }

# The program after `env NAME=VALUE` has to be found in the same way as one without it.
if [ "$1" = env ] && is_assignment "${2:-}"; then
    shift
    while is_assignment "${1:-}"; do export "${1?}" && shift; done
fi
if [ "$1" = python ] && ctk_python=$(find_python); then
    shift
    set -- "$ctk_python" "$@"
elif [ "$1" = uv ]; then
    shift
    set -- /bin/sh /tmp/.ctk/uv.sh "$@"
fi

trap : TERM INT HUP # this script has to outlive the server, to see how it ends
echo $$ >/tmp/.ctk/service.pid
{ (exec "$@" 2>&3 3>&-) </dev/null; } 3>&2 2>/dev/null # the shell would add "Terminated" to the log
ctk_status=$?
trap '' TERM INT HUP
echo "$ctk_status" >/tmp/.ctk/service.status
read -r _
exit "$ctk_status"
