# shellcheck shell=bash
# Keeps a run in an allocation, or a task of a pack, to its share of the node.
source "${BASH_SOURCE[0]%/*}/common.sh"

# keep_to_share CORES GPU_POSITION...: makes Slurm's variables describe the share. The positions are
# among the job's GPUs.
keep_to_share() {
    local slot devices own=() IFS=,
    read -ra devices <<<"$CUDA_VISIBLE_DEVICES"
    for slot in "${@:2}"; do own+=("${devices[slot]:-$slot}"); done
    export CUDA_VISIBLE_DEVICES="${own[*]}" SLURM_GPUS_ON_NODE=$gpus_per_node
    export SLURM_CPUS_PER_TASK=$cpus_per_task SLURM_{CPUS_ON_NODE,JOB_CPUS_PER_NODE}="$1"
    unset SLURM_GPUS_PER_NODE SLURM_{JOB,STEP}_GPUS
}

# bind_to_cores FIRST COUNT: of the job's cores, by position. Where Slurm does not confine the job,
# this process may use other jobs' cores too, and nothing is bound.
bind_to_cores() {
    local key list span core cores=() pid=$BASHPID
    while read -r key list; do
        if [[ $key == Cpus_allowed_list: ]]; then break; fi
    done </proc/self/status
    for span in ${list//,/ }; do
        for ((core = ${span%-*}; core <= ${span#*-}; core++)); do cores+=("$core"); done
    done
    if ((${#cores[@]} != ${SLURM_CPUS_ON_NODE:-0})); then return; fi
    printf -v list %s, "${cores[@]:$1:$2}"
    taskset -cp "${list%,}" "$pid" &>/dev/null
}
