# shellcheck shell=bash
# The job's folder on the node's own disk. ctk removes only what it made there.
source "${BASH_SOURCE[0]%/*}/common.sh"

# Sets $scratch and $private_dir, and $own_dir, which is the one of them that ctk makes.
choose_scratch() {
    local parent
    if on_slurm && [[ ! $node_scratch ]] && is_writable_folder "$SLURM_TMPDIR"; then
        scratch=$SLURM_TMPDIR
        own_dir=$scratch/.ctk
    else
        for parent in "$node_scratch" "$SLURM_TMPDIR" "$TMPDIR" /tmp; do
            if is_writable_folder "$parent"; then break; fi
        done
        scratch=$parent/ctk-$CTK_RUN_ID-${SLURM_ARRAY_TASK_ID:-0}-$CTK_ATTEMPT-$node_name
        own_dir=$scratch
    fi
    private_dir=$scratch/.ctk
    export APPTAINER_TMPDIR=$private_dir SINGULARITY_TMPDIR=$private_dir
}

make_scratch() {
    rm -rf "$own_dir"
    mkdir -m 700 "$own_dir" || die "cannot write to the node's scratch folder, $scratch"
    mkdir -p "$private_dir/data"
    ln -sfn /outputs "$scratch/$(outputs_link)"
}

remove_scratch() {
    rm -f "$scratch/$(outputs_link)"
    # An unpacked image or dataset may have folders that are not writable.
    rm -rf "$own_dir" 2>/dev/null || { chmod -R u+rwX "$own_dir" && rm -rf "$own_dir"; }
}

is_writable_folder() { [[ -d $1 && -w $1 ]]; }
scratch_is_tmpfs() { [[ $(stat -f -c %T "$scratch") == tmpfs ]]; }
free_scratch_bytes() { echo $(($(stat -f -c '%a * %S' "$scratch"))); }
