# shellcheck shell=bash
# Makes a run's folder from the tar file on stdin and queues its job, unless an earlier call whose
# answer was lost has done so. Python sends two files of functions ahead of this one:
# clusters/scripts/_shared.sh, and the scheduler's, from clusters/schedulers/scripts.
mode=$1        # `queue`; `upload`, which queues nothing; `check`, which also keeps nothing
run=$2         # the run's folder
submission=$3  # 1, and one more for each `ctk resume`
wait_for=$4    # the id of a job that has to complete first, if any
earlier_ids=$5 # the jobs of earlier submissions
shift 5
preconditions=("$@") # two words each: the kind, and a path or a name
code_dir=${run%/runs/*}/code
trap '' HUP PIPE # once begun, this finishes even if the connection breaks

# Prints `unmet NUMBER PATH` or `unset NUMBER MESSAGE` for each precondition that does not hold.
check_preconditions() {
    local number path all_met=yes
    for ((number = 0; number < ${#preconditions[@]} / 2; number++)); do
        set -- "${preconditions[@]:2*number:2}"
        if ! expand_path path "$2" 2>/dev/null; then
            echo "unset $number $(expand_path path "$2" 2>&1)"
            return 1
        fi
        if [[ $1 != program && $mode != check ]]; then echo "$path" >>"$run/needs"; fi # for gc
        if ! is_met "$1" "$path"; then
            echo "unmet $number $path"
            all_met=no
        fi
    done
    [[ $all_met == yes ]]
}

is_met() {
    case $1 in
        image) image_is_sound "$2" ;;
        code) [[ -s $2 ]] ;;
        path) [[ -r $2 ]] ;;
        program) command -v "$2" >/dev/null ;;
    esac
}

wait_for_earlier_call() {
    for _ in {1..60}; do
        if [[ ! -e $run/submitting || ! $(find "$run/submitting" -mmin -1) ]]; then break; fi
        sleep 1
    done
}

# Prints the id of the job that an earlier call queued. Once the scheduler has forgotten a job,
# the job's own notes still name it.
find_earlier_job() {
    if grep . "$run/job_id.$submission" 2>/dev/null; then return 0; fi
    {
        job_ids_in "$run" || exit
        find "$run" -maxdepth 5 -path '*/attempts/*/job' -exec sed -n 's/^job_id //p' {} +
        true # a folder that cannot be read is no failure
    } | first_new_id "$earlier_ids"
}

move_files_into_place() {
    local entry
    find "$incoming" -maxdepth 1 -name '*.tar.gz' -exec mv -ft "$code_dir" {} + || return
    for entry in "$incoming"/*; do
        if [[ -d $run/${entry##*/} ]]; then
            cp -Rf "$entry" "$run" || return # a resumed run's tasks keep their outputs
        else
            mv -f "$entry" "$run" || return
        fi
    done
    rm -f "$run/cancelled"
}

# On a login node the secrets are in this environment, of which Slurm keeps a copy.
unset_secrets() {
    local assignment
    if [[ ! -e $run/secrets ]]; then return 0; fi
    while IFS= read -rd '' assignment; do unset "${assignment%%=*}"; done <"$run/secrets"
}

# Nothing was queued, and the reply says why. A run that never ran leaves no folder.
give_up() {
    if ((submission == 1)) && [[ ! -e $run/attempts ]]; then rm -rf "$run"; fi
    exit 0
}

if ((submission > 1)) && [[ ! -e $run/job.sh ]]; then
    echo gone
    exit 0
fi

wait_for_earlier_call
mkdir -p "$code_dir" "$run" && incoming=$(mktemp -d "$run/incoming.XXXXXX") || exit
trap 'rm -rf "$incoming" "$run/submitting"; rmdir "$run" 2>/dev/null' EXIT
touch "$run/submitting"
tar -xmf - --no-same-owner -C "$incoming" || exit

if [[ $mode == check ]]; then
    if check_preconditions; then cd "$run" && test_job "$incoming/job.sh"; fi
    exit 0
fi

job=
if [[ -e $run/tried.$submission ]]; then job=$(find_earlier_job) || exit; fi
if [[ ! $job ]]; then
    move_files_into_place || exit
    check_preconditions || give_up
    if [[ $mode == upload ]]; then exit 0; fi
    touch "$run/tried.$submission" || exit
    unset_secrets
    queue_job "$run" "$earlier_ids" "$wait_for" || give_up # sets $job
fi
if [[ $job ]]; then
    echo "$job" >"$run/job_id.$submission"
    echo "job_id $job"
fi
