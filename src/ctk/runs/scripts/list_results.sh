# shellcheck shell=bash
# Lists what the run in the folder $1 wrote. $2 is the time that the files of its code carry.
cd "$1" 2>/dev/null || fail "$1 is gone: it was purged, or \`ctk gc\` removed it once it was fetched."
shopt -s nullglob

list() {
    if [[ ! -e $1 ]]; then return; fi
    find "$1" -name __pycache__ -prune -o \( -type f -o -type l \) "${@:2}" \
        -printf '%s %T@ %p\0' 2>/dev/null
}

for task in "" tasks/*/; do
    list "${task}log.txt"
    list "${task}outputs"
    if [[ -e ${task}code.sha256 ]]; then # the code is still among what was written
        list "${task}workspace" \( -newermt "@$2" -o ! -newermt "@$(($2 - 1))" \)
    else
        list "${task}workspace"
    fi
done
exit 0
