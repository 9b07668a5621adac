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

# bind_to_share POSITION COUNT: binds this process to one of COUNT equal parts of the job's cores.
# Two parts that meet inside a core both get it, so that no core stays idle. Where Slurm does not
# confine the job, this process may use other jobs' cores too, and nothing is bound.
bind_to_share() {
    local key list span core cores=() first end pid=$BASHPID
    while read -r key list; do
        if [[ $key == Cpus_allowed_list: ]]; then break; fi
    done </proc/self/status
    for span in ${list//,/ }; do
        for ((core = ${span%-*}; core <= ${span#*-}; core++)); do cores+=("$core"); done
    done
    if ((${#cores[@]} != ${SLURM_CPUS_ON_NODE:-0})); then return; fi
    first=$(($1 * ${#cores[@]} / $2)) end=$(((($1 + 1) * ${#cores[@]} + $2 - 1) / $2))
    printf -v list %s, "${cores[@]:first:end-first}"
    taskset -cp "${list%,}" "$pid" &>/dev/null
}
