# shellcheck shell=bash
# Controls the build whose folder is $2. $1 names one of the functions below.
action=$1 folder=$2
shift 2
MOST_SECONDS_BETWEEN_QUERIES=60 # sites forbid running squeue every few seconds

# Prints `queued` while the build's job waits or runs, and `built` once it has left its report.
survey() {
    local job
    job=$(jobs_in "$folder") || exit
    if [[ $job ]]; then echo queued; elif [[ -f $folder/report.tgz ]]; then echo built; fi
}

# On stdin: the bundle. $1 is the script that builds it, and $2 the job script that starts that.
receive() {
    rm -rf "$folder" && mkdir -p "$folder" || exit
    printf '%s\n' '#!/bin/bash' "$1" >"$folder/build.sh"
    printf '%s' "$2" >"$folder/job.sh"
    cat >"$folder/bundle.tgz"
}

submit() {
    local earlier_ids # of builds of the same inputs that failed
    forget_slurm_settings # the user's default partition is for their jobs, and may have only GPUs
    earlier_ids=$(job_ids_in "$folder") || exit
    queue_job "$folder" "${earlier_ids//$'\n'/ }" || rm -f "$folder/bundle.tgz"
}

build_here() {
    forget_slurm_settings # ctk itself may be in a job, whose $SLURM_TMPDIR is not the build's
    cd "$folder" && bash job.sh </dev/null 2>&1 | tee log.txt
    return 0
}

# Prints the job's log as it grows, and its state until it starts. The log is cheap to read. Slurm is
# asked less and less often, but soon again once the job has noted its end.
follow() {
    local job=unknown shown=0 size pause=5 next_query=$SECONDS has_ended=
    while [[ $job ]]; do
        sleep 1
        if [[ ! $has_ended && -e $folder/ended ]]; then has_ended=yes pause=1 next_query=$SECONDS; fi
        if ((SECONDS >= next_query)); then
            job=$(jobs_in "$folder") || exit
            if ((shown == 0)); then echo "job $job"; fi
            next_query=$((SECONDS + pause))
            pause=$((2 * pause < MOST_SECONDS_BETWEEN_QUERIES ? 2 * pause : MOST_SECONDS_BETWEEN_QUERIES))
        fi
        size=$(stat -c %s "$folder/log.txt" 2>/dev/null) || size=0
        if ((size > shown)); then
            dd status=none if="$folder/log.txt" iflag=skip_bytes,count_bytes skip="$shown" \
                count=$((size - shown))
            shown=$size
        fi
    done
}

# Prints the report. The folder of a failed build keeps its log.
collect() {
    if [[ ! -f $folder/report.tgz ]]; then
        rm -f "$folder/bundle.tgz"
        fail "$(tail -n 24 "$folder/log.txt" 2>/dev/null || echo "The job ended before it started.")"
    fi
    cat "$folder/report.tgz" && rm -rf "$folder"
}

"$action" "$@"
