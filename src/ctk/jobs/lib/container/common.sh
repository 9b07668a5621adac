# shellcheck shell=sh
# What the scripts in the container share. The image may have no bash, so they are plain sh.
# Their variables have a prefix, so that they replace none of the user's.

# shellcheck disable=SC2034  # the other scripts use these

# node.sh writes this file: see describe_node in programs.sh.
ctk_launcher='' ctk_node='' ctk_node_count='' ctk_procs='' ctk_gpus='' ctk_cpus='' ctk_one_gpu=''
ctk_may_stop='' ctk_lightning='' ctk_names='' ctk_address='' ctk_addresses='' ctk_port=''
ctk_command_decides='' ctk_one_world=''
# shellcheck source=/dev/null
. /tmp/.ctk/settings

say() { echo "ctk: $*" >&2; }

# Prints the image's Python. Some images have only python3.
find_python() { command -v python || command -v python3; }

# real_program NAME: prints the image's own program, which one of ctk's hides.
real_program() (
    IFS=:
    for ctk_folder in $PATH; do
        if [ "$ctk_folder" != /tmp/.ctk/bin ] && [ -f "$ctk_folder/$1" ] && [ -x "$ctk_folder/$1" ]; then
            echo "$ctk_folder/$1"
            exit
        fi
    done
    exit 1
)

# need_program NAME: sets $ctk_real to the image's own program, or ends this script.
need_program() {
    if ! ctk_real=$(real_program "$1"); then
        echo "$1: not found" >&2
        exit 127
    fi
}

# run_noting_pid FILE COMMAND...: the file tells watch.sh which process to signal.
run_noting_pid() {
    ctk_pid_file=$1
    shift
    if [ "$1" = python ] && ctk_python=$(find_python); then
        shift
        set -- "$ctk_python" "$@"
    fi
    # shellcheck disable=SC2016  # the inner shell writes down its own id, then becomes the command
    /bin/sh -c 'echo $$ >"$0" && exec "$@"' "$ctk_pid_file" "$@" 4>&-
    ctk_status=$?
    rm -f "$ctk_pid_file"
    return "$ctk_status"
}

# exists PATTERN
exists() { [ -e "$1" ]; }

# write_if_first FILE TEXT
write_if_first() { (set -C && echo "$2" >"$1") 2>/dev/null; }

# Sets $ctk_log, rank.sh's first argument, by whether this process writes to the job's log. If it
# does not, the user has sent its output elsewhere, and ctk must leave that output as it is.
# shellcheck disable=SC3013  # dash and BusyBox have -ef
choose_rank_log() {
    ctk_log='log=no'
    if read -r ctk_pid 2>/dev/null </tmp/.ctk/launcher.sh.pid &&
        [ /proc/$$/fd/1 -ef "/proc/$ctk_pid/fd/1" ] && [ /proc/$$/fd/2 -ef "/proc/$ctk_pid/fd/4" ]; then
        ctk_log='log=yes'
    fi
}

# Makes torchrun's variables and Slurm's say the same, whichever launcher has started this process.
share_rank() {
    if [ -z "${LOCAL_RANK:-}" ]; then return; fi # the only process of its node
    export LOCAL_WORLD_SIZE="${LOCAL_WORLD_SIZE:-${LOCAL_SIZE:-$ctk_procs}}" # DeepSpeed has LOCAL_SIZE
    export GROUP_RANK="${GROUP_RANK:-$ctk_node}"
    export NODE_RANK="$GROUP_RANK" SLURM_NODEID="$GROUP_RANK"
    export SLURM_PROCID="$RANK" SLURM_LOCALID="$LOCAL_RANK"
    export SLURM_NTASKS="$WORLD_SIZE" SLURM_NPROCS="$WORLD_SIZE" SLURM_STEP_NUM_TASKS="$WORLD_SIZE"
    export SLURM_NTASKS_PER_NODE="$LOCAL_WORLD_SIZE" SLURM_TASKS_PER_NODE="$LOCAL_WORLD_SIZE"
    if [ "$ctk_node_count" -gt 1 ]; then SLURM_TASKS_PER_NODE="$LOCAL_WORLD_SIZE(x$ctk_node_count)"; fi
    export SLURM_STEP_TASKS_PER_NODE="$SLURM_TASKS_PER_NODE"
    if [ -n "${SLURM_CPUS_PER_TASK:-}" ]; then
        SLURM_CPUS_PER_TASK=$((ctk_cpus > LOCAL_WORLD_SIZE ? ctk_cpus / LOCAL_WORLD_SIZE : 1))
    fi
    if [ "$ctk_one_gpu" = yes ] && [ "$ctk_gpus" -gt 0 ]; then keep_one_gpu; fi
}

# With more processes than GPUs, neighbours share one.
keep_one_gpu() {
    ctk_index=$((LOCAL_WORLD_SIZE > ctk_gpus ? LOCAL_RANK * ctk_gpus / LOCAL_WORLD_SIZE : LOCAL_RANK))
    if [ -z "${CUDA_VISIBLE_DEVICES+is set}" ]; then
        export CUDA_VISIBLE_DEVICES="$ctk_index"
        return
    fi
    while [ "$ctk_index" -gt 0 ]; do
        CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES#*,} ctk_index=$((ctk_index - 1))
    done
    CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES%%,*}
}
