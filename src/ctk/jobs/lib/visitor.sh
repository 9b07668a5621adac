# shellcheck shell=bash
# A visit is one more container on a node of a running job, for `ctk exec`, a shell or an editor.
# It has the job's image, mounts and variables, but it is no rank, and cannot change how the job ends.
source "${BASH_SOURCE[0]%/*}/common.sh"

SECONDS_BETWEEN_LOOKS=5
BUSY_TICKS=50 # between two looks: a tenth of one core

# From visit.sh's request.
declare -a words extra_binds
declare other_image on_terminal is_work

# Tells later visits, which start from a login, how to find the job on this node.
welcome_visitors() {
    local name names=()
    for name in PATH LD_LIBRARY_PATH TZ HF_HOME TORCH_HOME CUDA_VISIBLE_DEVICES "${FOLDER_VARIABLES[@]}" \
        "${!APPTAINER@}" "${!SINGULARITY@}" "${!SLURM@}" "${!NCCL_@}" "${!TORCH_NCCL_@}" "${!GLOO_@}" \
        "${!CUDA_MPS_@}" CTK_RUN_ID CTK_ATTEMPT {http,https,no}_proxy {HTTP,HTTPS,NO}_PROXY; do
        if [[ ${!name+is set} && " ${secrets[*]} " != *" $name "* ]]; then names+=("$name"); fi
    done
    for name in "${names[@]}"; do printf 'export %s=%q\n' "$name" "${!name}"; done >"$private_dir/variables"
    local cores=${CTK_CORES:-$((cpus_per_task * tasks_per_node))}
    echo "${SLURM_JOB_ID:-none} ${CTK_ENTRY:-visit} $cores $own_dir" >"$attempt_dir/node.$node_name"
}

# Takes the job's place on this node, as a single process with no peers.
# shellcheck disable=SC1091,SC2034  # these are the job's settings
become_visitor() {
    local found_dir
    eval "$(base64 -d <<<"$1")"
    find_scratch "$attempt_dir" && use_scratch "$found_dir" || return
    source "${BASH_SOURCE[0]%/*}/inherited.sh" 2>/dev/null
    source "$private_dir/variables" 2>/dev/null || return
    procs_per_node=1
    become_single_process
}

# For a container that is no rank: a visit, or the server of --service.
# shellcheck disable=SC2034  # these are the job's settings
become_single_process() {
    launcher=plain node_count=1 start_with=terminal local_rank_options=()
    export SLURM_{NTASKS,NPROCS,NNODES,NTASKS_PER_NODE}=1 SLURM_{PROCID,LOCALID,NODEID}=0
    choose_rendezvous $$
}

set_single_environment() {
    set_environment
    withhold PYTHON_EXEC # it would report to the job as one of its ranks
    pass SLURM_JOB_NAME=interactive # in such a job, Lightning starts its processes itself
}

visit() {
    local mounts=() flags=() index
    if [[ ! $other_image ]]; then check_image_to_run; fi
    choose_mounts 2>/dev/null # the job's log has these messages
    for ((index = 0; index < ${#extra_binds[@]}; index += 2)); do
        bind_path "${extra_binds[@]:index:2}" ro
    done
    set_single_environment
    choose_flags
    raise_open_file_limit
    if [[ $other_image && -d $private_dir/image ]]; then flags+=(--unsquash); fi # as the job's is
    if ! on_slurm; then end_with_job &>/dev/null & fi
    if is_allocation; then report_use &>/dev/null & fi

    set -- "$runtime" --quiet exec "${flags[@]}" "${mounts[@]}" --pwd "$workdir" \
        "${other_image:-$(image_to_run)}" "${entrypoint[@]}" /bin/sh /tmp/.ctk/enter.sh visit "${words[@]}"
    trap : INT # Ctrl-C is for the command
    # srun --unbuffered gives its task a terminal to write to, and programs would format for that.
    if [[ $on_terminal == no && -t 1 ]]; then "$@" | cat; else "$@"; fi
}

# Slurm ends a job's visits with it. Without Slurm, this does.
end_with_job() {
    local children
    while kill -0 $$ && [[ -d $private_dir ]]; do sleep 1; done
    read -ra children <"/proc/$$/task/$$/children"
    kill -HUP "${children[@]}"
}

# Keeps the allocation from its release, but only while the visit is in use. A shell or an editor
# that was left open must not hold GPUs over night.
# shellcheck disable=SC2154  # add_up_use sets $ticks
report_use() {
    local last_ticks=0 typed_at last_typed_at='' is_first=yes
    while kill -0 $$; do
        add_up_use
        if [[ $on_terminal == yes ]]; then typed_at=$(stat -Lc %X "/proc/$$/fd/0"); fi
        if [[ $is_work == yes || $is_first || $typed_at != "$last_typed_at" ]] ||
            ((ticks - last_ticks > BUSY_TICKS)); then
            printf '%(%s)T\n' -1 >"$attempt_dir/visited"
        fi
        last_ticks=$ticks last_typed_at=$typed_at is_first=''
        sleep "$SECONDS_BETWEEN_LOOKS"
    done
}
