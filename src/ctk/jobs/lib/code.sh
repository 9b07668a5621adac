# shellcheck shell=bash
# The task's own copy of the code, in workspace/. These run in the task's folder.
# The user waits for them at each run, so they start few processes, however many layers there are.
source "${BASH_SOURCE[0]%/*}/common.sh"

REMOVED_LIST=.ctk-removed # in a layer of format 1: the files of earlier layers that it removes

# Runs share the layers of their code. Each task unpacks its own copy, which it may write to.
# The copy is complete when workspace/ and code.sha256 exist, and unpacking/ does not.
unpack_code() {
    local time
    remove_unchanged_code # an earlier attempt's copy may have been purged in part
    if ! unpack_layers_together; then unpack_layers_in_turn || return; fi

    # The files get one recent time, so that a purge of old files spares them. It is in the past, so
    # that `ctk fetch` can tell them from what the job writes.
    printf -v time '%(%s)T' -1
    time=$((time - 3600))
    echo "$time" >code.time && set_times_and_list_checksums "$time" >code.sha256 || return
    if [[ -d workspace ]]; then # what an earlier attempt wrote stays
        tar -C unpacking -c . | tar -C workspace -x --skip-old-files && rm -rf unpacking
    else
        mv unpacking workspace
    fi
}

# unpack_layers_into FOLDER LAYER...: for a comparison of this code with other files.
unpack_layers_into() {
    local code_layers=("${@:2}")
    { unpack_layers_together || unpack_layers_in_turn; } && mv unpacking "$1"
}

# The folder where the script starts may have no files.
make_empty_copy() {
    if [[ -e unpacking ]]; then rm -rf unpacking || return; fi
    mkdir -p "unpacking${workdir#/workspace}"
}

# Fails if a layer is damaged or has format 1. Without --absolute-names, tar makes a link that has
# `..` only at its end, in place of what a later layer has put there.
unpack_layers_together() {
    local layer files=()
    for layer in "${code_layers[@]}"; do files+=("$root/code/$layer.tar.gz"); done
    make_empty_copy &&
        gzip -dc "${files[@]}" </dev/null | tar -C unpacking --ignore-zeros --absolute-names -xf - &&
        [[ ! -e unpacking/$REMOVED_LIST ]]
} 2>/dev/null

unpack_layers_in_turn() (
    make_empty_copy && cd unpacking || exit
    for layer in "${code_layers[@]}"; do
        tar -xzf "$root/code/$layer.tar.gz" || explain_unpacking_failure "$root/code/$layer.tar.gz" || exit
        if [[ -e $REMOVED_LIST ]]; then xargs -0 -a "$REMOVED_LIST" rm -f -- "$REMOVED_LIST"; fi
    done
    find . -mindepth 1 -type d -empty -delete
    mkdir -p ".${workdir#/workspace}"
)

explain_unpacking_failure() {
    if ! gzip -t "$1" 2>/dev/null; then say "the code was purged or damaged on the cluster: $1"; fi
    return 1
}

# sha256sum escapes the names that this leaves out, so those files just stay in the workspace.
set_times_and_list_checksums() (
    cd unpacking && exec find . ! -type d -exec touch -h -d "@$1" {} + \
        -type f ! -path '*[[:cntrl:]\\]*' -exec sha256sum {} +
)

# Afterwards the workspace holds only what the job wrote.
remove_unchanged_code() {
    if [[ ! -e code.sha256 || ! -d workspace ]]; then return 0; fi
    (
        cd workspace || exit
        LC_ALL=C sha256sum -c ../code.sha256 2>/dev/null | sed -n 's/: OK$//p' | xargs -d '\n' rm -f --
        exec find . -mindepth 1 \( -path '*/__pycache__/*' -o -name __pycache__ -o -type d -empty \) -delete
    )
    rm -f code.{sha256,time,edits}
}
