# shellcheck shell=bash
# The markers of `ctk cancel`: one for the whole run, and with --task one in each task's folder.
source "${BASH_SOURCE[0]%/*}/common.sh"

# was_cancelled [RUN_DIR TASK_DIR]
was_cancelled() {
    # As patterns, the names are looked up afresh, where NFS would answer from its cache.
    local markers=("${1:-$run_dir}"/cancelle[d] "${2:-$task_dir}"/cancelle[d])
    [[ ${markers[0]} ]]
}
