# shellcheck shell=bash
# Looks after programs in the folder $2. $1 names one of the functions below.
action=$1 folder=$2

survey() {
    if tool_is_sound "$folder"; then echo present; fi
}

# On stdin: a tar file with conda packages, their `hashes`, micromamba, and more files in `more.tgz`.
install() {
    mkdir -p "${folder%/*}" && work=$(mktemp -d "$folder.part.XXXXXX") || exit
    trap 'rm -rf "$work"' EXIT
    cd "$work" && tar -xmf - --no-same-owner || exit
    sha256sum --check --quiet hashes >&2 || fail "The packages were damaged on the way. Try again."
    if [[ ! -x micromamba ]]; then
        fail "No program can run from ${folder%/*}: that disk is mounted with noexec." \
            "Add the cluster again with --root DIR, on another disk."
    fi
    link_packages && tar -xzf more.tgz --no-same-owner -C new && fetch_wheels && finish && list_files || exit
    # Another laptop may have been quicker, and its jobs may be using that copy already.
    if tool_is_sound "$folder"; then return 0; fi
    if [[ -e $folder ]]; then mv -T "$folder" damaged || exit; fi
    mv -T new "$folder" || tool_is_sound "$folder"
}

# With an empty environment and a home of its own, it neither reads nor changes the user's conda.
link_packages() {
    local said
    { echo @EXPLICIT && sed 's|^[^ ]*  |./|' hashes; } >list || return
    said=$(env -i HOME="$work" PATH=/usr/bin:/bin ./micromamba create --yes --quiet --offline --no-rc \
        --no-pyc --root-prefix "$work/cache" --prefix "$work/new" --relocate-prefix "$folder" \
        --file list 2>&1 </dev/null) || fail "$said"
}

# The laptop sends this file where it cannot choose the wheels itself.
fetch_wheels() {
    if [[ ! -e new/requirements.txt ]]; then return 0; fi
    new/bin/python -I -m pip install --quiet --no-cache-dir --target new/packages \
        --requirement new/requirements.txt >&2 </dev/null
}

finish() (
    if [[ -e new/finish.sh ]]; then cd new && bash finish.sh >&2 </dev/null; fi
)

# A purge goes by the files' times, which are those of the packages. Python rewrites its bytecode.
list_files() (
    cd new && find . -exec touch -ch {} + &&
        find . -name __pycache__ -prune -o ! -type d -printf '%s %p\n' >../sizes && mv ../sizes .sizes
)

"$action"
