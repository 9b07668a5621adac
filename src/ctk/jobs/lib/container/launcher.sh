#!/bin/sh
# launcher.sh COMMAND...
#
# Runs what starts this node's ranks: ctk's torchrun or mpirun, or a command with its own launcher.
# A launcher reports a rank's failure with a long error of its own, which this leaves out.
# shellcheck source=common.sh
. /tmp/.ctk/common.sh
# shellcheck source=output.sh
. /tmp/.ctk/output.sh
ctk_held=/tmp/.ctk/held
ctk_noise='Traceback \(most recent call last\)|^\S*([WE]\d{4} |WARNING|ERROR).*distributed.elastic|^-{70,}$'

# Whether the last traceback is not the launcher's, but of a later program in the user's script.
has_failed_since() {
    awk '/Traceback \(most/ { is_later = 1 } /torch.distributed|accelerate.commands/ { is_later = 0 }
        END { exit !is_later }' "/.ctk/launcher.$ctk_node.log" 2>/dev/null
}

trap : TERM INT # this script has to outlive the launcher, to see how it ends
echo $$ >/tmp/.ctk/launcher.sh.pid
start_relay '' "/.ctk/launcher.$ctk_node.log" "$ctk_held" "$ctk_noise"
# In a subshell, because choose_rank_log looks at this script's own descriptors.
(trap : TERM INT && run_noting_pid /tmp/.ctk/launcher.pid "$@" 2>&4)
ctk_status=$?
end_relay
if [ "$ctk_launcher" = mpi ] && [ "$ctk_node" = 0 ]; then : >/.ctk/mpi/end; fi

ctk_first=$(cat /.ctk/rank_failur[e] 2>/dev/null) # as a pattern, because of NFS
if [ "$ctk_command_decides" = yes ] && [ -n "$ctk_first" ] && has_failed_since; then ctk_first=''; fi
if [ -z "$ctk_first" ] || [ "$ctk_status" = 0 ]; then show_held "$ctk_held"; fi
if [ "$ctk_status" = 0 ]; then exit 0; fi

write_if_first /.ctk/failure "${ctk_first:-$ctk_status}"
# The ranks here have saved their checkpoints. A failure would end those of the other nodes.
if [ "${ctk_first% *}" = 75 ] && [ "$ctk_may_stop" = yes ]; then exit 0; fi
exit "$ctk_status"
