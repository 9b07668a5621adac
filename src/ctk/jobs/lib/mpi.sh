# shellcheck shell=bash
# Lets the image's own mpirun start ranks on all nodes, whichever MPI the site's Slurm was built for.
# Open MPI 4 reads OMPI_MCA_*, Open MPI 5 reads PRTE_MCA_*, and MPICH reads HYDRA_*.
source "${BASH_SOURCE[0]%/*}/common.sh"

# Any mpirun that sees Slurm's variables would call srun, which the container does not have.
hide_slurm_from_mpirun() {
    pass {OMPI,PRTE}_MCA_{ras,plm}=^slurm HYDRA_RMK=user HYDRA_LAUNCHER=rsh
    # Open MPI 4 refuses to start in a step of srun, even in a process that has no others to meet.
    if has_trait mpi4py && { [[ $launcher == plain ]] || ((node_count * procs_per_node == 1)); }; then
        withhold SLURM_STEP_ID SLURM_STEPID
    fi
}

prepare_mpi() {
    local hosts
    read -ra hosts <<<"${CTK_ADDRESSES:-localhost}"
    printf "%s slots=$procs_per_node\n" "${hosts[@]}" >"$private_dir/openmpi.hosts" &&
        printf "%s:$procs_per_node\n" "${hosts[@]}" >"$private_dir/mpich.hosts" || return
    (umask 077 && mkdir -p "$attempt_dir/mpi") # the nodes run what is put there
}

pass_mpi_variables() {
    local agent=/tmp/.ctk/bin/ctk-mpi-node
    pass {OMPI_MCA_orte,PRTE_MCA_prte}_default_hostfile=/tmp/.ctk/openmpi.hosts
    pass HYDRA_HOST_FILE=/tmp/.ctk/mpich.hosts
    pass {OMPI_MCA_plm_rsh_agent,PRTE_MCA_plm_ssh_agent,HYDRA_LAUNCHER_EXEC}="$agent"
    # The user's login shell may be tcsh, and the agent runs commands with sh.
    pass {OMPI_MCA_plm_rsh,PRTE_MCA_plm_ssh}_assume_same_shell=0
    # The user's -n may be more than --procs.
    pass OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=slot:oversubscribe
    # Open MPI would hold a rank, with all of its threads and DataLoader workers, to one core.
    pass {OMPI_MCA_hwloc_base,PRTE_MCA_hwloc_default}_binding_policy=none
}

# Changes $inner_command, which is the user's at first.
# shellcheck disable=SC2034  # for the caller
choose_mpi_command() {
    if ((node_count > 1 && SLURM_NODEID > 0)); then
        inner_command=(/bin/sh /tmp/.ctk/mpi_node.sh serve)
    elif ! has_trait mpirun; then
        # After an exception, mpi4py would wait for the other ranks, and they for it.
        if has_trait mpi4py && [[ ${command[0]} == python* && ${command[1]} != -[!m]* ]]; then
            inner_command=("${command[0]}" -m mpi4py "${command[@]:1}")
        fi
        inner_command=(mpirun -n $((node_count * procs_per_node)) "${inner_command[@]}")
    fi
}
