# shellcheck shell=bash
# Where the datasets appear in the container. A dataset's name is a word, or else that very path.
source "${BASH_SOURCE[0]%/*}/common.sh"

# place_of NAME
place_of() { if [[ $1 == /* ]]; then echo "$1"; else echo "/data/$1"; fi; }

# Sets $dataset_places.
list_dataset_places() {
    local index names=() name
    for ((index = 0; index < ${#bound[@]}; index += 2)); do names+=("${bound[index]}"); done
    for ((index = 0; index < ${#staged[@]}; index += 3)); do names+=("${staged[index]}"); done
    dataset_places=()
    for name in "${names[@]}"; do dataset_places+=("$(place_of "$name")"); done
}

# has_dataset_in FOLDER: whether one of $dataset_places is that folder, or is inside it.
has_dataset_in() {
    local place
    for place in "${dataset_places[@]}"; do
        if [[ $place/ == "$1"/* ]]; then return 0; fi
    done
    return 1
}

# copy_of NAME: prints where a staged dataset is, from $private_dir.
copy_of() {
    local sum
    if [[ $1 != /* ]]; then
        echo "data/$1"
    else
        sum=$(sha256sum <<<"$1")
        echo "data/.${sum:0:16}"
    fi
}

# is_writable NAME
is_writable() {
    local name
    for name in "${writable[@]}"; do
        if [[ $name == "$1" ]]; then return 0; fi
    done
    return 1
}

is_squashfs() { [[ -f $1 && $(head -c 4 "$1" | tr -d '\0') == hsqs ]]; }

# would_hide PLACE MOUNT_POINT: whether a mount there would cover that dataset, or the job's code.
would_hide() {
    if [[ $2/ == "${1%/}"/* ]]; then return 0; fi
    [[ $1 == /workspace/* && $(find "$task_dir$1" -type f -size +0 -print -quit 2>/dev/null) ]]
}

# Apptainer makes the mount points that an image lacks. In a bound folder, not every version does.
make_mount_points() {
    local index name
    for ((index = 0; index < ${#staged[@]}; index += 3)); do
        name=${staged[index]}
        make_mount_point "$(place_of "$name")" "$private_dir/$(copy_of "$name")" || return
    done
    for ((index = 0; index < ${#bound[@]}; index += 2)); do
        make_mount_point "$(place_of "${bound[index]}")" "${bound[index + 1]}" || return
    done
}

# make_mount_point PLACE SOURCE
make_mount_point() {
    local place=$1 kind=folder name outer=''
    if [[ -f $2 ]] && ! is_squashfs "$2"; then kind='file'; fi
    for name in "${writable[@]}"; do # they come in the order of their depth, so the last is the nearest
        if [[ $place == "$(place_of "$name")"/* ]]; then outer=$name; fi
    done
    if [[ $outer ]]; then
        make_empty "$kind" "$private_dir/$(copy_of "$outer")" "${place#"$(place_of "$outer")"/}"
    elif [[ $place == /tmp/* ]]; then
        make_empty "$kind" "$scratch" "${place#/tmp/}"
    elif [[ $place == /workspace/* ]] && ((SLURM_NODEID == 0)); then
        make_empty_in_workspace "$kind" "${place#/workspace/}"
    fi || {
        say "cannot put a dataset at $place, where the job has something else than a $kind"
        return 1
    }
}

# The mount point passes for code: `ctk fetch` leaves it out, and the job removes it as it ends.
make_empty_in_workspace() (
    cd "$task_dir/workspace" && remove_links_on_the_way . "$2" || exit
    if [[ -e $2 ]]; then
        is_a "$1" "$2"
    else
        make_empty "$1" . "$2" && touch -d "@$(<../code.time)" "./$2" || exit
        if [[ $1 == file ]]; then sha256sum "./$2" >>../code.sha256; fi
    fi
)

# make_empty KIND TOP PATH: makes a file or a folder, unless it is there.
make_empty() {
    local path=$2/$3
    remove_links_on_the_way "$2" "$3" || return
    if [[ -e $path ]]; then
        is_a "$1" "$path"
    elif [[ $1 == folder ]]; then
        mkdir -p "$path"
    else
        mkdir -p "${path%/*}" && : >>"$path"
    fi
}

# remove_links_on_the_way TOP PATH
# A project may have a link to where the data is on the user's own machine. A mount would follow it.
remove_links_on_the_way() {
    local path=$1 parts part
    IFS=/ read -ra parts <<<"$2"
    for part in "${parts[@]}"; do
        path+=/$part
        if [[ ! -L $path ]]; then continue; fi
        if [[ $path == "$1/$2" || ! -d $path || $(realpath "$path") != "$(realpath "$1")"/* ]]; then
            rm "$path" || return
        fi
    done
}

# is_a KIND PATH
is_a() { if [[ $1 == folder ]]; then [[ -d $2 ]]; else [[ -f $2 ]]; fi; }

# Once the container has ended, --keep finds a writable copy in $SLURM_TMPDIR where the job saw it.
link_writable_copies() {
    local name point
    for name in "${writable[@]}"; do
        point=$scratch/${name#/tmp/}
        if [[ $name == /tmp/* && ! -L $point ]] && rm -d "$point" 2>/dev/null; then
            ln -s "$private_dir/$(copy_of "$name")" "$point"
        fi
    done
}
