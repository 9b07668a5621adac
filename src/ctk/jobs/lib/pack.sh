# shellcheck shell=bash
# --pack: one job of the array runs several tasks at once, on one node.
# Each task is a subshell of job.sh and no Slurm step. Whether steps may share cores and GPUs, and
# how to ask for that, has changed with several versions of Slurm.
source "${BASH_SOURCE[0]%/*}/attempt.sh"
source "${BASH_SOURCE[0]%/*}/cancelled.sh"
source "${BASH_SOURCE[0]%/*}/requeue.sh"
source "${BASH_SOURCE[0]%/*}/scratch.sh"
source "${BASH_SOURCE[0]%/*}/node_share.sh"
source "${BASH_SOURCE[0]%/*}/steps.sh"

SECONDS_BETWEEN_LOOKS_FOR_MARKERS=3
declare pack_size pack_gpus all_tasks # from job.sh

# run_pack FUNCTION: calls the function for each of this job's tasks, and exits. The job fails if
# any of its tasks did not complete, so that Slurm starts nothing that waits for the array.
run_pack() {
    local run_task=$1 pack_status=0 pack_tasks=() waiting=() pids=() pack_log lines_before step_pid
    set_up_shell
    run_dir=$root/runs/$run_id
    export CTK_PACK=$SLURM_ARRAY_TASK_ID CTK_PACK_DIR
    pack_log=$run_dir/pack.$CTK_PACK.log
    lines_before=$(wc -l <"$pack_log")
    choose_pack_tasks
    make_pack_dir || exit

    trap 'terminated=yes' TERM INT HUP
    if has_stop_policy; then pass_on_preemption; fi
    start_pack_tasks
    watch_pack_tasks
    remove_pack_dir
    if [[ $step_pid ]]; then nap_unless_ended 3 "$step_pid"; fi # or Slurm reports it as cancelled
    requeue_pack
    exit "$pack_status"
}

# Sets $pack_tasks, and makes Slurm's variables describe the whole sweep.
choose_pack_tasks() {
    local span first last task count=0 skipped=$((CTK_PACK * pack_size))
    for span in ${all_tasks//,/ }; do
        first=${span%-*} last=${span#*-}
        task=$((skipped > count ? first + skipped - count : first))
        for (( ; task <= last && ${#pack_tasks[@]} < pack_size; task++)); do pack_tasks+=("$task"); done
        count=$((count + last - first + 1))
    done
    export SLURM_ARRAY_TASK_COUNT=$count SLURM_ARRAY_TASK_MIN=${all_tasks%%[-,]*} SLURM_ARRAY_TASK_MAX=$last
}

# It holds each task's scratch folder, and the image and the datasets that they share: see kept.sh.
make_pack_dir() {
    local parent task
    choose_scratch_parent
    if CTK_PACK_DIR=$(mktemp -d "$parent/ctk-$run_id-pack.XXXXXX"); then return 0; fi
    for task in "${pack_tasks[@]}"; do
        say "cannot write to the node's scratch folder, $parent" 2>>"$run_dir/tasks/$task/log.txt"
    done
    return 1
}

# A task's folder is left only if it was killed, or could not copy all of its files to keep.
remove_pack_dir() {
    remove_tree "$CTK_PACK_DIR"/{kept,preempted,commands}
    if ((${#keep[@]} == 0)); then remove_tree "$CTK_PACK_DIR"; else rmdir "$CTK_PACK_DIR"; fi
}

# Slurm announces a preemption with USR1 to job.sh, or with TERM to the tasks of srun. So one step
# runs only to get that TERM, until the pack's folder is gone. watch.sh looks for the marker.
pass_on_preemption() {
    local attempt_dir=$CTK_PACK_DIR # where run_step records its command
    notice_preemption
    # shellcheck disable=SC2016  # for the inner shell to expand
    run_step --ntasks=1 --mem=0 --immediate="$(seconds_to_start_step)" bash -c \
        'trap ": >\"\$0/preempted\"" TERM; while [[ -d $0 ]]; do sleep 1; done' "$CTK_PACK_DIR" &
    step_pid=$!
}

# Fills $pids, by task. After a requeue, the tasks that have ended for good stay as they are.
start_pack_tasks() {
    local position task status
    for position in "${!pack_tasks[@]}"; do
        task=${pack_tasks[position]} task_dir=$run_dir/tasks/${pack_tasks[position]}
        status=$(final_status)
        if [[ $status ]]; then
            count_status "$status"
        elif was_cancelled; then
            count_status "$EXIT_TERMINATED"
        else
            set -m # a process group of its own, by which what it leaves behind can be found
            (become_task "$task" "$position" && "$run_task") </dev/null >>"$task_dir/log.txt" 2>&1 &
            pids[task]=$!
            set +m
        fi
    done
}

# become_task TASK POSITION. A last pack with fewer tasks gives each the same share as the others.
become_task() {
    local position=$2 all_cores=${SLURM_CPUS_ON_NODE:-1} cores slot slots=() own_id
    cores=$((all_cores > pack_size ? all_cores / pack_size : 1))
    for ((slot = 0; slot < gpus_per_node; slot++)); do
        slots+=($(((position * gpus_per_node + slot) % pack_gpus)))
    done
    bind_to_share "$position" "$pack_size"
    keep_to_share "$cores" "${slots[@]}"
    # Code that sizes a cache or its workers by this must not count on the whole job's memory.
    if [[ $SLURM_MEM_PER_NODE ]]; then SLURM_MEM_PER_NODE=$((SLURM_MEM_PER_NODE / pack_size)); fi
    export SLURM_ARRAY_TASK_ID=$1 CTK_PORT_NUMBER=$((SLURM_JOB_ID * pack_size + position))
    # Scripts name checkpoints and tracker runs after the job, so each task sees an id of its own.
    printf -v own_id %d%03d "$SLURM_JOB_ID" "$position"
    environment=("SLURM_JOB_ID=$own_id" "SLURM_JOBID=$own_id" "${environment[@]}")
}

count_status() { if ((pack_status == 0)); then pack_status=$1; fi; }

watch_pack_tasks() {
    local task status looked_at=$SECONDS is_time_to_look was_told=()
    while :; do
        is_time_to_look=$((SECONDS >= looked_at + SECONDS_BETWEEN_LOOKS_FOR_MARKERS))
        if ((is_time_to_look)); then looked_at=$SECONDS; fi
        for task in "${!pids[@]}"; do
            task_dir=$run_dir/tasks/$task
            if ! kill -0 "${pids[task]}" 2>/dev/null; then
                wait "${pids[task]}"
                status=$?
                kill -KILL -- "-${pids[task]}" 2>/dev/null # such as workers that hold GPU memory
                unset 'pids[task]'
                end_pack_task "$task" "$status"
            elif [[ ${was_told[task]} ]]; then
                continue
            elif [[ $terminated ]] || { ((is_time_to_look)) && was_cancelled; }; then
                was_told[task]=yes
                copy_slurms_message
                kill -TERM "${pids[task]}"
            fi
        done
        if ((${#pids[@]} == 0)); then return; fi
        sleep 0.5 & # in the background, so that a signal ends the wait
        wait $!
    done
}

# Slurm says in the pack's log why it ends the job. ctk looks for that in the task's.
copy_slurms_message() {
    tail -n "+$((lines_before + 1))" "$pack_log" | grep -aF '*** JOB' >>"$task_dir/log.txt"
}

# end_pack_task TASK STATUS: notes that it has ended for good, unless it is to run again.
end_pack_task() {
    local status=$2 notes
    count_status "$status"
    cd "$task_dir" && number_attempt || return
    attempt_dir=$task_dir/attempts/$((CTK_ATTEMPT - 1))
    notes=$(<"$attempt_dir/job")
    if [[ $notes == *$'\n'stopped* ]] && ((${SLURM_RESTART_COUNT:-0} < max_requeues)) && ! was_cancelled; then
        waiting+=("$1")
        return
    fi
    if ((status != 0)) && [[ $terminated ]]; then return; fi # it ends as the job does
    if ((status != 0)); then name_lack_of_memory "$status" 2>>"$task_dir/log.txt"; fi
    if [[ $notes != *$'\n'exit_code* ]]; then
        if was_cancelled; then note terminated yes; fi
        note_end "$status"
    fi
    note final "$SLURM_JOB_ID $status"
}

# The tasks share the job's memory. When that runs out, the kernel kills the largest process, and
# Slurm tells of it only at the job's end.
name_lack_of_memory() {
    local kills
    if (($1 != 128 + 9)) && ! tail -n 30 "$task_dir/log.txt" | grep -aE 'Killed|SIGKILL' >/dev/null; then return; fi
    kills=$(memory_events 2>/dev/null | sed -n 's/^oom_kill //p')
    if [[ $kills == [1-9]* ]]; then say "detected $kills oom_kill event(s) in this task's pack"; fi
}

# Prints those of this job's cgroup, of version 2 or 1.
memory_events() {
    local controllers path
    while IFS=: read -r _ controllers path; do
        case $controllers in
            '') cat "/sys/fs/cgroup$path/memory.events" ;;
            memory) cat "/sys/fs/cgroup/memory$path/memory.oom_control" ;;
        esac
    done </proc/self/cgroup
}

# Slurm would also requeue a job that has been cancelled meanwhile.
requeue_pack() {
    local task job=${SLURM_ARRAY_JOB_ID}_$CTK_PACK details
    for task in "${waiting[@]}"; do
        if was_cancelled "$run_dir" "$run_dir/tasks/$task"; then continue; fi
        describe_job "$job"
        if [[ $details == *JobState=RUNNING* ]]; then scontrol requeue "$job"; fi
        return
    done
}
