#!/bin/sh
# rank.sh COMMAND...
#
# Runs the command as one rank, in the container. Code may read its rank from torchrun's variables,
# from Slurm's or from an option, so all of them are set, whatever has started this process.
if [ -n "${OMPI_COMM_WORLD_RANK:-}${MPI_LOCALRANKID:-}" ]; then
    export RANK="${OMPI_COMM_WORLD_RANK:-$PMI_RANK}" WORLD_SIZE="${OMPI_COMM_WORLD_SIZE:-$PMI_SIZE}"
    export LOCAL_RANK="$RANK" LOCAL_WORLD_SIZE="$WORLD_SIZE"
fi
export GROUP_RANK="${GROUP_RANK:-$SLURM_NODEID}"
export NODE_RANK="$GROUP_RANK" SLURM_PROCID="$RANK" SLURM_LOCALID="$LOCAL_RANK"
export SLURM_NTASKS="$WORLD_SIZE" SLURM_NPROCS="$WORLD_SIZE" SLURM_STEP_NUM_TASKS="$WORLD_SIZE"
export SLURM_NTASKS_PER_NODE="$LOCAL_WORLD_SIZE" SLURM_TASKS_PER_NODE="$LOCAL_WORLD_SIZE"

# Rank 0 serves the ranks' store, as under srun. torchrun's own has another port.
export MASTER_PORT="$CTK_RANKS_PORT"
unset TORCHELASTIC_USE_AGENT_STORE

# With more processes than GPUs, neighbours share one.
if [ "$CTK_ONE_GPU" = yes ] && [ -n "${CUDA_VISIBLE_DEVICES:-}" ]; then
    ctk_count=$(echo "$CUDA_VISIBLE_DEVICES" | tr , ' ' | wc -w)
    ctk_index=$((LOCAL_WORLD_SIZE > ctk_count ? LOCAL_RANK * ctk_count / LOCAL_WORLD_SIZE : LOCAL_RANK))
    CUDA_VISIBLE_DEVICES=$(echo "$CUDA_VISIBLE_DEVICES" | cut -d, -f$((ctk_index + 1)))
fi

for ctk_word; do # each word goes from the front to the back
    shift
    case $ctk_word in --local[_-]rank=LOCAL_RANK) ctk_word=${ctk_word%=*}=$LOCAL_RANK ;; esac
    set -- "$@" "$ctk_word"
done
exec "$@"
