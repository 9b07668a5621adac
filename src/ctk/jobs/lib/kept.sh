# shellcheck shell=bash
# What a held allocation keeps on each node between its runs: the image, and the staged datasets.
# Each is kept/NAME/KEY in the allocation's private folder, and each run that uses it has a link to it.
source "${BASH_SOURCE[0]%/*}/common.sh"
source "${BASH_SOURCE[0]%/*}/uploads.sh"

# provide NAME SOURCE COMMAND...: makes $private_dir/NAME from SOURCE, unless the node has kept it.
# The command gets one more argument: the path that it has to make.
provide() {
    local name=$1 source=$2 key status=0
    shift 2
    if [[ ! $kept_dir ]]; then
        "$@" "$private_dir/$name"
        return
    fi
    key=$(key_of "$name" "$source") && lock_kept "$name" || return
    if [[ ! -e $kept_dir/$name/$key ]]; then
        remove_unused "$name"
        "$@" "$kept_dir/$name/new" && mv "$kept_dir/$name/"{new,"$key"} || status=1
    fi
    if ((status == 0)); then ln -s "$kept_dir/$name/$key" "$private_dir/$name" || status=1; fi
    rm -f "$kept_dir/$name/.lock"
    return "$status"
}

# is_kept NAME SOURCE
is_kept() { [[ $kept_dir && -e $kept_dir/$1/$(key_of "$1" "$2") ]]; }

# ctk's own images and uploads are named by their contents. Of any other path, a new size or time
# counts as a change. A walk through a folder would take as long as staging it.
key_of() {
    local sum records=()
    if [[ $2 == "$root"/images/* ]]; then
        sum=${2##*/}
    elif version_holding "$2" >/dev/null; then
        sum=$(sha256sum <<<"$2")
    else
        # A run that is resumed may rewrite its files in place. It also gets one more record.
        if [[ $2 =~ ^"$root"/runs/[^/]+ ]]; then records=("${BASH_REMATCH[0]}"/records/*); fi
        sum=$({ stat -Lc '%n %s %y' "$2" && printf %s "${records[*]}"; } | sha256sum) || return
    fi
    echo "${sum:0:16}"
}

# Two runs may start at once. The lock is a link that names the process which holds it.
lock_kept() {
    local lock=$kept_dir/$1/.lock owner
    [[ -d ${lock%/*} ]] || mkdir -p "${lock%/*}" || return
    until ln -s $$ "$lock" 2>/dev/null; do
        if [[ ! -w ${lock%/*} ]] || (($(free_scratch_bytes) == 0)); then return 1; fi
        if owner=$(readlink "$lock") && ! kill -0 "$owner" 2>/dev/null; then rm -f "$lock"; fi
        sleep 0.1
    done
}

# Makes room for a new version. Those that a run or the allocation itself uses stay.
remove_unused() {
    local version link
    for version in "$kept_dir/$1"/*; do
        for link in {"${kept_dir%/kept}","${own_dir%/*}"/ctk-*/.ctk}/"$1"; do
            if [[ $link -ef $version ]]; then continue 2; fi
        done
        remove_tree "$version"
    done
}

# Notes the process that will clean up after this run, so that the allocation waits for it.
note_owner() {
    if ! is_inside || ((SLURM_LOCALID > 0)); then return 0; fi
    if [[ $start_with == srun ]]; then echo $$; else echo $PPID; fi >"$private_dir/owner"
}

# Waits for runs that save a last checkpoint, and removes what killed ones have left.
clear_runs_away() {
    local link owner
    for link in "${own_dir%/*}"/ctk-*/.ctk/kept; do
        if [[ ! -L $link || ! $link -ef $kept_dir ]]; then continue; fi
        while read -r owner <"${link%/*}/owner" && kill -0 "$owner"; do sleep 0.2; done 2>/dev/null
        if [[ -L $link ]]; then remove_tree "${link%/.ctk/kept}"; fi
    done
}
