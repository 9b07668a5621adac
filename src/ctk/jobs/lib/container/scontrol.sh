#!/bin/sh
# This is `scontrol` on PATH. Slurm cannot be reached from the container, so this does the two
# things that training scripts ask of it.
# shellcheck source=common.sh
. /tmp/.ctk/common.sh

refuse() {
    echo "scontrol: error: $*" >&2
    exit 1
}

show_hostnames() {
    case $1 in
        '' | "${SLURM_JOB_NODELIST:-}" | "${SLURM_STEP_NODELIST:-}") echo "$ctk_names" | tr ' ' '\n' ;;
        *\[*) refuse "in a ctk job, only the job's own list of nodes can be expanded" ;;
        *) echo "$1" | tr , '\n' ;;
    esac
}

# watch.sh then ends the ranks, and job.sh requeues the job as if they had exited with 75.
requeue() {
    case $1 in
        '' | "${SLURM_JOB_ID:-}" | "${SLURM_ARRAY_JOB_ID:-}_${SLURM_ARRAY_TASK_ID:-}") ;;
        *) refuse "a ctk job can requeue only itself" ;;
    esac
    if [ "$ctk_may_stop" != yes ]; then refuse "this job was started without ctk's --requeue"; fi
    write_if_first /.ctk/failure "75 ${RANK:-0}"
    : >/.ctk/requeue
}

case "$1 ${2:-}" in
    'show hostname' | 'show hostnames') show_hostnames "${3:-}" ;;
    'requeue '*) requeue "${2:-}" ;;
    *)
        if ctk_real=$(real_program scontrol); then exec "$ctk_real" "$@"; fi
        refuse "in a ctk job, scontrol does only 'show hostnames' and 'requeue'"
        ;;
esac
