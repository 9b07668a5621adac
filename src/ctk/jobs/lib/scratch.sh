# shellcheck shell=bash
# The job's folder on the node's own disk. ctk removes only what it made there.
source "${BASH_SOURCE[0]%/*}/common.sh"

choose_scratch() {
    local parent found_dir
    if is_inside; then
        # Runs in one allocation share its $SLURM_TMPDIR, so each makes a folder beside its files.
        find_scratch "$CTK_ALLOCATION/attempts/1" || die "the allocation has not prepared this node"
        parent=${found_dir%/*} kept_dir=${found_dir%/.ctk}/.ctk/kept
    elif has_trait packed; then
        parent=$CTK_PACK_DIR kept_dir=$CTK_PACK_DIR/kept
    elif on_slurm && [[ ! $node_scratch ]] && is_writable_folder "$SLURM_TMPDIR"; then
        use_scratch "$SLURM_TMPDIR/.ctk"
        return
    else
        choose_scratch_parent
    fi
    use_scratch "$parent/ctk-$CTK_RUN_ID-${SLURM_ARRAY_TASK_ID:-0}-$CTK_ATTEMPT-$node_name"
}

# Sets $parent.
choose_scratch_parent() {
    for parent in "$node_scratch" "$SLURM_TMPDIR" "$TMPDIR" /tmp; do
        if is_writable_folder "$parent"; then break; fi
    done
}

# use_scratch OWN_DIR: sets $scratch and $private_dir. $own_dir is the one of them that ctk makes.
use_scratch() {
    own_dir=$1 scratch=${1%/.ctk}
    private_dir=$scratch/.ctk
    if is_allocation; then kept_dir=$private_dir/kept; fi
    export APPTAINER_TMPDIR=$private_dir SINGULARITY_TMPDIR=$private_dir
}

# find_scratch ATTEMPT_DIR: sets $found_dir to that attempt's $own_dir on this node.
find_scratch() { read -r _ _ _ found_dir <"$1/node.$node_name"; }

make_scratch() {
    if [[ -e $own_dir ]]; then remove_tree "$own_dir"; fi
    mkdir -m 700 "$own_dir" || die "cannot write to the node's scratch folder, $scratch"
    mkdir -p "$private_dir"/{data,bin} ${kept_dir:+"$kept_dir"}
    ln -sfn /outputs "$scratch/$outputs_link"
    if is_inside; then ln -s "$kept_dir" "$private_dir/kept"; fi
}

remove_scratch() { remove_tree "$scratch/$outputs_link" "$own_dir"; }

# An unpacked image or dataset may have folders that are not writable.
remove_tree() { rm -rf "$@" 2>/dev/null || { chmod -R u+rwX "$@" 2>/dev/null; rm -rf "$@"; }; }

is_writable_folder() { [[ -d $1 && -w $1 ]]; }
scratch_is_tmpfs() { [[ $(stat -f -c %T "$scratch") == tmpfs ]]; }
free_scratch_bytes() { echo $(($(stat -f -c '%a * %S' "$scratch"))); }
