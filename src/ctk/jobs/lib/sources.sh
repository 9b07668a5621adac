# shellcheck shell=bash
# The datasets that are another run's outputs. These run in the task's folder.
source "${BASH_SOURCE[0]%/*}/common.sh"

declare -a sources # job.sh sets it
NAMES_SHOWN=10

# The other run may have been in the queue when this one was submitted, so only now can its files be
# looked for.
check_sources() {
    local path
    set -- "${sources[@]}"
    remove_views
    while (($#)); do
        path=$2/$3 path=${path%/.}
        if needs_view "$path" && make_view "$2" "$3" 2>/dev/null; then
            replace_dataset_path "$path" "$task_dir/views/${2##*/}/$3" || return
            path=$task_dir/views/${2##*/}/$3
        fi
        if ! has_files "$path"; then
            explain_missing_source "$@"
            return 1
        fi
        shift 3
    done
}

has_files() { [[ -e $1 && $(find -H "$1" ! -type d -print -quit) ]]; }

# explain_missing_source NAME RUN_FOLDER PART
explain_missing_source() {
    local id=${2##*/} part=${3#outputs} folder=$2/$3 names
    until [[ -d $folder || $folder == "$2" ]]; do folder=${folder%/*}; done
    names=$(find "$folder" -mindepth 1 -maxdepth 1 -printf '%f\n' 2>/dev/null | sort | head -n "$NAMES_SHOWN")
    if [[ $names ]]; then say "${folder#"${2%/*}"/} has: ${names//$'\n'/, }"; fi
    if [[ $3 == outputs* ]] && has_files "$2/workspace$part"; then
        say "it wrote to its workspace instead, which is run:$id/../workspace$part"
    fi
    say "dataset '$1' is missing: run $id has no files at $3"
}

# A link such as `best -> /outputs/epoch-3` would lead to this job's own /outputs. So where a run has
# such links, the job gets a view of it: the same files, with links that stay among them.
# A path that does not exist may be behind such a link.
needs_view() { [[ ! -e $1 || $(find_container_links "$1" -print -quit) ]]; }

# A link into /shared that leads somewhere on the node means the site's own folder of that name.
find_container_links() {
    find "$1" -type l \( -lname /outputs -o -lname '/outputs/*' -o -lname '/workspace/*' \
        -o -lname '/.ctk-shared/*' -o -lname '/shared/*' -xtype l \) "${@:2}"
}

# make_view RUN_FOLDER PART: fills views/ID, for each of the run's tasks that PART reaches into.
make_view() {
    local view=$task_dir/views/${1##*/} folder folders task link link_in_task target
    case $2 in
        . | tasks) folders=("$1"/{share[d],tasks/*/{log.tx[t],output[s],workspac[e]}}) ;;
        tasks/*) task=${2#tasks/} && folders=("$1"/share[d] "$1/tasks/${task%%/*}"/{log.tx[t],output[s],workspac[e]}) ;;
        *) folders=("$1"/{share[d],output[s],workspac[e]}) ;;
    esac
    for folder in "${folders[@]#"$1"/}"; do
        if [[ -e $view/$folder ]]; then continue; fi
        mkdir -p "$(dirname "$view/$folder")" || return
        # A view is only read, so it can share the files. Some filesystems have no hard links.
        cp -al "$1/$folder" "$view/$folder" || cp -aT --remove-destination "$1/$folder" "$view/$folder" || return
        while IFS= read -rd '' link && IFS= read -rd '' target; do
            link=${link#"$view"/}
            if [[ $link =~ ^tasks/[0-9]+ ]]; then link_in_task=${link#tasks/*/}; else link_in_task=$link; fi
            if [[ $target == /shared/* || $target == /.ctk-shared/* ]]; then
                link_in_task=$link target=shared/${target#/*/}
            fi
            ln -sfn "$(way_up "$link_in_task")${target#/}" "$view/$link" || return
        done < <(find_container_links "$view/$folder" -printf '%p\0%l\0')
    done
}

# Prints `../` for each folder in a path.
way_up() {
    local slashes=${1//[!\/]/}
    echo "${slashes//\//../}"
}

replace_dataset_path() {
    local index
    for index in "${!bound[@]}"; do
        if [[ ${bound[index]} == "$1" ]]; then bound[index]=$2; fi
    done
    for index in "${!staged[@]}"; do
        if [[ ${staged[index]} == "$1" ]]; then staged[index]=$2; fi
    done
    save_settings >"$attempt_dir/settings.sh"
}

# Only folders are made writable, since the files are the other run's too.
remove_views() {
    if [[ ! -d $task_dir/views ]]; then return 0; fi
    find "$task_dir/views" -type d ! -writable -exec chmod u+w {} +
    rm -rf "$task_dir/views"
}
