# shellcheck shell=bash
# What differs between the launchers: how a process learns its rank, and what starts it.
source "${BASH_SOURCE[0]%/*}/common.sh"

pass_launcher_variables() {
    case $launcher in
        plain) pass_rank_of_node ;;
        srun) pass_rank_of_task ;;
        jax)
            pass_rank_of_task
            pass "JAX_COORDINATOR_ADDRESS=$MASTER_ADDR:$MASTER_PORT"
            ;;
        tensorflow)
            pass_rank_of_node
            if ((node_count > 1)); then pass "TF_CONFIG=$(tensorflow_config)"; fi
            ;;
        torchrun) ;; # it sets the ranks itself
    esac
}

# Sets $inner_command: everything that runs in the container, from enter.sh to the user's command.
# shellcheck disable=SC2034  # for the caller
choose_inner_command() {
    local may_stop=no cpu_ranks=no node_rank
    if has_stop_policy; then may_stop=yes; fi
    inner_command=("${command[@]}")
    if [[ $start_with != terminal ]]; then
        inner_command=(/bin/sh /tmp/.ctk/rank.sh "log=$rank_logs" "may_stop=$may_stop" "${command[@]}")
    fi
    if [[ $launcher == torchrun ]]; then
        node_rank=$(passed NODE_RANK)
        inner_command=(
            python -m torch.distributed.run --nnodes="$node_count" --nproc_per_node="$procs_per_node"
            --node_rank="${node_rank:-0}" --master_addr="$(passed MASTER_ADDR)"
            --master_port="$(passed MASTER_PORT)" --no_python --
            "${inner_command[@]//\$/\$\$}" # torchrun reads $$ as $, and ${local_rank} as a number
        )
        if ((gpus_per_node == 0)) || ! has_gpu_device; then cpu_ranks=yes; fi
    fi
    inner_command=(/bin/sh /tmp/.ctk/enter.sh "cpu_ranks=$cpu_ranks" "${inner_command[@]}")
}

pass_rank_of_node() {
    if ((node_count > 1)); then pass "RANK=$SLURM_NODEID" "WORLD_SIZE=$node_count"; fi
}

pass_rank_of_task() {
    pass "RANK=$SLURM_PROCID" "WORLD_SIZE=$((node_count * procs_per_node))"
    pass "LOCAL_RANK=$SLURM_LOCALID" "LOCAL_WORLD_SIZE=$procs_per_node"
}

tensorflow_config() {
    local addresses workers
    read -ra addresses <<<"$CTK_ADDRESSES"
    workers=$(printf "\"%s:$MASTER_PORT\"," "${addresses[@]}")
    printf '{"cluster":{"worker":[%s]},"task":{"type":"worker","index":%d}}' \
        "${workers%,}" "$SLURM_NODEID"
}
