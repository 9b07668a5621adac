#!/usr/bin/env bash
# job.sh [TASK]: runs one task with the functions that ran it on the cluster. run.sh starts it.
# shellcheck disable=SC1091,SC2034,SC2154  # settings.sh has the settings, and the functions read them

# Inside an allocation, Slurm's variables describe that job, and not this run.
forget_slurm() {
    local name
    for name in "${!SLURM@}"; do
        if [[ $name != SLURM_TMPDIR ]]; then unset "$name"; fi
    done
}

# The script may read these, as it could on the cluster.
imitate_slurm() {
    imitate_srun
    export SLURM_CPUS_ON_NODE=$cores SLURM_CPUS_PER_TASK=$cpus_per_task SLURM_JOB_NUM_NODES=1
    if [[ $is_array == yes ]]; then
        export SLURM_ARRAY_JOB_ID=$PPID SLURM_ARRAY_TASK_ID=$CTK_TASK SLURM_ARRAY_TASK_COUNT=${#tasks[@]}
        export SLURM_ARRAY_TASK_MIN=${tasks[0]} SLURM_ARRAY_TASK_MAX=${tasks[${#tasks[@]} - 1]}
    fi
}

fit_to_machine() {
    gpus_per_node=${CTK_GPUS:-$gpus_per_node} procs_per_node=${CTK_PROCS:-$procs_per_node}
    tasks_per_node=1
    if [[ $task_per_process == yes ]]; then tasks_per_node=$procs_per_node; fi
    if [[ ! $cores ]] || ((cores > $(nproc))); then cores=$(nproc); fi
    cpus_per_task=$((cores > tasks_per_node ? cores / tasks_per_node : 1))
}

export CTK_TASK=${1:-$CTK_TASK} # a task that asks to be requeued starts again, with no argument
unset OMP_NUM_THREADS           # nproc obeys it
source "${CTK_ARCHIVE:?start run.sh instead}/settings.sh" || exit
source "$CTK_ARCHIVE/lib/batch.sh" || exit
scheduler=local start_with=bash node_count=1 image=$CTK_IMAGE code_layers=(code)
fit_to_machine
forget_slurm
imitate_slurm

begin_attempt
check_requeues && check_inputs && check_sources && if [[ $has_origin == yes ]]; then copy_origin; fi &&
    unpack_code && make_shared_folder && choose_rendezvous && on_each_node prepare &&
    if has_service; then start_service; fi && launch
end_attempt $?
