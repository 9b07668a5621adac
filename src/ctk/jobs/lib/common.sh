# shellcheck shell=bash
# What job.sh and node.sh share: the names of the settings, and a few small helpers.
# No file here uses `set -u`, because bash before 4.4 takes an empty list for an unset variable.
# shellcheck disable=SC2034  # the other files use these

if [[ $ctk_common_is_read ]]; then return; fi # every other file asks for it
ctk_common_is_read=yes

# job.sh gives each setting its value. README.md says what they mean.
# save_settings, in attempt.sh, hands them on to node.sh.
declare -a command code_layers environment secrets bound staged binds site_folders keep runtime_flags \
    writable local_rank_options service
declare launcher image image_digest workdir run_id is_array scheduler start_with root \
    node_count gpus_per_node procs_per_node rank_logs tasks_per_node cpus_per_task task_per_process \
    one_gpu_per_task traits service_port \
    limit_seconds warn_seconds stop_signal max_requeues \
    node_scratch scratch_is_ram require_driver unpack_image own_runtime

# Set by begin_attempt.
declare run_dir task_dir attempt_dir terminated
declare -a entrypoint nodes

# Set by end_attempt: the code that the job will exit with.
declare exit_code

# Set by node.sh. The container sees $scratch as /tmp; ctk's own files there are in $private_dir.
# $kept_dir is set only in a held allocation and in a pack: see kept.sh.
declare node_name runtime scratch private_dir own_dir kept_dir outputs_link shared_place

# The variables in which sites name the user's folders.
FOLDER_VARIABLES=(SCRATCH PROJECT WORK)

EXIT_STOPPED=75     # the user's script has saved a checkpoint, and asks to be run again
EXIT_TERMINATED=143 # as after a TERM

say() { echo "ctk: ${node_name:+$node_name: }$*" >&2; }

die() {
    say "$@"
    exit 1
}

on_slurm() { [[ $scheduler == slurm ]]; }
on_login() { [[ $scheduler == login ]]; }
on_cluster() { on_slurm || on_login; }

# Whether this job is that of `ctk alloc`, and whether it runs inside such a one.
is_allocation() { has_trait allocation; }
is_inside() { has_trait inside && [[ $CTK_PLACE ]]; }

# has_trait NAME: whether ctk has seen this in the user's code. README.md lists the names.
has_trait() { [[ " $traits " == *" $1 "* ]]; }

# Whether the user gave --requeue, --warn or --signal.
has_stop_policy() { [[ $warn_seconds ]]; }

# At some sites $PROJECT is only a name.
is_folder_variable() { [[ ${!1} == /* && -d ${!1} ]]; }

# nap_unless_ended SECONDS PID: wakes early if that process ends or a signal comes.
nap_unless_ended() {
    timeout "$1" tail --pid="$2" --sleep-interval=0.01 -f /dev/null </dev/null &>/dev/null &
    wait $!
}

# note KEY VALUE: adds to what `ctk status` reads once Slurm has forgotten the job.
note() { echo "$*" >>"$attempt_dir/job"; }

# note_failure STATUS: only the first failure of an attempt is kept.
note_failure() { (set -o noclobber && echo "$1" >"$attempt_dir/failure") 2>/dev/null; }

# Prints the words on one line, as they would be typed in bash.
quote_words() {
    local word quoted=()
    for word; do
        if [[ $word =~ ^[[:alnum:]_@%+=:,./-]+$ ]]; then
            quoted+=("$word")
        elif [[ $word == *[\'[:cntrl:]]* ]]; then
            printf -v word %q "$word"
            quoted+=("$word")
        else
            quoted+=("'$word'")
        fi
    done
    local IFS=' '
    printf '%s\n' "${quoted[*]}"
}

# Writes down a command for `ctk show`. Each node has its own file, since NFS can mix up appends.
record_command() {
    if ((${SLURM_LOCALID:-0} == 0)) || [[ ! $node_name ]]; then
        quote_words "$@" >>"$attempt_dir/commands${node_name:+.$node_name}"
    fi
}

# route_to ADDRESS FIELD: prints this node's `src` address or its `dev` on the way to ADDRESS.
route_to() {
    PATH=$PATH:/usr/sbin:/sbin ip -o route get "$1" 2>/dev/null | sed -n "s/.* $2 \([^ ]*\).*/\1/p"
}
