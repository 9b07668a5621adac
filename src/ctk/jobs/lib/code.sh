# shellcheck shell=bash
# The task's own copy of the code, in workspace/. These run in the task's folder.
source "${BASH_SOURCE[0]%/*}/common.sh"

REMOVED_LIST=.ctk-removed # in a layer: the files of earlier layers that it removes

# Runs share the layers of their code. Each task unpacks its own copy, which it may write to.
unpack_code() {
    if [[ -e code.sha256 ]]; then return 0; fi # an earlier attempt left it unpacked
    rm -rf unpacking && mkdir unpacking || return
    (cd unpacking && unpack_layers && list_checksums) >code.new || return
    if [[ -d workspace ]]; then # what an earlier attempt wrote stays
        tar -C unpacking -c . | tar -C workspace -x --skip-old-files && rm -rf unpacking || return
    else
        mv unpacking workspace || return
    fi
    mv code.new code.sha256
}

unpack_layers() {
    local layer
    for layer in "${code_layers[@]}"; do
        tar -xzf "$root/code/$layer.tar.gz" || return
        if [[ -e $REMOVED_LIST ]]; then xargs -0 -a "$REMOVED_LIST" rm -f -- "$REMOVED_LIST"; fi
    done
    find . -mindepth 1 -type d -empty -delete
    mkdir -p ".${workdir#/workspace}" # the folder where the script starts may have no files
}

# sha256sum escapes the names that this leaves out, so those files just stay in the workspace.
list_checksums() { find . -type f ! -path '*[[:cntrl:]\\]*' -exec sha256sum {} +; }

# Afterwards the workspace holds only what the job wrote.
remove_unchanged_code() (
    mv code.sha256 code.old 2>/dev/null && cd workspace || exit 0
    LC_ALL=C sha256sum -c ../code.old 2>/dev/null | sed -n 's/: OK$//p' | xargs -d '\n' rm -f --
    find . -name __pycache__ -prune -exec rm -rf {} +
    find . -mindepth 1 -type d -empty -delete
    rm ../code.old
)
