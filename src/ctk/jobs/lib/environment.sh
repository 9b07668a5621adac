# shellcheck shell=bash
# The container's variables. It starts with none of the node's, and gets only what is passed here.
source "${BASH_SOURCE[0]%/*}/common.sh"
source "${BASH_SOURCE[0]%/*}/login.sh"
source "${BASH_SOURCE[0]%/*}/models.sh"
source "${BASH_SOURCE[0]%/*}/service.sh"

# A variable that is passed later replaces one that was passed earlier.
set_environment() {
    # Apptainer gives the container each variable that has this prefix, without the prefix.
    env_prefix=APPTAINERENV_
    if [[ $runtime != */apptainer ]]; then env_prefix=SINGULARITYENV_; fi

    drop_preload_that_fails
    pass_inherited_variables
    pass_defaults
    pass_site_folders
    pass_tracker_variables
    pass_launcher_variables
    if ((node_count > 1)); then pass_network; fi
    if on_login; then pass_certificates; fi
    pass "${environment[@]}"
    pass_model_cache
    if has_service; then pass_service_variables; fi
    if ((${#secrets[@]} > 0)); then pass_secrets; fi
}

# pass NAME=VALUE...
pass() {
    local assignment
    for assignment; do export "$env_prefix$assignment"; done
}

# withhold NAME...: takes back what was passed.
withhold() { unset "${@/#/$env_prefix}"; }

# Prints the value that was passed for a name.
passed() {
    local name=$env_prefix$1
    printf %s "${!name}"
}

# Some sites preload a library into every container, such as XALT's, which not every image can load.
drop_preload_that_fails() {
    local name errors
    for name in "${!APPTAINERENV_LD_PRELOAD@}" "${!SINGULARITYENV_LD_PRELOAD@}"; do
        errors=$("$runtime" exec "${runtime_flags[@]}" "$image" /bin/sh -c : 2>&1)
        if [[ $errors == *@(preloaded|GLIBC|shared\ lib)* ]]; then
            say "ignoring \$$name, which does not load in this image"
            unset "$name"
        fi
    done
}

pass_inherited_variables() {
    local name
    for name in "${!SLURM@}" "${!NCCL_@}" "${!TORCH_NCCL_@}" "${!GLOO_@}" "${!MASTER_@}" \
        "${!CUDA_MPS_@}" CUDA_VISIBLE_DEVICES TZ HF_HOME TORCH_HOME CTK_RUN_ID CTK_ATTEMPT; do
        if [[ ${!name+is set} ]]; then pass "$name=${!name}"; fi
    done
}

pass_defaults() {
    local cores=${SLURM_CPUS_ON_NODE:-$(nproc --all)}
    local threads=$((cores > procs_per_node ? cores / procs_per_node : 1))
    pass LANG=C.UTF-8 PYTHONNOUSERSITE=1 PYTHONUNBUFFERED=1 TMPDIR=/tmp SLURM_TMPDIR=/tmp
    pass {USER,LOGNAME}="${USER:-$(id -un)}"
    pass CTK_OUTPUT_DIR=/outputs "CTK_SHARED_DIR=$shared_place" CTK_STOP_FILE=/tmp/.ctk/stop
    pass {OMP,MKL,OPENBLAS}_NUM_THREADS="$threads"
    # Compilers write many small files, and their locks fail on shared filesystems.
    pass {TRITON_CACHE_DIR,TORCHINDUCTOR_CACHE_DIR,TORCH_EXTENSIONS_DIR}=/tmp/.ctk/cache
    pass {CUDA_CACHE_PATH,NUMBA_CACHE_DIR}=/tmp/.ctk/cache
    if on_cluster; then
        pass "XDG_CACHE_HOME=$root/cache"
        # Hugging Face would otherwise look for the user's token in that new cache.
        pass "HF_TOKEN_PATH=${HF_HOME:-$HOME/.cache/huggingface}/token"
    fi
}

pass_site_folders() {
    local name
    for name in "${FOLDER_VARIABLES[@]}"; do
        if is_folder_variable "$name"; then pass "$name=${!name}"; fi
    done
}

pass_tracker_variables() {
    # An offline W&B run names its artifacts by their full paths. `ctk fetch` shows how to make this
    # one lead to the fetched outputs.
    pass "WANDB_DATA_DIR=/tmp/$outputs_link/wandb/data"
    # These two are for an image that has no git.
    pass GIT_PYTHON_REFRESH=quiet
    if [[ -s $task_dir/workspace/.git/shallow ]]; then
        pass "WANDB_GIT_COMMIT=$(<"$task_dir/workspace/.git/shallow")"
    fi
}

pass_network() {
    local addresses interface
    pass "NODE_RANK=$SLURM_NODEID"

    # Gloo takes the interface of the node's own name, which may be the loopback interface.
    read -ra addresses <<<"$CTK_ADDRESSES"
    interface=$(route_to "${addresses[SLURM_NODEID == 0 ? 1 : 0]}" dev)
    if [[ $interface && ! $GLOO_SOCKET_IFNAME ]]; then pass "GLOO_SOCKET_IFNAME=$interface"; fi

    # gRPC would send the ranks' traffic to a proxy. Apptainer passes on the proxy variables.
    local peers="localhost 127.0.0.1 $CTK_NODES $CTK_ADDRESSES" others=${no_proxy:-$NO_PROXY}
    export {no_proxy,NO_PROXY}="${peers// /,}${others:+,$others}"
}

pass_secrets() {
    local assignment
    if [[ ! -r $task_dir/secrets ]]; then
        die "the secrets were deleted when the job ended; use ctk resume"
    fi
    while IFS= read -rd '' assignment; do pass "$assignment"; done <"$task_dir/secrets"
}
