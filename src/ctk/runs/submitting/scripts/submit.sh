# shellcheck shell=bash
# Makes a run's folder from the tar file on stdin and queues its job, unless an earlier call whose
# answer was lost has done so. Python sends three files of functions ahead of this one:
# clusters/scripts/_shared.sh, _run_folder.sh, and the scheduler's, from clusters/schedulers/scripts.
mode=$1        # `queue`; `upload`, which queues nothing; `check`, which also keeps nothing
run=$2         # the run's folder
submission=$3  # 1, and one more for each `ctk resume`
token=$4       # tells this call's record from that of an earlier call
wait_for=$5    # the ids of the jobs that have to complete first, with colons between them
earlier_ids=$6 # the jobs of earlier submissions
shift 6
preconditions=("$@") # two words each: the kind, and a path or a name
root=${run%/runs/*}
trap '' HUP PIPE # once begun, this finishes even if the connection breaks

# Prints `unmet NUMBER PATH` or `unset NUMBER MESSAGE` for each precondition that does not hold.
check_preconditions() {
    local number path all_met=yes
    local -A size_of=()
    measure_code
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

# Fills $size_of with one stat, since each edit adds a layer.
measure_code() {
    local word size path paths=()
    for word in "${preconditions[@]}"; do
        if [[ $word == "$root"/code/* ]]; then paths+=("$word"); fi
    done
    while read -r size path; do size_of[$path]=$size; done < <(stat -c '%s %n' "${paths[@]}" 2>/dev/null)
}

is_met() {
    case $1 in
        image) image_is_sound "$2" ;;
        tool) tool_is_sound "$2" ;;
        code) gzip -t "$2" 2>/dev/null ;;
        code=*) [[ ${size_of[$2]} == "${1#*=}" ]] ;; # the size, where ctk knows it
        upload | path) [[ -r $2 ]] ;;
        place) is_harmless_mount_point "$2" ;;
        outputs) may_have_files "$2" ;;
        origin) [[ -d $2 ]] || has_copied_origin ;;
        spared) true ;; # the job can do without, but gc is to leave it
        program) command -v "$2" >/dev/null ;;
    esac
}

# Apptainer makes a missing mount point, and in a bound folder such as $HOME it stays for good.
# No job could remove it, since that would unmount the dataset in others that still run.
is_harmless_mount_point() {
    local folder=$1
    until [[ -e $folder || ! $folder ]]; do folder=${folder%/*}; done
    [[ $folder == "$1" || ! -w $folder ]]
}

# A link among a run's outputs may make sense only in a container, so the job has to follow it.
may_have_files() {
    local path=$1
    until [[ -e $path || -L $path || ! $path ]]; do path=${path%/*}; done
    [[ -L $path ]] || [[ $(find "$1" ! -type d -print -quit 2>/dev/null) ]]
}

# A resumed job needs the run of --from only if one of its tasks has yet to make its copy.
has_copied_origin() {
    local task tasks=("$run"/tasks/*)
    for task in "${tasks[@]:-$run}"; do
        if [[ ! -e $task/origin.copied && ! $(find "$task/outputs" ! -type d -print -quit) ]]; then return 1; fi
    done
} 2>/dev/null

# An upload claims its dataset until `needs` names it, so that gc spares it in between.
release_claims() {
    local path
    while IFS= read -r path; do
        if [[ ${path#"$root"/} =~ ^datasets/[0-9a-f]{16}\.[0-9a-f]{16} ]]; then
            rm -f "$root/${BASH_REMATCH[0]}.claimed"
        fi
    done <"$run/needs"
} 2>/dev/null

# Only one call at a time, from any laptop, may work on a run.
lock_run() {
    local owner="$HOSTNAME $BASHPID"
    for _ in {1..300}; do
        if is_being_submitted "$run"; then
            sleep 0.2
        else
            if [[ -e $run/submitting ]]; then rm -f "$run/submitting"; fi # its owner has died
            if (set -o noclobber && echo "$owner" >"$run/submitting"); then return 0; fi
            if [[ ! -s $run/submitting ]]; then rm -f "$run/submitting" && return 1; fi
        fi
    done
    echo "An earlier submission of this run is still waiting for sbatch." >&2
    slurm_is_down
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

# What a refusal has to put back is kept in $incoming/.before.
move_files_into_place() {
    local entry layers=("$incoming"/*.tar.gz) others=()
    if [[ ${layers[0]} ]]; then mv -ft "$root/code" "${layers[@]}" || return; fi
    if ((submission > 1)); then
        mkdir "$incoming/.before" || return
        for entry in "$run"/{job.s[h],cancelle[d]}; do cp -p "$entry" "$incoming/.before" || return; done
    fi
    for entry in "$incoming"/*; do
        if [[ -d $run/${entry##*/} ]]; then
            cp -Rf "$entry" "$run" || return # a resumed run's tasks keep their outputs
        else
            others+=("$entry")
        fi
    done
    if [[ ${others[0]} ]]; then mv -ft "$run" "${others[@]}" || return; fi
    if ((submission > 1)) || [[ -e $run/cancelled ]]; then rm -f "$run/cancelled"; fi
    if ((submission > 1)); then printf '%s\0' "$run"/tasks/*/cancelle[d] | xargs -0 rm -f; fi
}

# On a login node the secrets are in this environment, of which Slurm keeps a copy.
unset_secrets() {
    local assignment files=("$run"/secret[s] "$run"/tasks/*/secret[s])
    if [[ ! ${files[0]} ]]; then return 0; fi
    while IFS= read -rd '' assignment; do unset "${assignment%%=*}"; done <"${files[0]}"
}

# Nothing was queued, so the folder is left as it was. A run that never ran leaves none.
undo() {
    if ((submission == 1)) && [[ ! -e $run/attempts ]]; then
        rm -rf "$run"
    else
        remove_secrets "$run"
        rm -rf "$run/tried.$submission" "$run/records/$submission"
        find "$incoming/.before" -type f -exec mv -ft "$run" {} + 2>/dev/null
    fi
}

# The reply says why.
give_up() { undo; exit 0; }

# A purge takes the oldest files first, so a checkpoint can outlast job.sh. It leaves the folders.
if ((submission > 1)) && [[ ! $(find "$run" -type f -print -quit 2>/dev/null) ]]; then
    echo gone
    exit 0
fi
mkdir -p "$root/code" "$run" || exit
incoming=$(mktemp -d "$run/incoming.XXXXXX") || exit
is_locked=
trap 'rm -rf "$incoming" ${is_locked:+"$run/submitting"}; rmdir "$run" 2>/dev/null' EXIT
tar -xmf - --no-same-owner -C "$incoming" || exit

if [[ $mode == check ]]; then
    if check_preconditions; then cd "$run" && test_job "$incoming/job.sh"; fi
    exit 0
fi

lock_run && is_locked=yes || exit
job=
if [[ -e $run/tried.$submission ]]; then job=$(find_earlier_job) || exit; fi
if [[ $job ]]; then
    echo earlier
else
    move_files_into_place || { undo; exit 1; }
    check_preconditions || { release_claims; give_up; }
    release_claims
    echo "$token" >"$run/tried.$submission" || { undo; exit 1; }
    if [[ $mode == queue ]]; then
        unset_secrets
        queue_job "$run" "$earlier_ids" "$wait_for" || give_up # sets $job
    fi
    keep_from_purge "$run" # last, so that the job can start meanwhile
fi
if [[ $job ]]; then
    echo "$job" >"$run/job_id.$submission"
    echo "job_id $job"
fi
