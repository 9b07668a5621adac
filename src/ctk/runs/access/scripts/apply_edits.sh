# shellcheck shell=bash
# Changes the workspace of the running session in the folder $2. With `wait` as $1, it only waits
# until there is one. With `apply`, stdin is a tar file: the new files in files/, and then `plan`.
#
# Each item of the plan is NAME, NEW and KNOWN, each ended by NUL. NEW is the version to put there,
# or empty to remove the file. KNOWN has the versions that came from the laptop, and only those may
# be replaced. A version is `f`, `x` (executable) or `l` (link), and a SHA-256.
#
# The reply is `absent`, or each name that was left as it is, ended by NUL, and then `done`.
mode=$1 run=$2
FILES_IN_A_BATCH=100 # few, so that a file is replaced right after it was compared
LOOKS_IN_A_WAIT=1200 # ten minutes
shopt -s nullglob

# The globs defeat NFS's memory of names that did not exist.
has_workspace() {
    local needed=("$run"/code.sha25[6] "$run"/workspac[e]) unfinished=("$run"/unpackin[g])
    local attempts=("$run"/attempts/[1-9]*) last=0 folder
    if ((${#needed[@]} < 2 || ${#unfinished[@]} > 0)); then return 1; fi
    for folder in "${attempts[@]}"; do
        if ((${folder##*/} > last)); then last=${folder##*/}; fi
    done
    ! grep -qs '^ended ' "$run/attempts/$last/job"
}

# Each line lets the laptop stop waiting, and ends this script if it has.
wait_for_workspace() {
    local looks
    for ((looks = 0; looks < LOOKS_IN_A_WAIT; looks++)); do
        if has_workspace; then return 0; fi
        echo waiting && sleep 0.5 || return
    done
}

# Python takes a source file for unchanged if it has the same size and the same time in whole seconds.
wait_for_a_new_second() {
    for _ in {1..10}; do
        if [[ ! -e $run/code.edits || $(stat -c %Y "$run/code.edits" "$incoming" | uniq -d) == "" ]]; then return; fi
        sleep 0.1 && touch "$incoming"
    done
}

# Whether the folder is one, or can be made. A link on its way could lead out of the workspace.
is_plain_folder() {
    local path=$1
    while [[ $path != . ]]; do
        if [[ -L $path || (-e $path && ! -d $path) ]]; then return 1; fi
        path=${path%/*}
    done
}

# Sets `present`, by path, to the SHA-256 of each file or link that exists.
read_present() {
    local path sum files=() number=0
    present=()
    for path; do
        if [[ -L $path ]]; then
            present[$path]=$(readlink -n "$path" | sha256sum)
        elif [[ -f $path && -r $path ]]; then
            files+=("$path")
        elif [[ -d $path ]]; then
            find "$path" -type d -empty -delete # its files may just have been removed
        fi
    done
    if ((${#files[@]} == 0)); then return 0; fi
    while read -r sum _; do
        path=${files[number]} number=$((number + 1))
        present[$path]=${sum#\\} # the line of a name that needs escapes starts with a backslash
    done < <(sha256sum "${files[@]}")
    ((number == ${#files[@]})) || fail "A file of the workspace went away while it was being read."
}

came_from_laptop() {
    if [[ ! -e $1 && ! -L $1 ]]; then return 0; fi
    [[ ${present[$1]} && ${known[$1]} == *"${present[$1]:0:64}"* ]]
}

# A node that has cached the old file's time from NFS would still trust these.
remove_bytecode() {
    local path compiled=()
    for path; do
        path=${path##*/}
        if [[ $path == *.py ]]; then compiled+=("$folder/__pycache__/${path%.py}".*.pyc); fi
    done
    if ((${#compiled[@]})); then rm -f "${compiled[@]}"; fi
}

# The job removes what code.sha256 lists when it ends. Until then, `ctk fetch` leaves out what
# code.edits lists. Both only grow, and `nocreat` keeps an ended job from looking alive again.
note_as_code() {
    local path
    for path; do
        if [[ ${new[$path]} != l* && $path != *[[:cntrl:]\\]* ]]; then echo "${new[$path]:1}  $path"; fi
    done | dd of="$run/code.sha256" oflag=append conv=notrunc,nocreat status=none || return
    (cd "$incoming/files" && stat --printf 'sent workspace/%n\0%s %.9Y\0' -- "${@#./}") >>"$run/code.edits"
}

put_in_place() {
    local path sources=()
    for path; do
        sources+=("$incoming/files/$path")
        # A `chmod +x` that was typed in the session stays.
        if [[ ${new[$path]} == f* && ${known[$path]} != *x* && -x $path && ! -L $path ]]; then
            chmod +x "$incoming/files/$path"
        fi
    done
    note_as_code "$@" && mkdir -p "$folder" && mv -ft "$folder" "${sources[@]}" && placed+=("$@")
}

# The paths are in one $folder, and are either all to be removed or all to be put there.
apply_batch() {
    local path free=()
    if ! is_plain_folder "$folder"; then
        if [[ ${new[$1]} ]]; then printf '%s\0' "${@#./}"; fi
        return 0
    fi
    read_present "$@"
    for path; do
        if came_from_laptop "$path"; then free+=("$path"); else printf '%s\0' "${path#./}"; fi
    done
    if ((${#free[@]} == 0)); then return 0; fi
    if [[ ${new[$1]} ]]; then
        put_in_place "${free[@]}" || return
    else
        rm -f "${free[@]}" || return
        emptied+=("$folder")
    fi
    remove_bytecode "${free[@]}"
    if [[ ! ${new[$1]} && -d $folder/__pycache__ ]]; then rmdir "$folder/__pycache__" 2>/dev/null; fi
    return 0
}

apply_plan() {
    local name version versions batch=() folder='' kind=''
    while IFS= read -rd '' name && IFS= read -rd '' version && IFS= read -rd '' versions; do
        name=./$name
        if [[ ${name%/*} != "$folder" || ${version:+put} != "$kind" ]] || ((${#batch[@]} == FILES_IN_A_BATCH)); then
            if ((${#batch[@]})); then apply_batch "${batch[@]}" || return; fi
            batch=() folder=${name%/*} kind=${version:+put}
        fi
        batch+=("$name")
        new[$name]=$version known[$name]=$versions
    done
    apply_batch "${batch[@]}"
}

if [[ $mode == wait ]]; then
    wait_for_workspace
    exit 0
fi
if ! has_workspace; then
    printf absent
    exit 0
fi

trap '' HUP PIPE # once the files are here, this finishes even if the connection breaks
incoming=$(mktemp -d "$run/incoming.XXXXXX") || exit
trap 'rm -rf "$incoming"' EXIT
# shellcheck disable=SC2154  # host.py sets it
umask "$users_umask"
wait_for_a_new_second
tar -xzmf - --no-same-owner -C "$incoming" && cd "$run/workspace" || exit

declare -A new known present
placed=() emptied=()
apply_plan <"$incoming/plan" || exit
# Only now, so that a shell keeps its working directory if all files in it were renamed.
printf '%s\0' "${emptied[@]}" | xargs -0 rmdir --parents 2>/dev/null
if ! has_workspace; then # the job has ended meanwhile, and may have cleaned up before these came
    printf '%s\0' "${placed[@]}" | xargs -0 rm -f "$run/code.edits"
fi
printf 'done'
