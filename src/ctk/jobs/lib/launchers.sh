# shellcheck shell=bash
# What differs between the launchers: how a process learns its rank, and what starts it.
source "${BASH_SOURCE[0]%/*}/common.sh"
source "${BASH_SOURCE[0]%/*}/mpi.sh"

pass_launcher_variables() {
    hide_slurm_from_mpirun
    if ((${#local_rank_options[@]} > 0)); then
        pass "CTK_LOCAL_RANK_OPTIONS=$(printf /%s "${local_rank_options[@]}")/"
    fi
    case $launcher in
        plain)
            pass_rank_of_node
            pass PYTHON_EXEC=/tmp/.ctk/bin/ctk-python-rank
            if [[ $start_with == terminal ]]; then pass "PET_MASTER_PORT=$CTK_LAUNCHER_PORT"; fi
            ;;
        srun) pass_rank_of_task ;;
        jax)
            pass_rank_of_task
            pass_jax_variables
            ;;
        tensorflow)
            pass_rank_of_node
            if ((node_count > 1)); then pass "TF_CONFIG=$(tensorflow_config)"; fi
            ;;
        own)
            pass_rank_of_node
            pass_torchrun_defaults
            ;;
        mpi) pass_mpi_variables ;;
        torchrun) ;; # it sets the ranks itself
    esac
}

# Sets $inner_command: everything that runs in the container, from enter.sh to the user's command.
# shellcheck disable=SC2034  # for the caller
choose_inner_command() {
    local cpu_ranks=no
    inner_command=("${command[@]}")
    if [[ $launcher == torchrun ]]; then choose_torchrun_command; fi
    if [[ $launcher == mpi ]]; then choose_mpi_command; fi

    if [[ $launcher == @(torchrun|own|mpi) ]]; then
        inner_command=(/bin/sh /tmp/.ctk/launcher.sh "${inner_command[@]}")
    elif [[ $start_with != terminal ]] || has_trait interactive; then
        inner_command=(/bin/sh /tmp/.ctk/rank.sh "log=$rank_logs" "${inner_command[@]}")
    fi
    if [[ $launcher == @(torchrun|own|mpi|srun) ]] && { ((gpus_per_node == 0)) || ! has_gpu_device; }; then
        cpu_ranks=yes
    fi
    inner_command=(/bin/sh /tmp/.ctk/enter.sh "cpu_ranks=$cpu_ranks" "${inner_command[@]}")
}

choose_torchrun_command() {
    local node_rank
    node_rank=$(passed NODE_RANK)
    pass "CTK_RANKS_PORT=$(passed MASTER_PORT)"
    inner_command=(
        python -m torch.distributed.run --nnodes="$node_count" --nproc_per_node="$procs_per_node"
        --node_rank="${node_rank:-0}" --master_addr="$(passed MASTER_ADDR)"
        --master_port="$CTK_LAUNCHER_PORT" --no_python -- /bin/sh /tmp/.ctk/rank.sh "log=$rank_logs"
        "${command[@]//\$/\$\$}" # torchrun reads $$ as $, and ${local_rank} as a number
    )
}

# The user's own torchrun takes each option that it is not given from these.
pass_torchrun_defaults() {
    local procs=$procs_per_node
    # torchrun then counts the GPUs itself, of which the user's script may have hidden some.
    if ((procs == gpus_per_node)) && has_gpu_device && has_trait shell_script; then procs=gpu; fi
    pass "PET_NNODES=$node_count" "PET_NPROC_PER_NODE=$procs"
    pass "PET_MASTER_ADDR=$MASTER_ADDR" "PET_MASTER_PORT=$CTK_LAUNCHER_PORT"
    if ((node_count > 1)); then
        pass "PET_NODE_RANK=$SLURM_NODEID" "PET_RDZV_ENDPOINT=$MASTER_ADDR:$CTK_LAUNCHER_PORT"
    fi
    pass PYTHON_EXEC=/tmp/.ctk/bin/ctk-python-rank
}

pass_rank_of_node() {
    if ((node_count > 1)); then pass "RANK=$SLURM_NODEID" "WORLD_SIZE=$node_count"; fi
}

pass_rank_of_task() {
    pass "RANK=$SLURM_PROCID" "WORLD_SIZE=$((node_count * procs_per_node))"
    pass "LOCAL_RANK=$SLURM_LOCALID" "LOCAL_WORLD_SIZE=$procs_per_node"
}

pass_jax_variables() {
    pass "JAX_COORDINATOR_ADDRESS=$MASTER_ADDR:$MASTER_PORT"
    # Under Slurm, JAX gives a process only the GPU whose number is its local rank.
    if [[ $one_gpu_per_task == yes ]]; then
        pass JAX_LOCAL_DEVICE_IDS=0
    elif ((procs_per_node == 1 && gpus_per_node > 1)); then
        pass "JAX_LOCAL_DEVICE_IDS=$(seq -s , 0 $((gpus_per_node - 1)))"
    fi
}

tensorflow_config() {
    local addresses workers
    read -ra addresses <<<"$CTK_ADDRESSES"
    workers=$(printf "\"%s:$MASTER_PORT\"," "${addresses[@]}")
    printf '{"cluster":{"worker":[%s]},"task":{"type":"worker","index":%d}}' \
        "${workers%,}" "$SLURM_NODEID"
}
