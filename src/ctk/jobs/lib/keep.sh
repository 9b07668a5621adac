# shellcheck shell=bash
# Copies the files that --keep names from the node's own disk to the task's outputs.
source "${BASH_SOURCE[0]%/*}/common.sh"

keep_files() (
    if ((${#keep[@]} == 0)); then exit 0; fi
    trap '' TERM
    cd "$scratch" || exit
    shopt -s globstar
    IFS= # so that a pattern is matched, but not split at its spaces
    if ((SLURM_NODEID > 0)); then sleep 1; fi # the first node has the first claim to a name

    status=0
    for pattern in "${keep[@]}"; do
        for match in ./$pattern; do
            if [[ ! -e $match ]]; then continue; fi
            while read -rd '' file; do
                keep_file "$file" || status=1
            done < <(find -L "$match" -type f -print0)
        done
    done
    exit "$status"
)

keep_file() {
    local file=$1 copy=$task_dir/outputs/$1
    if ((node_count > 1)) && ! claim_name "$file"; then copy=$task_dir/outputs/$node_name/$file; fi
    if [[ ! $file -nt $copy && ! $file -ot $copy ]]; then return 0; fi # copied before

    if mkdir -p "${copy%/*}" && cp -L --preserve=timestamps "$file" "$copy.part" &&
        mv -f "$copy.part" "$copy"; then
        return 0
    fi
    rm -f "$copy.part"
    [[ ! -e $file ]] # it is no failure if the script has just removed the file
}

# Where several nodes have a file of the same name, the first to claim the name gets it.
claim_name() {
    local claim=$attempt_dir/kept/$1
    mkdir -p "${claim%/*}" && (set -o noclobber && echo "$node_name" >"$claim") 2>/dev/null
    [[ $(cat "$claim") == "$node_name" ]]
}
