# shellcheck shell=bash
# The task's own copy of the code, in workspace/. These run in the task's folder.
source "${BASH_SOURCE[0]%/*}/common.sh"

REMOVED_LIST=.ctk-removed # in a layer of format 1: the files of earlier layers that it removes

# Runs share the layers of their code. Each task unpacks its own copy, which it may write to.
unpack_code() {
    remove_unchanged_code # an earlier attempt's copy may have been purged in part
    rm -rf unpacking && mkdir unpacking || return
    # The files get one recent time, so that a purge of old files spares them. It is in the past, so
    # that `ctk fetch` can tell them from what the job writes.
    local time=$(($(date +%s) - 3600))
    (cd unpacking && unpack_layers && set_times "$time" && list_checksums) >code.new || return
    echo "$time" >code.time && mv code.new code.sha256 || return
    if [[ -d workspace ]]; then # what an earlier attempt wrote stays
        tar -C unpacking -c . | tar -C workspace -x --skip-old-files && rm -rf unpacking
    else
        mv unpacking workspace
    fi
}

unpack_layers() {
    local layer
    for layer in "${code_layers[@]}"; do
        tar -xzf "$root/code/$layer.tar.gz" || explain_unpacking_failure "$root/code/$layer.tar.gz" || return
        if [[ -e $REMOVED_LIST ]]; then xargs -0 -a "$REMOVED_LIST" rm -f -- "$REMOVED_LIST"; fi
    done
    find . -mindepth 1 -type d -empty -delete
    mkdir -p ".${workdir#/workspace}" # the folder where the script starts may have no files
}

explain_unpacking_failure() {
    if ! gzip -t "$1" 2>/dev/null; then say "the code was purged or damaged on the cluster: $1"; fi
    return 1
}

set_times() { find . ! -type d -exec touch -h -d "@$1" {} +; }

# sha256sum escapes the names that this leaves out, so those files just stay in the workspace.
list_checksums() { find . -type f ! -path '*[[:cntrl:]\\]*' -exec sha256sum {} +; }

# Afterwards the workspace holds only what the job wrote.
remove_unchanged_code() (
    if [[ ! -e code.sha256 ]] || ! cd workspace 2>/dev/null; then exit 0; fi
    LC_ALL=C sha256sum -c ../code.sha256 2>/dev/null | sed -n 's/: OK$//p' | xargs -d '\n' rm -f --
    find . -name __pycache__ -prune -exec rm -rf {} +
    find . -mindepth 1 -type d -empty -delete
    rm -f ../code.{sha256,time}
)
