# shellcheck shell=bash
# Tidies up after runs that have ended: removes the secrets that a job could not remove itself, and
# keeps the final record. Four words for each run: its folder, its submission, how many minutes
# ago that must have been made, and the size of its record. The records are on stdin, as tar files.

# shellcheck disable=SC2154  # set by find_submission
is_over() {
    find_submission "$1"
    if [[ ! -d $1 ]] || ((latest > $2)) || is_being_submitted "$1"; then return 1; fi
    (($3 == 0)) || [[ ! $(find "$1"/tried.* "$1/job.sh" -mmin "-$3") ]]
}

# On a full disk the earlier record stays, and the job's own notes still say how it ended.
keep_record() {
    local incoming
    incoming=$(mktemp -d "$1/incoming.XXXXXX") || return
    tar -xmf - --no-same-owner -C "$incoming" && mkdir -p "$1/records/$2" &&
        mv -f "$incoming/records/$2"/* "$1/records/$2"
    rm -rf "$incoming"
}

while (($#)); do
    dd status=none bs=1M iflag=count_bytes,fullblock count="$4" | {
        if is_over "$@"; then
            remove_secrets "$1"
            if (($4 > 0)); then keep_record "$1" "$2"; fi
        fi
        cat >/dev/null # the next run's record starts after this one
    }
    shift 4
done
exit 0
