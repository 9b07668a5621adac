# shellcheck shell=bash
# Controls the build whose folder is $2. $1 names one of the functions below.
action=$1 folder=$2
shift 2
job_name=ctk-build-${folder##*/}
MOST_SECONDS_BETWEEN_QUERIES=15
forget_slurm_settings

# Prints the job's id and state while Slurm has it. The name finds it even if sbatch's reply was lost.
queued_job() {
    squeue --noheader --user "$(id -un)" --name "$job_name" --format '%i %T (%r)' || slurm_is_down
}

survey() {
    local job
    job=$(queued_job) || exit
    if [[ $job ]]; then echo queued; elif [[ -f $folder/report.tgz ]]; then echo built; fi
}

# On stdin: the bundle. $1 is the script that builds it.
receive() {
    rm -rf "$folder" && mkdir -p "$folder" || exit
    printf '%s\n' '#!/bin/bash' "$1" >"$folder/build.sh"
    cat >"$folder/bundle.tgz"
}

# The arguments are sbatch's options, the script, and its arguments.
submit() {
    cd "$folder" && sbatch "$@" </dev/null
}

build_here() {
    cd "$folder" && bash "$@" </dev/null 2>&1 | tee log.txt
    return 0
}

# Prints the job's log as it grows, and its state until it starts.
follow() {
    local job=unknown shown=0 size pause=1
    while [[ $job ]]; do
        sleep "$pause"
        ((pause >= MOST_SECONDS_BETWEEN_QUERIES)) || pause=$((1 + SECONDS / 10))
        job=$(queued_job) || exit
        size=$(stat -c %s "$folder/log.txt" 2>/dev/null) || size=0
        if ((size > shown)); then
            dd status=none if="$folder/log.txt" iflag=skip_bytes,count_bytes skip="$shown" \
                count=$((size - shown))
            shown=$size
        elif ((size == 0)); then
            echo "job $job"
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
