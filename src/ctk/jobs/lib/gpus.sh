# shellcheck shell=bash
# The node's NVIDIA driver.
source "${BASH_SOURCE[0]%/*}/common.sh"

WSL_DIR=/usr/lib/wsl # where WSL 2 keeps the driver
declare env_prefix   # set by set_environment

# Notes the driver and the GPUs, for `ctk show` and for the next image's choice of CUDA.
check_driver() {
    local gpu_rows node_gpu_rows
    if [[ -e $WSL_DIR/lib/nvidia-smi && ! -e /dev/dxg ]]; then
        die "this WSL has no /dev/dxg, so it cannot reach a GPU; run 'wsl --update' in Windows"
    fi
    if query_gpus driver_version,name; then
        # A MIG slice has no row of its own, so its GPU's stands for it.
        if [[ ${gpu_rows[0]} != *,* ]]; then gpu_rows=("${node_gpu_rows[@]}"); fi
        printf '%s\n' "${gpu_rows[@]#*, }" >"$attempt_dir/gpus.$node_name"
    elif [[ -e /proc/driver/nvidia/version ]]; then
        return 0 # there is a driver, and only nvidia-smi is missing
    elif [[ $require_driver == yes ]]; then
        die "GPUs were asked for, but this node has no working NVIDIA driver"
    else
        say "warning: GPUs were asked for, but this node has no NVIDIA driver"
    fi
}

# Under WSL 2, --nv binds only a part of the driver. enter.sh puts the rest on the library path.
bind_wsl_driver() {
    if [[ -d $WSL_DIR/lib ]]; then bind_path "$WSL_DIR" "$WSL_DIR" ro; fi
}

# Under --gres=mps, CUDA reaches the node's MPS server through a folder that the container's /tmp hides.
bind_mps_pipes() {
    local folder=${CUDA_MPS_PIPE_DIRECTORY:-/tmp/nvidia-mps}
    if [[ ! $CUDA_MPS_ACTIVE_THREAD_PERCENTAGE || ! -d $folder ]]; then return; fi
    if [[ $folder == /tmp/* ]]; then mkdir -p "$scratch${folder#/tmp}"; fi # or the tasks race to make it
    bind_path "$folder" "$folder"
}

has_gpu_device() { [[ -e /dev/nvidiactl || -e /dev/dxg ]]; }

# query_gpus FIELDS: sets $gpu_rows to nvidia-smi's `UUID, FIELDS` for each of the job's GPUs, and
# $node_gpu_rows to that for each GPU that it lists. A MIG slice's row is only its id.
query_gpus() {
    local PATH=$PATH:$WSL_DIR/lib answer line
    gpu_rows=() node_gpu_rows=()
    answer=$(nvidia-smi --query-gpu="uuid,$1" --format=csv,noheader,nounits 2>/dev/null) || return
    while read -r line; do
        if [[ $line == *,* ]]; then node_gpu_rows+=("$line"); fi # the others are warnings
    done <<<"$answer"
    choose_own_gpus
}

# nvidia-smi ignores CUDA_VISIBLE_DEVICES. Without a device cgroup it lists other jobs' GPUs too.
# With one, it numbers those that are left from 0, and so does Slurm.
choose_own_gpus() {
    local name=CUDA_VISIBLE_DEVICES ids id row
    # Without Slurm the user chooses the GPUs, and may do so with --env.
    if ! on_slurm && [[ -v $env_prefix$name ]]; then name=$env_prefix$name; fi
    if [[ ! -v $name ]]; then
        gpu_rows=("${node_gpu_rows[@]:0:gpus_per_node}")
        return 0
    fi
    IFS=', ' read -ra ids <<<"${!name}"
    for id in "${ids[@]}"; do
        case $id in
            MIG-*) gpu_rows+=("$id") ;;
            GPU-*) # CUDA accepts the start of a UUID
                for row in "${node_gpu_rows[@]}"; do
                    if [[ $row == "$id"* ]]; then gpu_rows+=("$row") && break; fi
                done
                ;;
            '' | *[!0-9]*) break ;; # such as -1 or NoDevFiles, where CUDA stops too
            *)
                if ((10#$id < ${#node_gpu_rows[@]})); then
                    gpu_rows+=("${node_gpu_rows[10#$id]}")
                elif ((${#ids[@]} == ${#node_gpu_rows[@]})); then
                    gpu_rows=("${node_gpu_rows[@]}") # the node's own numbers, but under a cgroup
                    break
                fi
                ;;
        esac
    done
    if ! on_slurm; then gpu_rows=("${gpu_rows[@]:0:gpus_per_node}"); fi
}
