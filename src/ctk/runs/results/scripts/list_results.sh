# shellcheck shell=bash
# Lists what the run in the folder $1 wrote. Its code has the time $2, unless code.time says another.
# Each item is `KIND NAME`, NUL, details, NUL. listing.py reads them.
PATHS_FOR_EACH_FIND=1000

if [[ ! -e $1 ]]; then
    printf 'gone .\0\0'
    exit 0
fi
cd "$1" || exit
shopt -s nullglob

unreadable() { printf 'unreadable %s\0%s\0' "$1" "$2"; }

can_enter() {
    if [[ -r $1 && -x $1 ]]; then return 0; fi
    unreadable "${1%/}" "Permission denied"
    return 1
}

# list CODE_TIME PATH...: lists what is under the paths, except files of that time, if there is one.
list() {
    local written=(-true) errors line
    if [[ $1 ]]; then written=(\( -newermt "@$1" -o ! -newermt "@$(($1 - 1)).999999999" \)); fi
    shift
    if errors=$(find "$@" -ignore_readdir_race -name __pycache__ -prune \
        -o -type d ! \( -readable -executable \) \
        -printf 'unreadable %p\0Permission denied\0' -prune \
        -o ! \( "${written[@]}" \) \
        -o -type d -empty -printf 'empty %p\0\0' \
        -o -type f ! -readable -printf 'unreadable %p\0Permission denied\0' \
        -o -type f -printf 'file %p\0%s %T@ %C@ %m\0' \
        -o -type l -printf 'link %p\0%s %T@ %Y %l\0' 2>&1 >&3); then
        return
    fi
    printf '%s\n' "$errors" | while read -r line; do
        if [[ $line =~ ^find:\ .(.*).:\ ([^:]*)$ ]]; then
            unreadable "${BASH_REMATCH[@]:1}"
        else
            unreadable . "${line:-find was stopped}"
        fi
    done
} 3>&1

printf 'now .\0%(%s)T\0' -1
tasks=("")
if [[ -d tasks ]] && can_enter tasks; then tasks+=(tasks/*/); fi
paths=()
if [[ -e shared ]]; then paths+=(shared); fi
declare -A workspaces_by_time # of the tasks whose code is still among what they wrote
for task in "${tasks[@]}"; do
    can_enter "${task:-.}" || continue
    for path in "$task"{log.txt,outputs,workspace}; do
        if [[ ! -e $path && ! -L $path ]]; then continue; fi
        if [[ $path == *workspace && -e ${task}code.sha256 ]]; then
            printf 'running %s\0\0' "${task%/}"
            time=
            if [[ -r ${task}code.time ]]; then read -r time <"${task}code.time"; fi
            if [[ ! $time =~ ^[1-9][0-9]*$ ]]; then time=$2; fi
            workspaces_by_time[$time]+=" $path"
        else
            paths+=("$path")
        fi
    done
    if ((${#paths[@]} >= PATHS_FOR_EACH_FIND)); then
        list "" "${paths[@]}"
        paths=()
    fi
done
if ((${#paths[@]})); then list "" "${paths[@]}"; fi
for time in "${!workspaces_by_time[@]}"; do
    # shellcheck disable=SC2206  # `read <<<` would need a temporary file, and the disk may be full
    paths=(${workspaces_by_time[$time]})
    for ((first = 0; first < ${#paths[@]}; first += PATHS_FOR_EACH_FIND)); do
        list "$time" "${paths[@]:first:PATHS_FOR_EACH_FIND}"
    done
done
# What the laptop has sent to a session since its start, as runs/access/scripts/apply_edits.sh wrote it
# down. This comes last, so that it covers every file that find has seen.
if [[ -e code.sha256 && -r code.edits ]]; then cat code.edits; fi
