# shellcheck shell=bash
# Begins and ends one attempt: one start of the job, or of one task of an array.
source "${BASH_SOURCE[0]%/*}/common.sh"
source "${BASH_SOURCE[0]%/*}/cancelled.sh"
source "${BASH_SOURCE[0]%/*}/inside.sh"
source "${BASH_SOURCE[0]%/*}/pinned.sh"
source "${BASH_SOURCE[0]%/*}/sources.sh"
source "${BASH_SOURCE[0]%/*}/login.sh"
source "${BASH_SOURCE[0]%/*}/models.sh"
source "${BASH_SOURCE[0]%/*}/service.sh"

set_up_shell() {
    set +o errexit +o nounset -o pipefail # the site's set-up may have changed them
    shopt -s nullglob
    unset BASH_ENV # or Lmod would set itself up again in each bash that the job starts
    node_name='' terminated=''
}

begin_attempt() {
    set_up_shell
    run_dir=$root/runs/$run_id
    task_dir=$run_dir
    if [[ $is_array == yes ]]; then task_dir=$run_dir/tasks/$SLURM_ARRAY_TASK_ID; fi
    cd "$task_dir" || exit
    exit_if_already_ended

    export CTK_RUN_ID=$run_id CTK_ATTEMPT
    number_attempt
    attempt_dir=$task_dir/attempts/$CTK_ATTEMPT
    mkdir -p "$attempt_dir" outputs || exit
    note_start
    load_own_command || exit
    save_settings >"$attempt_dir/settings.sh" || exit

    trap 'terminated=yes' TERM INT HUP
    if [[ $start_with == terminal ]]; then trap : INT; fi # Ctrl-C is for the program on the terminal
    notice_preemption
}

# The folders are not counted, because a purge may have taken the oldest.
number_attempt() {
    local folder last=0
    for folder in attempts/[1-9]*; do
        if ((${folder#*/} > last)); then last=${folder#*/}; fi
    done
    CTK_ATTEMPT=$((last + 1))
}

note_start() {
    nodes=("${SLURMD_NODENAME:-$HOSTNAME}")
    if is_inside; then
        adopt_place
    elif ((node_count > 1)); then
        mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
    fi
    if on_slurm; then note job_id "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}"; else note pid $$; fi
    if on_login; then note_start_on_login; fi
    note nodes "${nodes[*]}"
    note_time started
    say "=== attempt $CTK_ATTEMPT of run $run_id, on ${nodes[*]} ==="
}

# Reads the parts of the command that job.sh leaves to files: the image's and the task's.
# shellcheck disable=SC1091,SC2034  # save_settings reads them by name
load_own_command() {
    entrypoint=()
    if [[ -e $run_dir/entrypoint.sh ]]; then source "$run_dir/entrypoint.sh" || return; fi
    if [[ $is_array == yes ]]; then source "$task_dir/command.sh"; fi
}

# Prints the settings as bash, for node.sh. Of an array, they have only this task's command.
save_settings() {
    local name items
    for name in launcher image image_digest workdir run_id is_array scheduler start_with root run_dir task_dir \
        node_count gpus_per_node procs_per_node rank_logs tasks_per_node cpus_per_task \
        task_per_process one_gpu_per_task traits service_port \
        limit_seconds warn_seconds stop_signal max_requeues \
        node_scratch scratch_is_ram require_driver unpack_image own_runtime; do
        printf '%s=' "$name" && quote_words "${!name}"
    done
    for name in command entrypoint code_layers environment secrets bound staged binds site_folders \
        writable keep runtime_flags local_rank_options service nodes; do
        items="${name}[@]"
        printf '%s=(' "$name" && quote_words "${!items}" && echo ')'
    done
}

# The image, ctk's own Apptainer or an uploaded dataset may have been purged while the job waited.
check_inputs() {
    if [[ $image_digest ]]; then
        require_pinned_image || return
    elif [[ ! -s $image ]] || { [[ -s $image.verified ]] && ! has_verified_size "$image"; }; then
        say "the image was purged or damaged on the cluster: $image"
        return 1
    fi
    if [[ $own_runtime ]] && ! has_listed_sizes "$own_runtime"; then
        say "ctk's Apptainer was purged or damaged on the cluster: $own_runtime"
        return 1
    fi
    check_models || return
    check_uploads
}

has_listed_sizes() (
    cd "$1" && [[ -s .sizes && $(cut -d' ' -f2- .sizes | xargs -d '\n' stat -c '%s %n') == "$(<.sizes)" ]]
) 2>/dev/null

has_verified_size() { [[ $(<"$1.verified") == "$(stat -Lc %s "$1") "* ]]; }

# end_attempt STATUS: cleans up, and exits with the job's exit code.
end_attempt() {
    local rank
    exit_code=$1
    stop_service "$exit_code"
    # After a TERM no step can start. The nodes got the TERM too, and have finished by themselves.
    if [[ ! $terminated || $start_with != srun ]]; then on_each_node finish; fi

    # torchrun and srun hide a rank's own exit code, so the first rank to fail writes it down.
    # A rank that stops after its checkpoint does too, with 75.
    if [[ -s $attempt_dir/failure ]]; then
        read -r exit_code rank <"$attempt_dir/failure"
    fi
    # MPI's abort kills a rank before that. Its traceback still says which one it was.
    if ((exit_code != 0)) && [[ ! $rank && $launcher == mpi ]]; then rank=$(rank_with_oldest_traceback); fi
    if [[ $rank ]]; then note rank "$rank"; fi
    report_ranks "$rank"
    if [[ $terminated ]]; then
        note terminated yes
        if ((exit_code == 0)); then exit_code=$EXIT_TERMINATED; fi
    fi
    if has_stop_policy; then requeue_if_stopped; fi

    if ! may_start_again; then rm -f "$task_dir/secrets"; fi
    note_end "$exit_code"
    remove_unchanged_code # last, since Slurm soon kills a job that it has terminated
    remove_views
    if is_inside; then end_inside "$exit_code"; fi
    exit "$exit_code"
}

# Slurm itself requeues a job that it has preempted, if the job allows that.
may_start_again() { [[ $terminated ]] && ! was_cancelled && ((max_requeues > 0)); }

note_end() {
    note exit_code "$1"
    note_time ended
}

note_time() { printf '%s %(%s)T\n' "$1" -1 >>"$attempt_dir/job"; }
