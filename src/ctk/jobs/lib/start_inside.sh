#!/bin/bash
# start_inside.sh ALLOCATION_DIR ENTRY
#
# Runs the job.sh of a run in a held allocation as a Slurm step, and then gives its GPUs back.
# As a step, it is cleaned up by Slurm, and it cannot take the allocation down with it.
set -o pipefail
shopt -s nullglob
source "${BASH_SOURCE[0]%/*}/cancelled.sh"
source "${BASH_SOURCE[0]%/*}/entries.sh"

SECONDS_TO_START_STEP=120
TRIES=5
declare on_terminal allocation_cores # from read_request

# hold.sh then stops the steps.
cancel() { echo yes >"$run_dir/cancelled"; }

wait_for_grant() {
    local found turn
    trap 'cancel; leave_allocation "$allocation"; exit 130' INT TERM HUP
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
    options+=(--nodes=1 --ntasks=1 --cpus-per-task="$CTK_CORES" --mem=0)
    options+=(--mpi=none --export=ALL --chdir="$run_dir" --immediate="$SECONDS_TO_START_STEP")
    if [[ $on_terminal == no ]]; then
        # shellcheck disable=SC2016,SC2094  # for the inner shell to expand; both only append
        srun "${options[@]}" bash -c 'exec bash "$0" >>"$1" 2>&1' "$run_dir/job.sh" "$task_dir/log.txt" \
            >>"$task_dir/log.txt" 2>&1
        return
    fi
    # A closed terminal tells only this script, which can react only while srun is in the background.
    trap cancel HUP TERM
    srun "${options[@]}" --pty bash "$run_dir/job.sh" <&0 &
    while kill -0 $! 2>/dev/null; do wait $!; done
    wait $!
}

# While Slurm's controller restarts, every run in the queue would otherwise fail, one after another.
start_step_patiently() {
    local try status
    for ((try = 1; ; try++)); do
        start_step
        status=$?
        if ((status == 0 || try == TRIES)) || [[ $on_terminal == yes ]] || has_begun; then return "$status"; fi
        sleep 20
    done
}

has_begun() {
    local signs=("$task_dir"/attempt[s]) # as a pattern, because of NFS
    [[ ${signs[0]} ]] || was_cancelled
}

# complete_notes STATUS: Slurm keeps no state for this run, so its notes have to say how it ended.
complete_notes() {
    local notes=$task_dir/attempts/1/job written ended_by
    if has_begun; then written=$(cat "$notes" 2>/dev/null); fi
    if [[ $written == *$'\n'exit_code* && $written != *$'\n'terminated* ]]; then return; fi
    ended_by=$(what_ended_it)
    mkdir -p "${notes%/*}" && {
        echo "job_id $SLURM_JOB_ID"
        if [[ $ended_by ]]; then echo "ended_by $ended_by"; fi
        if [[ $written != *$'\n'exit_code* ]]; then
            printf 'exit_code %s\nended %(%s)T\n' "$(($1 == 0 ? 1 : $1))" -1
        fi
    } >>"$notes"
}

# Prints nothing if it was neither the user, a time limit, nor the allocation's end.
what_ended_it() {
    if was_cancelled; then
        echo cancelled
    elif ((CTK_ENDS_AT > 0 && $(date +%s) >= CTK_ENDS_AT)); then
        echo timeout
    else
        case $(timeout 5 scontrol show job "$SLURM_JOB_ID" 2>/dev/null) in
            *PreemptTime=[0-9]*) echo preempted ;;
            *JobState=TIMEOUT* | *Reason=TimeLimit*) echo timeout ;;
            *JobState=NODE_FAIL* | *Reason=NodeDown*) echo failed ;;
            *JobState=CANCELLED* | *JobState=COMPLETING*) echo cancelled ;;
        esac
    fi
}

# A shell that was opened in the run, or a rank on another node, may still have its GPUs.
end_other_steps() {
    local steps
    for _ in {1..60}; do
        if steps=$(steps_of_entry) && [[ ! $steps ]]; then return; fi
        if [[ $steps ]]; then signal_steps KILL; else sleep 10; fi # Slurm did not answer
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

read -r SLURM_JOB_ID CTK_ENDS_AT CTK_PLACE <"$allocation/granted/$entry" || exit
export SLURM_JOB_ID SLURM_OVERLAP=1 CTK_ENDS_AT CTK_PLACE
export CTK_ALLOCATION=$allocation CTK_ENTRY=$entry CTK_CORES=$allocation_cores
if [[ $entry_task ]]; then export SLURM_ARRAY_JOB_ID=$SLURM_JOB_ID SLURM_ARRAY_TASK_ID=$entry_task; fi
unset CTK_NODES CTK_ADDRESSES # the allocation's own

start_step_patiently
complete_notes $?
end_other_steps
leave_allocation "$allocation"
if [[ $CTK_HOLDER ]]; then kill -URG "$CTK_HOLDER" 2>/dev/null; fi
