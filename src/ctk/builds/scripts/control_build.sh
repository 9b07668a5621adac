# shellcheck shell=bash
# Controls the build whose folder is $2. $1 names one of the functions below.
action=$1 folder=$2
shift 2
MOST_SECONDS_BETWEEN_QUERIES=60 # sites forbid running squeue every few seconds

# Prints `queued` while the build's job waits or runs, and `ended` once it has left an image.
survey() {
    local job
    job=$(jobs_in "$folder") || exit
    if [[ $job ]]; then echo queued; elif [[ -f $folder/succeeded ]]; then echo ended; fi
}

# Prints the number of the first of these job scripts that Slurm would take, or why it takes none.
choose() {
    local script number=0 said refusals=
    # Some sites refuse a job that is submitted from the home folder. gc knows a build by that file.
    mkdir -p "$folder" && cd "$folder" && touch build.sh || exit
    for script; do
        printf %s "$script" >"$folder/job.sh" || exit
        said=$(forget_gpu_defaults && test_job "$folder/job.sh") || exit
        if [[ ! $said ]]; then echo "chosen $number" && return; fi
        number=$((number + 1)) refusals+=$said$'\n'
    done
    cd / && rm -rf "$folder"
    printf %s "${refusals:-rejected No request fits the limits of the site.}"
}

# The user's default partition is for their training jobs, and may take only jobs with a GPU.
forget_gpu_defaults() {
    if ! grep -qE '^#SBATCH --(gres=gpu|gpus)' "$folder/job.sh"; then
        unset SBATCH_PARTITION SBATCH_RESERVATION
    fi
}

# On stdin: the bundle. Its files keep their modes, since a definition file may copy them.
receive() {
    remove "$folder" && mkdir -p "$folder" && tar -xzpf - --no-same-owner -C "$folder"
}

remove() { rm -rf "$@" 2>/dev/null || { chmod -R u+rwX "$@" && rm -rf "$@"; }; }

submit() {
    local earlier_ids # of builds of the same inputs that failed
    rm -f "$folder/outcome.json" # the login node's
    forget_gpu_defaults
    earlier_ids=$(job_ids_in "$folder") || exit
    queue_job "$folder" "${earlier_ids//$'\n'/ }" || keep_only_log
}

# here download|build: runs that part on this node, and ends it if ctk stops listening.
here() {
    forget_slurm_settings # ctk itself may be in a job, whose $SLURM_TMPDIR is not the build's
    cd "$folder" || exit
    trap '' PIPE
    bash job.sh "$1" </dev/null &> >(tee -a log.txt) &
    local pid=$!
    while kill -0 "$pid" 2>/dev/null; do
        echo 2>/dev/null || kill "$pid"
        sleep 0.1
    done
}

# Prints the job's log as it grows, and its state until it starts. The log is cheap to read. Slurm is
# asked less and less often, but soon again once the job has noted its end.
follow() {
    local job=unknown before shown size pause=5 next_query=$SECONDS has_ended=
    before=$(stat -c %s "$folder/log.txt" 2>/dev/null) || before=0 # the login node's part
    shown=$before
    while [[ $job ]]; do
        sleep 1
        if [[ ! $has_ended && -e $folder/ended ]]; then has_ended=yes pause=1 next_query=$SECONDS; fi
        if ((SECONDS >= next_query)); then
            job=$(jobs_in "$folder") || exit
            if ((shown == before)); then echo "job $job"; fi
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

# Prints what the builder has said of its work, and the end of the log.
report() {
    if [[ -s $folder/outcome.json ]]; then echo "outcome $(<"$folder/outcome.json")"; fi
    grep -as '^warning: ' "$folder/log.txt"
    tail -n 24 "$folder/log.txt" 2>/dev/null | sed 's/^/log /'
    return 0
}

collect() {
    report
    if [[ -f $folder/succeeded ]]; then remove "$folder"; else keep_only_log; fi
}

# The order may hold the password of a package index.
keep_only_log() { remove "$folder"/{order.json,recipe.lock,files,layout,code,built}; }

"$action" "$@"
