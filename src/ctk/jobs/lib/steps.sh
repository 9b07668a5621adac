# shellcheck shell=bash
# Starts node.sh on the job's nodes.
source "${BASH_SOURCE[0]%/*}/common.sh"

NODE_SCRIPT=${BASH_SOURCE[0]%/*}/node.sh
MOST_SECONDS_TO_START_STEP=300

# on_each_node prepare|finish
on_each_node() {
    if [[ $start_with != srun ]]; then
        bash "$NODE_SCRIPT" "$1" "$attempt_dir"
        return
    fi
    # If one node cannot be prepared, the others need not go on. But every node has to finish.
    local options=(--kill-on-bad-exit=1 --immediate="$(seconds_to_start_step)")
    if [[ $1 == finish ]]; then
        if [[ ! -e $attempt_dir/began.prepare ]]; then return 0; fi
        options[0]=--kill-on-bad-exit=0
        # The files to keep are worth any wait, as while Slurm's controller restarts.
        if ((${#keep[@]} > 0)) && [[ -e $attempt_dir/began.run ]]; then unset 'options[1]'; fi
    fi
    run_step "${options[@]}" --ntasks="$node_count" --ntasks-per-node=1 \
        "$(cores_option 1)" bash "$NODE_SCRIPT" "$1" "$attempt_dir"
}

# cores_option TASKS_PER_NODE: in an allocation, a step is spread over all of its cores. Smaller
# steps that overlap would all be bound to the same few.
cores_option() {
    local cores=$((cpus_per_task * tasks_per_node))
    if is_inside; then cores=$CTK_CORES; fi
    if (($1 > cores)); then echo --overcommit; else echo "--cpus-per-task=$((cores / $1))"; fi
}

# Without --immediate, srun retries a step that Slurm does not grant until the job's time is up. The
# option limits only that wait, not the step's run. A short job gives up before its time limit,
# which would otherwise be reported as the cause.
seconds_to_start_step() {
    local seconds=$((${limit_seconds:-0} / 3))
    if ((seconds == 0 || seconds > MOST_SECONDS_TO_START_STEP)); then
        seconds=$MOST_SECONDS_TO_START_STEP
    fi
    echo "$seconds"
}

# Runs the containers, and waits for them.
launch() {
    case $start_with in
        srun)
            run_step --kill-on-bad-exit=1 --immediate="$(seconds_to_start_step)" \
                --ntasks=$((node_count * tasks_per_node)) --ntasks-per-node="$tasks_per_node" \
                "$(cores_option "$tasks_per_node")" bash "$NODE_SCRIPT" run "$attempt_dir"
            ;;
        bash) launch_without_srun ;;
        terminal)
            if [[ $task_per_process == yes ]] && ! on_slurm; then imitate_srun; fi
            bash "$NODE_SCRIPT" run "$attempt_dir"
            ;;
    esac
}

# run_step SRUN_ARGUMENT...
run_step() {
    local status
    if [[ $terminated ]]; then return 1; fi
    forget_conflicting_memory
    if is_inside; then
        set -- --job-name="$CTK_ENTRY" --nodelist="$(IFS=, && echo "${nodes[*]}")" --mem=0 "$@"
    fi
    # --export: a job that was submitted with --export=NONE would start its steps with no PATH.
    # --wait: some sites make srun kill the other tasks a while after the first one has ended.
    set -- srun --export=ALL --wait=0 --nodes="$node_count" "$@"
    record_command "$@"
    # Start srun outside this script's process tree. Slurm's proctrack/linuxproc sends TERM to the
    # whole tree, and srun would then kill the ranks at once, with no time to save a checkpoint.
    # srun still ends when its step does, and its exit code comes back through the pipe.
    read -r status < <({
        trap '' TERM
        "$@" >&2
        echo $?
    } &)
    return "${status:-1}"
}

# srun reads these as options, and refuses to start if a site sets one beside the job's own. With
# none of them, a step gets all of the job's memory.
forget_conflicting_memory() {
    local names=("${!SLURM_MEM_PER_@}")
    if ((${#names[@]} > 1)); then unset SLURM_MEM_PER_{CPU,GPU,NODE}; fi
}

# The tasks run in the background, so that this script can pass a TERM on to them.
launch_without_srun() {
    local pids=() pid have_been_stopped='' status=0
    if [[ $terminated ]]; then return 1; fi
    start_tasks
    while kill -0 "${pids[@]}" 2>/dev/null; do
        if [[ ! $have_been_stopped ]] && tasks_must_stop; then
            have_been_stopped=yes
            kill -TERM "${pids[@]}" 2>/dev/null
        fi
        for pid in "${pids[@]}"; do
            if kill -0 "$pid" 2>/dev/null; then break; fi
        done
        # Only of several tasks can one fail while this waits for another.
        if ((${#pids[@]} > 1)); then nap_unless_ended 0.2 "$pid"; else nap_unless_ended 3 "$pid"; fi
    done
    for pid in "${pids[@]}"; do wait "$pid" || status=$?; done
    return "$status"
}

# Adds to $pids.
start_tasks() {
    local task
    if [[ $task_per_process == no ]]; then
        bash "$NODE_SCRIPT" run "$attempt_dir" &
        pids+=($!)
        return
    fi
    imitate_srun
    for ((task = 0; task < tasks_per_node; task++)); do
        SLURM_PROCID=$task SLURM_LOCALID=$task bash "$NODE_SCRIPT" run "$attempt_dir" &
        pids+=($!)
    done
}

# Without Slurm, and in a pack, a script that reads its rank from srun's variables gets them from here.
imitate_srun() {
    if ! on_slurm; then export SLURM_JOB_ID=$$ SLURM_JOB_NODELIST=localhost; fi
    export SLURM_NTASKS=$tasks_per_node SLURM_NTASKS_PER_NODE=$tasks_per_node
    export SLURM_NNODES=1 SLURM_NODEID=0 SLURM_STEP_NUM_NODES=1 SLURM_PROCID=0 SLURM_LOCALID=0
    export SLURM_STEP_NODELIST=$SLURM_JOB_NODELIST
}

# As under srun, a task that fails stops the others. To stop after a checkpoint is no failure.
tasks_must_stop() {
    if [[ $terminated ]]; then return 0; fi
    ((tasks_per_node > 1)) && grep -qsv "^$EXIT_STOPPED " "$attempt_dir/failure"
}
