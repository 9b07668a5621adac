#!/bin/bash
# start_inside.sh ALLOCATION_DIR ENTRY
#
# Runs the job.sh of a run in a held allocation as a Slurm step, and then gives its GPUs back.
# As a step, it is cleaned up by Slurm, and it cannot take the allocation down with it.
set -o pipefail
shopt -s nullglob
source "${BASH_SOURCE[0]%/*}/entries.sh"

declare on_terminal wanted_seconds # from read_request

wait_for_grant() {
    local found turn
    trap 'echo yes >"$run_dir/cancelled"; leave_allocation "$allocation"; exit 130' INT TERM HUP
    for ((turn = 0; ; turn++)); do
        found=("$allocation"/grante[d]/"$entry"*) # as a pattern, because of NFS
        if [[ ${found[0]} && $(<"${found[0]}") ]]; then return 0; fi
        if ((turn == 20)); then echo "ctk: waiting for the allocation to have room ..." >&2; fi
        if ! is_still_queued "$turn"; then
            echo "ctk: the run was cancelled, or its allocation has ended" >&2
            exit 1
        fi
        if ((turn < 20)); then sleep 0.1; else sleep 1; fi
    done
}

# is_still_queued TURN: sites forbid asking Slurm often.
is_still_queued() {
    local found=("$allocation"/queue/"$entry"*) folders
    if [[ ! ${found[0]} ]]; then return 1; fi
    if (($1 % 30 != 29)) || ! folders=$(squeue --noheader --all --user="$(id -u)" --format=%Z); then return 0; fi
    grep -qxF "$allocation" <<<"$folders"
}

start_step() {
    local options=(--jobid="$SLURM_JOB_ID" --job-name="$entry" --nodelist="${CTK_PLACE%%=*}")
    # The step sees all of the job's cores, memory and GPUs. node.sh keeps it to its own GPUs.
    options+=(--nodes=1 --ntasks=1 --mem=0 --cpu-bind=none --mpi=none --export=ALL --chdir="$run_dir")
    if [[ $wanted_seconds ]]; then options+=(--time=$((wanted_seconds / 60))); fi
    if [[ $on_terminal == yes ]]; then
        srun "${options[@]}" --pty bash "$run_dir/job.sh"
    else
        # shellcheck disable=SC2016,SC2094  # for the inner shell to expand; both only append
        srun "${options[@]}" bash -c 'exec bash "$0" >>"$1" 2>&1' "$run_dir/job.sh" "$task_dir/log.txt" \
            >>"$task_dir/log.txt" 2>&1
    fi
}

# note_end_if_missing STATUS: Slurm keeps no state for this run, so its notes have to say how it ended.
note_end_if_missing() {
    local notes=$task_dir/attempts/1/job
    if grep -qs '^exit_code ' "$notes"; then return; fi
    if [[ ! -e $notes ]]; then mkdir -p "${notes%/*}" && echo "job_id $SLURM_JOB_ID" >>"$notes"; fi
    if [[ -e $run_dir/cancelled ]] || grep -qs 'CANCELLED AT .* DUE TO' "$task_dir/log.txt"; then
        echo "terminated yes" >>"$notes"
    fi
    printf 'exit_code %s\nended %(%s)T\n' "$(($1 == 0 ? 1 : $1))" -1 >>"$notes"
}

# A shell that was opened in the run, or a rank on another node, may still have its GPUs.
end_other_steps() {
    for _ in {1..30}; do
        signal_steps KILL || return 0
        sleep 1
    done
} 2>/dev/null

allocation=$1
name_entry "$2"
read_request "$allocation" || exit
run_dir=${allocation%/*}/$entry_run
task_dir=$run_dir${entry_task:+/tasks/$entry_task}
if [[ $on_terminal == yes ]]; then wait_for_grant; fi
trap : INT TERM HUP # this script has to outlive srun

read -r SLURM_JOB_ID CTK_PLACE <"$allocation/granted/$entry" || exit
export SLURM_JOB_ID SLURM_OVERLAP=1 CTK_PLACE CTK_ALLOCATION=$allocation CTK_ENTRY=$entry
if [[ $entry_task ]]; then export SLURM_ARRAY_JOB_ID=$SLURM_JOB_ID SLURM_ARRAY_TASK_ID=$entry_task; fi
if [[ $wanted_seconds ]]; then export CTK_ENDS_AT=$(($(date +%s) + wanted_seconds)); fi
unset CTK_NODES CTK_ADDRESSES # the allocation's own

start_step
status=$?
note_end_if_missing "$status"
end_other_steps
leave_allocation "$allocation"
if [[ $CTK_HOLDER ]]; then kill -URG "$CTK_HOLDER" 2>/dev/null; fi
exit "$status"
