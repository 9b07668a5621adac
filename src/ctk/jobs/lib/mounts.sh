# shellcheck shell=bash
# What the container sees of the node's files. These functions add to $mounts.
source "${BASH_SOURCE[0]%/*}/common.sh"
source "${BASH_SOURCE[0]%/*}/models.sh"
source "${BASH_SOURCE[0]%/*}/places.sh"
source "${BASH_SOURCE[0]%/*}/shared.sh"
source "${BASH_SOURCE[0]%/*}/site_binds.sh"

MOST_LINKS_FOLLOWED=1000

choose_mounts() {
    local name
    override_site_binds
    bind_path "$scratch" /tmp
    bind_path "$attempt_dir" /.ctk
    bind_path "$task_dir/workspace" /workspace
    bind_path "$task_dir/outputs" /outputs
    bind_site_folders
    # Downloaded models outlive the job, and stay off the home quota.
    if on_cluster && { [[ -d $root/cache ]] || mkdir -p "$root/cache"; }; then
        bind_path "$root/cache" "$root/cache"
    fi
    if ((gpus_per_node > 0)); then bind_wsl_driver; fi
    bind_mps_pipes
    for name in HF_HOME TORCH_HOME; do
        if [[ -d ${!name} ]]; then bind_path "${!name}" "${!name}"; fi
    done
    bind_staged_datasets "${staged[@]}"
    bind_datasets_in_place "${bound[@]}"
    bind_other_paths "${binds[@]}"
    bind_models
    bind_shared_folder
}

# bind_path SOURCE DESTINATION [OPTIONS]
# Apptainer's --bind cannot take a path with a comma or a colon. --mount can, quoted as in CSV.
bind_path() {
    mounts+=(--mount "type=bind,\"source=${1//\"/\"\"}\",\"destination=${2//\"/\"\"}\"${3:+,$3}")
}

# The user's scratch and project folders are where they are on the node.
bind_site_folders() {
    local name folder real of_site dataset_places folders=("${site_folders[@]}")
    for name in "${FOLDER_VARIABLES[@]}"; do
        if is_folder_variable "$name"; then folders+=("${!name}"); fi
    done
    local taken=("$HOME" "$root/cache") # Apptainer binds the home folder, with its links
    add_destinations_to_taken "${binds[@]}"
    list_dataset_places
    taken+=("${dataset_places[@]}")
    # Apptainer would warn in every job of a folder that the site's module binds already.
    IFS=, read -ra of_site <<<"$APPTAINER_BIND,$APPTAINER_BINDPATH,$SINGULARITY_BIND,$SINGULARITY_BINDPATH"
    for folder in "${of_site[@]}"; do
        folder=${folder%:r[ow]}
        if [[ $folder ]]; then add_destinations_to_taken '' "${folder#*:}" ''; fi
    done
    for folder in "${folders[@]}"; do
        if [[ ! -d $folder ]]; then continue; fi
        real=$(realpath "$folder")
        bind_unless_taken "$real" "$real"
        bind_unless_taken "$real" "$(realpath -s "$folder")"
    done
}

add_destinations_to_taken() {
    while (($#)); do
        taken+=("${2%/}")
        shift 3
    done
}

# bind_unless_taken SOURCE DESTINATION: adds to $taken.
bind_unless_taken() {
    local other
    if [[ $2 == @(/|/tmp|/var/tmp|/workspace|/outputs|/opt|/usr) ]]; then return; fi
    if [[ $2 == /data ]] && has_dataset_in /data; then return; fi
    for other in "${taken[@]}"; do
        if [[ $2/ == "$other"/* ]]; then return; fi
    done
    bind_path "$1" "$2"
    taken+=("$2")
}

bind_staged_datasets() {
    while (($#)); do
        if is_writable "$1"; then
            bind_path "$private_dir/$(copy_of "$1")" "$(place_of "$1")"
        else
            bind_dataset "$private_dir/$(copy_of "$1")" "$(place_of "$1")"
        fi
        shift 3
    done
}

bind_datasets_in_place() {
    while (($#)); do
        bind_dataset "$2" "$(place_of "$1")"
        bind_link_targets "$2" "$(place_of "$1")"
        shift 2
    done
}

bind_other_paths() {
    while (($#)); do
        bind_path "$1" "$2" "${3#rw}" # writable is the default, and has no option
        shift 3
    done
}

bind_dataset() {
    if is_squashfs "$1"; then
        bind_path "$1" "$2" image-src=/,ro
    else
        bind_path "$1" "$2" ro
    fi
}

# Links near the top of a dataset may lead out of it. This binds what they lead to.
bind_link_targets() {
    local dataset=$1 mount_point=$2 link target inside outside count=0
    local -A is_bound=()
    while IFS= read -rd '' link && IFS= read -rd '' target && ((++count < MOST_LINKS_FOLLOWED)); do
        if [[ $target != /* ]]; then target=$mount_point/$link/../$target; fi
        if [[ ${is_bound[${target%/*}/]} || ! -e $dataset/$link ]]; then continue; fi

        # Where the link leads in the container, and where on the node.
        inside=$(realpath -ms "$target") outside=$(realpath "$dataset/$link")
        if [[ $inside == "$mount_point"/* ]]; then continue; fi
        if [[ $inside == "$HOME"/* ]]; then inside=$outside; fi # home is bound, with its own links

        # Links to files come by the thousand, so their folder is bound.
        if [[ -f $outside && ${inside##*/} == "${outside##*/}" && $inside =~ ^/[^/]+/[^/]+/ ]] &&
            ! would_hide "${inside%/*}" "$mount_point"; then
            inside=${inside%/*} outside=${outside%/*}
            is_bound[${target%/*}/]=yes
        fi
        if [[ $inside/ != "$HOME"/* && ! ${is_bound[$inside]} ]] && ! would_hide "$inside" "$mount_point"; then
            make_mount_point "$inside" "$outside"
            bind_path "$outside" "$inside" ro
        fi
        is_bound[$inside]=yes
    done < <(timeout 2 find -H "$dataset" -maxdepth 3 -type l -printf '%P\0%l\0')
}
