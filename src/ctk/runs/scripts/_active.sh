# shellcheck shell=bash
# active_folders ROOT: prints the folder of each job that waits, runs or is being submitted.
# Runs that are being submitted are read first: they join the queue afterwards.
active_folders() {
    local lock
    for lock in "$1"/runs/*/submittin[g]; do
        if is_being_submitted "${lock%/*}"; then echo "${lock%/*}"; fi
    done
    busy_folders
}
