#!/bin/sh
# rank.sh log=yes|no may_stop=yes|no COMMAND...
#
# Runs the user's command as one rank, in the container. It notes the rank's process id, so that
# watch.sh can signal it, and its exit code if it is the first to fail.
ctk_log=$1 ctk_may_stop=$2 # with a prefix, so that they replace none of the user's variables
shift 2
ctk_rank=${RANK:-0}
ctk_pid_file=/tmp/.ctk/pid.${SLURM_LOCALID:-0}.$ctk_rank # on the node's own disk
ctk_log_file=/.ctk/rank.$ctk_rank.log                    # in the attempt's folder, which is shared

# Some images have only python3.
if [ "$1" = python ] && ctk_python=$(command -v python || command -v python3); then
    shift
    set -- "$ctk_python" "$@"
fi

trap : TERM INT # this script has to outlive the rank, to see how it ends
if [ "$ctk_log" = log=yes ]; then
    # The rank's output also goes to a file of its own, for `ctk logs --rank`.
    ctk_pipe=/tmp/.ctk/pipe.$ctk_rank
    mkfifo "$ctk_pipe"
    (trap '' TERM INT && exec tee "$ctk_log_file" <"$ctk_pipe") &
    exec 3>&2 >"$ctk_pipe" 2>&1
fi

# shellcheck disable=SC2016  # the inner shell writes down its own id, then becomes the command
/bin/sh -c 'echo $$ >"$0" && exec "$@"' "$ctk_pid_file" "$@" 3>&-
status=$?
rm -f "$ctk_pid_file"

if [ "$ctk_log" = log=yes ]; then
    # Give tee a second to write the rest. A child that the rank left behind may keep it open.
    exec >&3 2>&3
    for _ in 1 2 3 4 5 6 7 8 9 10; do kill -0 $! && sleep 0.1; done 2>/dev/null
    # A rank that only lost a peer lets that peer report first.
    if [ "$status" != 0 ] &&
        tail -n 40 "$ctk_log_file" | grep -Eq '(closed|reset) by peer|remote process exited'; then
        sleep 3
    fi
fi

if [ "$status" != 0 ]; then (set -C && echo "$status $ctk_rank" >/.ctk/failure) 2>/dev/null; fi
# 75 says that this rank has saved its checkpoint. A failure would end the ranks that still save.
if [ "$status" = 75 ] && [ "$ctk_may_stop" = may_stop=yes ]; then exit 0; fi
exit "$status"
