# shellcheck shell=bash
# The node's NVIDIA driver.
source "${BASH_SOURCE[0]%/*}/common.sh"

WSL_DIR=/usr/lib/wsl # where WSL 2 keeps the driver

# Notes the driver and the GPUs, for `ctk show` and for the next image's choice of CUDA.
check_driver() {
    local PATH=$PATH:$WSL_DIR/lib gpus
    if [[ -e $WSL_DIR/lib/nvidia-smi && ! -e /dev/dxg ]]; then
        die "this WSL has no /dev/dxg, so it cannot reach a GPU; run 'wsl --update' in Windows"
    fi
    if gpus=$(nvidia-smi --query-gpu=driver_version,name --format=csv,noheader 2>&1); then
        echo "$gpus" >"$attempt_dir/gpus.$node_name"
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

# Prints how busy the GPUs are on average, in percent.
gpu_percent() {
    nvidia-smi --query-gpu=utilization.gpu --format=csv,noheader,nounits 2>/dev/null |
        awk '{ sum += $1 } END { print NR ? int(sum / NR) : 0 }'
}
