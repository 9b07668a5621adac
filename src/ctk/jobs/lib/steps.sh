# shellcheck shell=bash
# Starts node.sh on the job's nodes.
source "${BASH_SOURCE[0]%/*}/common.sh"

NODE_SCRIPT=${BASH_SOURCE[0]%/*}/node.sh

# srun answers TERM by killing its tasks at once, which would cost them their time to save.
# As an orphan it is spared where Slurm signals this script's whole tree. It ends with its step.
step() {
    local result
    [[ ! $terminated ]] || return
    set -- srun --export=ALL --wait=0 --nodes="$node_count" "$@"
    record_command "$@"
    read -r result < <({
        trap '' TERM
        "$@" >&2
        echo $?
    } &)
    return "${result:-1}"
}

on_each_node() {
    if [[ $start_with != srun ]]; then
        bash "$NODE_SCRIPT" "$1" "$attempt_dir"
        return
    fi
    local stop_at_failure=1
    [[ $1 == prepare ]] || stop_at_failure=0
    step --kill-on-bad-exit=$stop_at_failure --ntasks="$node_count" --ntasks-per-node=1 \
        --cpus-per-task=$((cpus_per_task * tasks_per_node)) bash "$NODE_SCRIPT" "$1" "$attempt_dir"
}

launch() {
    case $start_with in
        terminal) on_each_node run ;;
        srun)
            step --kill-on-bad-exit=1 --ntasks=$((node_count * tasks_per_node)) \
                --ntasks-per-node="$tasks_per_node" --cpus-per-task="$cpus_per_task" \
                bash "$NODE_SCRIPT" run "$attempt_dir"
            ;;
        *) launch_without_srun ;;
    esac
}

# In the background, so that a request to stop can be passed on.
launch_without_srun() {
    [[ ! $terminated ]] || return
    local tasks=() task told='' result=0
    if [[ $task_per_process == yes ]]; then
        # There is no srun here, so the tasks get its variables from this loop.
        export SLURM_JOB_ID=$$ SLURM_NTASKS=$tasks_per_node SLURM_NTASKS_PER_NODE=$tasks_per_node SLURM_NNODES=1 SLURM_NODEID=0
        export SLURM_JOB_NODELIST=localhost SLURM_STEP_NODELIST=localhost SLURM_STEP_NUM_NODES=1
        for ((task = 0; task < SLURM_NTASKS; task++)); do
            SLURM_PROCID=$task SLURM_LOCALID=$task bash "$NODE_SCRIPT" run "$attempt_dir" &
            tasks+=($!)
        done
    else
        bash "$NODE_SCRIPT" run "$attempt_dir" &
        tasks+=($!)
    fi
    while kill -0 "${tasks[@]}" 2>/dev/null; do
        if [[ ! $told ]] && { [[ $terminated ]] || { ((tasks_per_node > 1)) && grep -qsv '^75 ' "$attempt_dir/failure"; }; }; then
            told=yes
            kill -TERM "${tasks[@]}" 2>/dev/null
        fi
        sleep 0.1 &
        wait $!
    done
    for task in "${tasks[@]}"; do wait "$task" || result=$?; done
    return "$result"
}
