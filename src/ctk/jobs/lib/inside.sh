# shellcheck shell=bash
# What differs for a run inside a held allocation. start_inside.sh gives it these variables:
# CTK_ALLOCATION, the allocation's folder; CTK_CORES, its cores on each node; CTK_ENTRY, the run's
# name in its queue; CTK_ENDS_AT, the end of its own time limit, or 0; and CTK_PLACE, its nodes with
# their GPUs, such as `n1=0,1 n2=2,3`.
source "${BASH_SOURCE[0]%/*}/common.sh"
source "${BASH_SOURCE[0]%/*}/node_share.sh"

# Sets $nodes, and lets job.sh, which is a step itself here, start further steps.
adopt_place() {
    local parts
    read -ra parts <<<"$CTK_PLACE"
    nodes=("${parts[@]%=*}")
    unset "${!SLURM_CPU_BIND@}" {SLURM,SRUN}_CPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_DISTRIBUTION
}

# Makes a node's variables describe this run, and not the whole allocation.
narrow_to_place() {
    local place=" $CTK_PLACE " slots IFS=,
    place=${place#* "$node_name"=}
    read -ra slots <<<"${place%% *}"
    keep_to_share $((cpus_per_task * tasks_per_node)) "${slots[@]}"
    export SLURM_{JOB_NODELIST,NODELIST}="${nodes[*]}" SLURM_{JOB_NUM_NODES,NNODES}="$node_count"
}

# end_inside EXIT_CODE: does not return.
end_inside() {
    # After a failure, the run counts as running until Slurm has logged what it knows, such as a
    # lack of memory. start_inside.sh then removes the entry.
    if (($1 == 0)); then rm -f "$CTK_ALLOCATION/queue/$CTK_ENTRY"; fi
    exit 0 # the notes have the code. srun would end the log with an error of its own
}
