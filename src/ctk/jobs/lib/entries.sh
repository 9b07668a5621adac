# shellcheck shell=bash
# The entries of an allocation's queue. Each is a run or one of its tasks, and is named
# TIME-RUN or TIME-RUN-TASK. Its Slurm steps have the same name.
# shellcheck disable=SC2034  # the callers use these

# name_entry NAME: sets $entry, $entry_run and $entry_task, which the functions below use.
name_entry() {
    entry=$1 entry_run=${1#*-} entry_task=''
    if [[ $entry_run == *-* ]]; then entry_task=$((10#${entry_run#*-})) entry_run=${entry_run%-*}; fi
}

# read_request ALLOCATION_DIR: sets what the run wants. README.md lists the names.
# shellcheck source=/dev/null
read_request() { source "${1%/*}/$entry_run/request.sh"; }

# slots_of NODE=SLOT,SLOT
slots_of() {
    local slots=${1#*=}
    echo "${slots//,/ }"
}

# Prints the ids of the entry's steps. It fails if Slurm does not answer.
steps_of_entry() {
    timeout 20 squeue --noheader --steps --jobs="$SLURM_JOB_ID" --format='%i %j' |
        awk -v name="$entry" '$2 == name { print $1 }'
}

# signal_steps SIGNAL: fails if the entry has no step.
signal_steps() {
    local steps
    mapfile -t steps < <(steps_of_entry)
    ((${#steps[@]} > 0)) && scancel --signal="$1" "${steps[@]}"
}

# leave_allocation ALLOCATION_DIR: in this order, so that the entry is never taken for a new one.
leave_allocation() { rm -f "$1/queue/$entry" "$1/granted/$entry"; }
