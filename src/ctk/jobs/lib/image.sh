# shellcheck shell=bash
# Makes sure that the node can run the image, and puts it on the node's own disk if that helps.
source "${BASH_SOURCE[0]%/*}/common.sh"
source "${BASH_SOURCE[0]%/*}/pinned.sh"

place_image() {
    if [[ $unpack_image == yes ]] || ! can_mount_images; then
        provide image "$image" unpack_image_to || die "cannot unpack the image"
    elif is_kept image "$image" || is_worth_copying; then
        provide image "$image" copy_image_to || true # the job then reads it where it is
    fi
    if [[ -e $private_dir/image ]]; then require_pinned_image || exit; fi # it may have changed meanwhile
}

# A container that starts from the node's own copy is safe from later changes.
check_image_to_run() { [[ -e $private_dir/image ]] || require_pinned_image || exit; }

copy_image_to() { cp "$image" "$1" || ! rm -f "$1"; }

# Only an administrator can install an Apptainer that works without these.
check_user_namespaces() {
    local said
    if command -v unshare >/dev/null && ! said=$(unshare --user --map-root-user --mount true 2>&1); then
        die "this node forbids user namespaces ($said)"
    fi
}

image_to_run() {
    if [[ -e $private_dir/image ]]; then echo "$private_dir/image"; else echo "$image"; fi
}

# An Apptainer that is not setuid mounts through FUSE.
can_mount_images() { [[ -w /dev/fuse || $("$runtime" buildcfg) == *SUID_INSTALL=1* ]]; }

# Apptainer would otherwise unpack the image by itself, once for each container.
unpack_image_to() {
    say "unpacking the image, which is not mounted here"
    set -- "$runtime" --silent build --sandbox "$1" "$image"
    record_command "$@"
    "$@"
}

# With several nodes, one sequential read spares the shared filesystem the small reads of every
# rank, and in an allocation those of every run. But each task of a sweep would copy it again.
# The copy may take a quarter of the free disk, and none of the job's memory.
is_worth_copying() {
    if ((node_count == 1)) && ! is_allocation; then return 1; fi
    if [[ $is_array == yes && ! $kept_dir ]]; then return 1; fi
    if [[ $scratch_is_ram == yes ]] || scratch_is_tmpfs; then return 1; fi
    (($(stat -Lc %s "$image") * 4 < $(free_scratch_bytes)))
}
