#!/bin/bash
# node.sh ACTION ATTEMPT_DIR
#
# Runs on each node three times: to `prepare` it, to `run` the container, and to `finish`.
# In place of `run`, an allocation has `guard`. A `visit` comes from outside the job.
# With --service, the first node also has to `serve`.
set -o pipefail
shopt -s nullglob
source "${BASH_SOURCE[0]%/*}/scratch.sh"
source "${BASH_SOURCE[0]%/*}/gpus.sh"
source "${BASH_SOURCE[0]%/*}/image.sh"
source "${BASH_SOURCE[0]%/*}/stage.sh"
source "${BASH_SOURCE[0]%/*}/mounts.sh"
source "${BASH_SOURCE[0]%/*}/environment.sh"
source "${BASH_SOURCE[0]%/*}/launchers.sh"
source "${BASH_SOURCE[0]%/*}/programs.sh"
source "${BASH_SOURCE[0]%/*}/watch.sh"
source "${BASH_SOURCE[0]%/*}/usage.sh"
source "${BASH_SOURCE[0]%/*}/keep.sh"
source "${BASH_SOURCE[0]%/*}/kept.sh"
source "${BASH_SOURCE[0]%/*}/inside.sh"
source "${BASH_SOURCE[0]%/*}/rendezvous.sh"
source "${BASH_SOURCE[0]%/*}/visitor.sh"
source "${BASH_SOURCE[0]%/*}/server.sh"

prepare() {
    trap 'finish; exit $EXIT_TERMINATED' TERM
    if [[ $own_runtime ]]; then check_user_namespaces; fi
    make_scratch
    note_owner
    place_programs || die "cannot write to $scratch"
    if [[ $launcher == mpi ]]; then prepare_mpi || die "cannot write to $attempt_dir"; fi
    if ((gpus_per_node > 0)); then check_driver; fi
    place_image
    look_for_shared_in_image
    stage_datasets
    make_mount_points || exit
    welcome_visitors
}

run() {
    local mounts=() inner_command=() flags=()
    note_owner
    check_image_to_run
    choose_mounts
    set_environment
    choose_inner_command
    choose_flags
    raise_open_file_limit
    set -- "$runtime" --quiet exec "${flags[@]}" "${mounts[@]}" --pwd "$workdir" \
        "$(image_to_run)" "${entrypoint[@]}" "${inner_command[@]}"
    record_command "$@"
    if [[ $start_with == terminal ]]; then run_on_terminal "$@"; else watch_container "$@"; fi
}

# Sets $flags.
choose_flags() {
    flags=("${runtime_flags[@]}")
    flags+=(--cleanenv) # the login node's PYTHONPATH, CC and the like would break the image's tools
    flags+=(--no-eval)  # or Apptainer would run a $(...) in a variable's value
    if ((gpus_per_node > 0)); then flags+=(--nv); fi # binds the node's NVIDIA driver
}

# util-linux's `script` gives the command a terminal whose output can also be logged.
run_on_terminal() {
    trap : INT
    if has_trait interactive; then stop_when_cancelled &>/dev/null & fi
    if has_trait interactive && [[ -t 0 ]] && command -v script >/dev/null; then
        SHELL=$BASH script -qefc "exec $(quote_words "$@")" /dev/null | tee -ia "$task_dir/log.txt"
    else
        "$@"
    fi
}

# The script is in the foreground, so nothing can pass a TERM on to it.
stop_when_cancelled() {
    local marker=()
    while kill -0 $$ && [[ ! ${marker[0]} ]]; do
        sleep 1
        marker=("$run_dir"/cancelle[d]) # as a pattern, because of NFS
    done
    if [[ ${marker[0]} ]]; then note terminated yes && signal_ranks TERM; fi
}

# Cleans an allocation's node when Slurm ends the job.
guard() {
    local got_term='' state
    trap 'got_term=yes' TERM
    while [[ -d $private_dir ]]; do
        sleep 1 & # in the background, so that a signal ends the wait
        wait $!
        if [[ ! $got_term ]]; then continue; fi
        # A TERM also starts a preemption's grace time, in which the runs still need their data.
        state=$(timeout 5 squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T) || continue
        got_term=''
        if [[ $state != RUNNING ]]; then finish; fi
    done
}

# The usual 1024 is too few for DataLoader workers, or for a dataset of many shards.
raise_open_file_limit() {
    local limit most=$((1 << 20)) # some programs close every possible file as they start
    limit=$(ulimit -Hn)
    if [[ $limit == unlimited ]] || ((limit > most)); then limit=$most; fi
    if (($(ulimit -Sn) < limit)); then ulimit -Sn "$limit"; fi
}

finish() {
    trap '' TERM
    if [[ ! -d $private_dir ]]; then return 0; fi # not prepared, or already finished
    stop_service_of_node
    if is_allocation; then clear_runs_away; fi
    link_writable_copies
    if ! keep_files; then
        note_failure 1
        if is_inside; then rm -f "$private_dir/kept"; fi # or the allocation would clear them away
        die "cannot keep all of the files; they are left in $scratch"
    fi
    remove_scratch
}

attempt_dir=$2
# shellcheck source=/dev/null
source "$attempt_dir/settings.sh" || exit
node_name=${SLURMD_NODENAME:-$HOSTNAME}
if [[ $1 == visit ]]; then
    become_visitor "$3" || die "the job has ended on this node"
else
    : >>"$attempt_dir/began.$1"
    if is_inside; then narrow_to_place; fi
    choose_scratch
fi
outputs_link=.ctk-$run_id-${SLURM_ARRAY_TASK_ID:-0} # in /tmp. No other task has the same name
runtime=$(command -v apptainer || command -v singularity) ||
    die "neither apptainer nor singularity is on PATH"
case $1 in
    prepare) prepare ;;
    run) run ;;
    serve) serve "$3" ;;
    guard) guard ;;
    visit) visit ;;
    finish) finish ;;
esac
