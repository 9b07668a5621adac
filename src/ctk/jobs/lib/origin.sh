# shellcheck shell=bash
# --from: starts a task with a copy of what an earlier run wrote. These run in the task's folder.
source "${BASH_SOURCE[0]%/*}/common.sh"
source "${BASH_SOURCE[0]%/*}/code.sh"

declare -a origin # job.sh or command.sh sets it

# The copy is made in copying/, which becomes copied/ once it is whole. Only then does it move into
# place, so an attempt that is stopped at any point leaves something that the next one can finish.
copy_origin() {
    local part
    if [[ -e origin.copied ]]; then return 0; fi
    if [[ ! -d copied ]]; then
        # A purge may take the marker. What the task has written since must never be replaced.
        if [[ $(find outputs workspace ! -type d -print -quit 2>/dev/null) ]]; then return 0; fi
        remove_copy && mkdir copying || return
        if ! (cd copying && make_copy "${origin[@]}"); then
            remove_copy
            return 1
        fi
        mv copying copied || return
    fi
    for part in copied/{workspac[e],output[s]}; do
        rm -rf "${part#*/}" && mv "$part" . || return
    done
    : >origin.copied && rm -rf copied
}

remove_copy() {
    if [[ -e copying ]]; then chmod -R u+rwX copying && rm -rf copying; fi
}

# make_copy RUN_FOLDER TASK_FOLDER FILE_COUNT
make_copy() {
    if (($# == 0)); then
        say "the earlier run has no files for this task, so it starts with empty outputs"
        return 0
    fi
    local run=$1 task=$1/$2 expected=$3 id=${1##*/} count
    count=$(count_written_files "$task")
    if ((count < expected)); then
        say "cannot start from run $id: it has $count files, and needs $expected. Were they purged?"
        return 1
    fi
    say "copying $count file(s) from run $id"
    if ! copy_written_files "$task" || (($(count_written_files .) < count)); then
        say "cannot start from run $id: its files could not be copied"
        return 1
    fi
    remove_unchanged_code # a job that was killed has left its code among what it wrote
    detach_links "$id" "$2" && prefer_new_code "$run"
}

# Scripts choose a checkpoint by its time, and the POSIX format keeps that to the nanosecond.
# tar exits with 1 if a file gets a new ctime meanwhile. That is harmless here: ctk renews its atime
# against a purge, and sources.sh makes hard links to it.
copy_written_files() {
    local parts=("$1"/{output[s],workspac[e],code.sha25[6],code.tim[e]})
    {
        tar -C "$1" -c --format=posix --sparse --blocking-factor=2048 --exclude=__pycache__ \
            --warning=no-file-changed --checkpoint=10240 --checkpoint-action='echo=%u MiB copied' \
            -f - "${parts[@]##*/}" || (($? == 1))
    } | tar -xp --blocking-factor=2048 --no-same-owner --delay-directory-restore -f -
}

# Counts as `ctk fetch` does, to which a file with the code's time is code.
count_written_files() (
    cd "$1" || { echo 0 && exit; }
    time=none
    if [[ -e code.sha256 ]]; then read -r time <code.time; fi
    find outputs workspace -name __pycache__ -prune -o -type f -printf '%H %T@\n' |
        grep -cv "^workspace $time\.0*$"
) 2>/dev/null

# detach_links RUN_ID TASK_FOLDER: a link that names the earlier run gets the same place in this one.
# The script could otherwise write to the earlier run through it.
detach_links() {
    local link target folder_time task=${2#.}
    local in_folder="/runs/$1${task:+/$task}(/(outputs|workspace)(/.*)?)$"
    local in_tmp="^/tmp/\.ctk-$1-[0-9]+(/.*)?$"
    while IFS= read -rd '' link && IFS= read -rd '' target; do
        if [[ $target =~ $in_folder ]]; then
            target=${BASH_REMATCH[1]}
        elif [[ $target =~ $in_tmp ]]; then
            target=/outputs${BASH_REMATCH[1]}
        else
            continue
        fi
        folder_time=$(stat -c %y "${link%/*}")
        ln -sfn "$target" "$link" && touch -d "$folder_time" "${link%/*}" || return
    done < <(find . -type l -lname "*$1*" -printf '%p\0%l\0')
}

# The earlier run may have written to a file that is also in today's code. Its version stays only
# if the user has not changed that file since.
prefer_new_code() {
    local name names=()
    if [[ ! $(find workspace ! -type d -print -quit 2>/dev/null) ]]; then return 0; fi
    unpack_layers_into new "${code_layers[@]}" || return
    while IFS= read -rd '' name; do
        if [[ -L workspace/$name || -e workspace/$name ]] && ! are_folders {new,workspace}/"$name"; then
            names+=("$name")
        fi
    done < <(find new -mindepth 1 -printf '%P\0')
    if ((${#names[@]} == 0)) && [[ ! $(find workspace -type l -print -quit) ]]; then return 0; fi

    # shellcheck disable=SC2046  # a layer's name is one word
    unpack_layers_into old $(sed -n 's/^code_layers=(\([0-9a-f ]*\))$/\1/p' "$1/job.sh") 2>/dev/null
    while IFS= read -rd '' name; do # a link of the earlier code is nothing that the run wrote
        if are_same {old,workspace}/"$name"; then rm "workspace/$name" || return; fi
    done < <(find old -type l -printf '%P\0' 2>/dev/null)
    for name in "${names[@]}"; do # a folder comes before its files
        if [[ ! -L workspace/$name && ! -e workspace/$name ]] || are_same {old,new}/"$name"; then continue; fi
        if [[ $name != .git/* ]] && ! are_same {new,workspace}/"$name"; then
            say "today's $name takes the place of the one that run ${1##*/} wrote"
        fi
        rm -rf "workspace/$name" || return
    done
}

are_folders() { [[ -d $1 && ! -L $1 && -d $2 && ! -L $2 ]]; }

are_same() {
    if [[ -L $1 || -L $2 ]]; then
        [[ $(readlink "$1") == "$(readlink "$2")" ]]
    else
        [[ -f $1 && -f $2 && $(sha256sum <"$1") == "$(sha256sum <"$2")" ]]
    fi
}
