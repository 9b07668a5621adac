#!/bin/sh
# rank.sh log=yes|no COMMAND...
#
# Runs the user's command as one rank. It notes the rank's process id, so that watch.sh can signal
# it, and its exit code if it is the first to fail.
# shellcheck source=common.sh
. /tmp/.ctk/common.sh
# shellcheck source=output.sh
. /tmp/.ctk/output.sh

take_rank_from_mpirun() {
    export RANK="${OMPI_COMM_WORLD_RANK:-$PMI_RANK}" WORLD_SIZE="${OMPI_COMM_WORLD_SIZE:-$PMI_SIZE}"
    export LOCAL_RANK="${OMPI_COMM_WORLD_LOCAL_RANK:-$MPI_LOCALRANKID}"
    export LOCAL_WORLD_SIZE="${OMPI_COMM_WORLD_LOCAL_SIZE:-$MPI_LOCALNRANKS}"
}

# MPICH gives every rank the first node's values, and DeepSpeed makes up its own.
restore_node_variables() {
    if [ -n "${CTK_OWN_GPUS:-}" ]; then export CUDA_VISIBLE_DEVICES="$CTK_OWN_GPUS"; fi
    if [ -n "${CTK_OWN_INTERFACE:-}" ]; then export GLOO_SOCKET_IFNAME="$CTK_OWN_INTERFACE"; fi
}

# ctk cannot always tell from the command what its launcher will do.
check_world() {
    if [ "$ctk_launcher" = own ] && [ "$ctk_node_count" -gt 1 ] &&
        { [ -z "${LOCAL_RANK:-}" ] || [ "$WORLD_SIZE" = "$LOCAL_WORLD_SIZE" ]; }; then
        # Of several launches, one may well be for a single node, such as an evaluation.
        if [ "$ctk_one_world" = no ]; then
            if [ "${LOCAL_RANK:-0}" = 0 ]; then say "warning: this launch has not joined the other nodes"; fi
            return
        fi
        say "the command's launcher has started a separate world on each of the $ctk_node_count nodes" \
            2>&1 | tee -a "$ctk_log_file" >"$ctk_held"
        note_failure 1
        exit 1
    fi
    if [ "$ctk_rank" = 0 ] && [ "${WORLD_SIZE:-1}" -lt $((ctk_gpus * ctk_node_count)) ]; then
        say "warning: the launcher has started ${WORLD_SIZE:-1} process(es)," \
            "and the job has $((ctk_gpus * ctk_node_count)) GPUs"
    fi
}

has_local_rank_argument() {
    for ctk_word; do
        case $ctk_word in --local[_-]rank | --local[_-]rank=*) return 0 ;; esac
    done
    return 1
}

# Sets $ctk_option if this word names a script that takes one. The list is /SCRIPT=OPTION/.../
find_local_rank_option() {
    ctk_option=${ctk_options#*"/${1##*/}="}
    [ "$ctk_option" != "$ctk_options" ] && ctk_option=${ctk_option%%/*}
}

note_failure() {
    # A rank that only lost a peer, or the job's service, lets that one report first.
    ctk_lost='(closed|reset) by peer|remote process exited'
    if [ -n "${CTK_SERVICE_PORT:-}" ] && [ "$1" != 75 ]; then
        ctk_lost="$ctk_lost|Connect(ion)? ?(Error|[Rr]efused|[Rr]eset|[Aa]borted|[Cc]losed)|Disconnected"
        ctk_lost="$ctk_lost|Broken ?[Pp]ipe|UNAVAILABLE|EOFError|Empty reply"
    fi
    if tail -n 40 "$ctk_log_file" 2>/dev/null | grep -Eq "$ctk_lost"; then sleep 3; fi
    write_if_first /.ctk/rank_failure "$1 $ctk_rank"
    # Whether the job has failed is up to the user's own command, which may try again. But a rank
    # that stops, or that the warning ends, has not done its work, whatever the command does next.
    if [ "$ctk_command_decides" != yes ] || [ -e /tmp/.ctk/stop ] || [ "$1 $ctk_may_stop" = "75 yes" ]; then
        write_if_first /.ctk/failure "$1 $ctk_rank"
    fi
}

ctk_log=$1 ctk_task=${SLURM_LOCALID:-0}
shift
if [ -n "${OMPI_COMM_WORLD_RANK:-}${MPI_LOCALRANKID:-}" ]; then take_rank_from_mpirun; fi
ctk_rank=${RANK:-0}
ctk_log_file=/.ctk/rank.$ctk_rank.log ctk_held=/.ctk/held.$ctk_rank # in the attempt's folder
restore_node_variables
share_rank
if [ "$ctk_launcher" = own ] || [ "$ctk_launcher" = mpi ]; then
    if [ "$ctk_command_decides" = yes ] && [ -e /.ctk/failure ]; then exit 75; fi # the job is ending
    check_world
    if [ "$ctk_rank" = 0 ]; then rm -f /.ctk/rank_failure; fi # of an earlier launch in this job
    show_held "$ctk_held"
    : >>"/.ctk/launched.$ctk_node"
fi

# Under torchrun, ranks would use its store, and a script that picks a port of its own would wait
# for ever. Now rank 0 serves the store, as it does under srun.
if [ -n "${CTK_RANKS_PORT:-}" ]; then
    export MASTER_PORT="$CTK_RANKS_PORT"
    unset CTK_RANKS_PORT TORCHELASTIC_USE_AGENT_STORE
fi
# Lightning saves a checkpoint on USR1 only if it does not notice torchrun.
if [ "$ctk_lightning" = yes ]; then unset TORCHELASTIC_RUN_ID; fi

ctk_options=${CTK_LOCAL_RANK_OPTIONS:-}
unset CTK_LOCAL_RANK_OPTIONS
if [ -n "$ctk_options" ] && ! has_local_rank_argument "$@"; then
    for ctk_word; do # each word goes from the front to the back
        shift
        set -- "$@" "$ctk_word"
        if find_local_rank_option "$ctk_word"; then
            set -- "$@" "$ctk_option=${LOCAL_RANK:-0}"
            ctk_options=''
        fi
    done
fi

trap : TERM INT # this script has to outlive the rank, to see how it ends
if [ "$ctk_log" = log=no ]; then
    run_noting_pid "/tmp/.ctk/pid.$ctk_task.$ctk_rank" "$@"
else
    if [ "${WORLD_SIZE:-1}" = 1 ]; then
        start_relay '' "$ctk_log_file" "$ctk_held" ''
    else
        start_relay "[rank $ctk_rank] " "$ctk_log_file" "$ctk_held" \
            'Traceback \(most recent call last\)|terminate called'
    fi
    run_noting_pid "/tmp/.ctk/pid.$ctk_task.$ctk_rank" "$@" >&4 2>&4
    end_relay
fi

if [ "$ctk_status" = 0 ] || [ "$ctk_status" = 75 ]; then show_held "$ctk_held"; fi
if [ "$ctk_status" != 0 ]; then note_failure "$ctk_status"; fi
# 75 says that this rank has saved its checkpoint. A failure would end the ranks that still save.
if [ "$ctk_status" = 75 ] && [ "$ctk_may_stop" = yes ]; then
    if [ "$ctk_launcher" != own ]; then exit 0; fi
    # The user's shell script must not go on as if the training were complete.
    while exists /tmp/.ctk/pid.*; do sleep 0.2; done # until the other ranks have saved theirs
fi
exit "$ctk_status"
