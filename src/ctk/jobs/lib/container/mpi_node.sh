#!/bin/sh
# mpi_node.sh ADDRESS COMMAND...    on the first node, in the place of ssh
# mpi_node.sh serve                 on each other node
#
# mpirun starts a daemon on each other node. It cannot use ssh or srun from a container, and the
# daemon has to run in that node's container. So its command goes there as a file in /.ctk/mpi.
# The files are looked for by patterns, which NFS does not answer from its cache.
# shellcheck source=common.sh
. /tmp/.ctk/common.sh

serve() {
    export CTK_OWN_GPUS="${CUDA_VISIBLE_DEVICES:-}" CTK_OWN_INTERFACE="${GLOO_SOCKET_IFNAME:-}"
    until exists /.ctk/mpi/en[d]; do
        for ctk_file in "/.ctk/mpi/$ctk_address"-*.asked; do
            if ! mv "$ctk_file" "${ctk_file%.*}.sh" 2>/dev/null; then continue; fi
            (
                /bin/sh "${ctk_file%.*}.sh"
                : >"${ctk_file%.*}.ended.$?"
            ) &
        done
        sleep 0.5
    done
}

ask() {
    ctk_file=/.ctk/mpi/$1-$ctk_node-$$
    shift
    # Open MPI asks this, to learn how to write its command.
    # shellcheck disable=SC2016
    if [ "$*" = 'echo $SHELL' ]; then echo /bin/bash && exit; fi

    printf '%s\n' "$*" >"$ctk_file" && mv "$ctk_file" "$ctk_file.asked" || exit
    until exists "$ctk_file".ended.*; do sleep 0.5; done
    set -- "$ctk_file".ended.*
    rm -f "$1"
    exit "${1##*.}"
}

if [ "$1" = serve ]; then serve; else ask "$@"; fi
