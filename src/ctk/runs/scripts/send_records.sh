# shellcheck shell=bash
# Writes a tar file with the records that the laptop lacks.
# Arguments: ctk's folder, or nothing; the ids of the runs in it that the laptop knows; and then, for
# each run to check, its folder and the submission that the laptop knows.
root=$1 known_ids=$2
shift 2

# The job script and the tasks' folders are for a run whose record is missing or damaged.
# shellcheck disable=SC2154  # set by find_submission
list_record() {
    find_submission "$1"
    printf '%s\0' "$1" "$1"/{records/"$latest"/*.json,tried.*,job_id.*,job.s[h],tasks/*}
}

list_files() {
    local id run
    local -A is_known=()
    for id in $known_ids; do is_known[$id]=yes; done
    for run in ${root:+"$root"/runs/*}; do
        if [[ ! ${is_known[${run##*/}]} ]] && is_run "$run"; then list_record "$run"; fi
    done
    while (($#)); do
        find_submission "$1"
        if [[ -d $1 ]] && ((latest > $2)); then list_record "$1"; fi
        shift 2
    done
}

list_files "$@" | tar -cPf - --null --no-recursion --ignore-failed-read -T - || (($? == 1))
