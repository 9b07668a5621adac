# shellcheck shell=bash
# The run's folder `shared/`, which all of its tasks see at $CTK_SHARED_DIR.
source "${BASH_SOURCE[0]%/*}/common.sh"

declare shared_from # job.sh sets it for --from and for `ctk rerun --failed`

# Makes the folder, unless another task or an earlier attempt has.
make_shared_folder() {
    if [[ -d $run_dir/shared ]]; then return 0; fi
    if [[ $shared_from && ! -d $shared_from ]]; then
        say "run ${shared_from##*/} is gone, so the shared folder starts empty"
    elif [[ $shared_from && -d $shared_from/shared ]]; then
        # A file can vanish during the first try, if other tasks of that run are still at work.
        if ! copy_shared_folder 2>/dev/null && ! copy_shared_folder; then
            say "cannot copy the shared folder of run ${shared_from##*/}"
            return 1
        fi
    fi
    mkdir -p "$run_dir/shared"
}

# Several tasks may do this at once. Each makes a whole copy, and the first to rename its own wins.
copy_shared_folder() {
    local copy status=0
    copy=$(mktemp -d "$run_dir/shared.XXXXXX") || return
    if ! cp -RP --preserve=mode,timestamps --reflink=auto "$shared_from/shared" "$copy"; then
        status=1
    elif ! rmdir "$copy/shared" 2>/dev/null; then # a rename would replace an empty folder in use
        mv -T "$copy/shared" "$run_dir/shared" 2>/dev/null || [[ -d $run_dir/shared ]] || status=1
    fi
    chmod -R u+w "$copy" && rm -rf "$copy"
    return "$status"
}

# Starting a container takes a moment, so this is only for an image that ctk has marked.
look_for_shared_in_image() {
    if [[ ! -e $run_dir/foreign_image ]]; then return 0; fi
    set -- "$runtime" --silent exec "${runtime_flags[@]}" --cleanenv "$(image_to_run)" ls -A /shared
    if [[ $("$@" 2>/dev/null </dev/null) ]]; then : >"$private_dir/image_has_shared"; fi
}

# Adds to $mounts, after all other mounts, and sets $shared_place.
bind_shared_folder() {
    shared_place=/shared
    if is_shared_taken; then
        shared_place=/.ctk-shared
        if [[ $is_array == yes ]] && ((${SLURM_PROCID:-0} == 0)); then
            say "/shared is in use here, so the tasks' common folder is only at \$CTK_SHARED_DIR"
        fi
    fi
    bind_path "$run_dir/shared" "$shared_place"
}

# Whether the site, the user or the image has something at /shared, which ctk must not cover.
# shellcheck disable=SC2154  # choose_mounts has filled $mounts
is_shared_taken() {
    local of_site=,$APPTAINER_BIND,$APPTAINER_BINDPATH,$SINGULARITY_BIND,$SINGULARITY_BINDPATH,
    local in_list='[,:] ?/shared[,:/]' in_mount='(destination|dst|target)=/shared([,"/[:space:]]|$)'
    local files=("${APPTAINER_CONFIG_FILE:-$SINGULARITY_CONFIG_FILE}")
    files+=({,"${runtime%/bin/*}"}/etc/{apptainer/apptainer,singularity/singularity}.conf)
    [[ -e /shared || -e $private_dir/image_has_shared || $of_site =~ $in_list ]] ||
        [[ "${mounts[*]} $APPTAINER_MOUNT $SINGULARITY_MOUNT" =~ $in_mount ]] ||
        grep -Eqs '^\s*bind path\s*=.*:/shared\b' "${files[@]}"
}
