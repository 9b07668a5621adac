# shellcheck shell=bash
# Functions for the scripts that look after runs' folders. jobs/lib/README.md describes the files.
shopt -s nullglob
RUN_ID='[b-df-hjkmnp-tv-z][b-df-hjkmnp-tv-z2-9]{7}' # as jobs/folder.py makes them

# find_submission FOLDER: sets $latest to the number of the run's latest submission, or to 0.
find_submission() {
    local file
    latest=0
    for file in "$1"/tried.[1-9]*; do
        if ((${file##*.} > latest)); then latest=${file##*.}; fi
    done
}

# Whether a folder is a run that was submitted or started. Its parent may hold the user's own too.
is_run() {
    local signs=("$1"/tried.* "$1"/attempt[s] "$1"/tasks/*/attempt[s])
    [[ ${signs[0]} ]] && names_itself "$1"
}

# A copy of a run under another name is the user's.
names_itself() {
    local id=${1##*/}
    [[ $id =~ ^$RUN_ID$ ]] &&
        grep -qs -e "^# ctk run $id\." -e "^  \"id\": \"$id\"" "$1/job.sh" "$1"/records/*/run.json
}

# The file `submitting` names the process that made it. One that was left behind does not count.
is_being_submitted() {
    local host pid
    if [[ ! -e $1/submitting || ! $(find "$1/submitting" -mmin -15) ]]; then return 1; fi
    read -r host pid <"$1/submitting"
    [[ $host != "$HOSTNAME" ]] || kill -0 "$pid" 2>/dev/null
}

# Each task of an array has its own copy.
remove_secrets() { printf '%s\0' "$1/secrets" "$1"/tasks/*/secret[s] | xargs -0 rm -f; }

has_secrets() {
    local files=("$1"/secret[s] "$1"/tasks/*/secret[s])
    [[ ${files[0]} ]]
}

# Scratch is purged by age. This renews the times of what a run that waits or runs depends on: the
# uploads that it names in `needs`, and its own folder. The user's own datasets are left alone.
keep_from_purge() {
    local run=$1 root=${1%/runs/*} path uploads=()
    local is_old=(\( -mtime +1 -o -atime +1 \))
    while IFS= read -r path; do
        if [[ ${path#"$root"/} =~ ^images/[0-9a-f]{64}\.sif$ ]]; then
            # The stamp holds the image's time, so it is written again.
            if [[ $(find "$path" "${is_old[@]}") ]] && image_is_sound "$path" && touch "$path"; then
                stamp_of "$path" >"$path.verified"
            fi
        elif [[ ${path#"$root"/} =~ ^(tools/apptainer-[^/]+|code/[0-9a-f]{20}\.tar\.gz|datasets/[0-9a-f]{16}\.[0-9a-f]{16}) ]]; then
            path=$root/${BASH_REMATCH[1]}
            uploads+=("$path" "$path".manifes[t])
        elif [[ ${path#"$root"/} =~ ^runs/$RUN_ID(/|$) ]]; then
            find "$path" -type f -atime +1 -exec touch -ca {} + # another run's files keep their mtime
        fi
    done <"$run/needs"
    if [[ ${uploads[0]} ]]; then find "${uploads[@]}" "${is_old[@]}" -exec touch -ch {} +; fi
    if [[ -d $run/models && $(<"$run/models/cache") == "$root"/* ]]; then # only ctk's own cache
        (cd "$(<"$run/models/cache")" && find "$run"/models/refs/* -prune -printf '%f\0' |
            xargs -0 -I{} find {} "${is_old[@]}" -print0 | xargs -0r touch -ch)
    fi
    # Scripts choose a checkpoint by its mtime, so what the job wrote gets only a new atime.
    find "$run" \( -name outputs -o -name workspace -o -name shared -o -name log.txt \) -prune -o \
        "${is_old[@]}" -exec touch -ch {} +
    find "$run" -type f -atime +1 -exec touch -ca {} +
    touch "$run/needs"
} 2>/dev/null
