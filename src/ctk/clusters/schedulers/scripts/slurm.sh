# shellcheck shell=bash
# Slurm's half of the functions that every scheduler gives to ctk's scripts.
# A job is known by its working directory, which is its folder: Slurm reuses job ids.

# report_jobs ID...: prints a `queue` line for each of the user's jobs, and an `account` line for
# each of these jobs that the queue has forgotten.
report_jobs() {
    local queue forgotten=() job
    forget_slurm_settings
    export SLURM_TIME_FORMAT=%s
    queue=$(squeue --noheader --all --array --states=all --user="$(id -u)" \
        --format='%i|%T|%r|%S,%e|%Z') || slurm_is_down
    # shellcheck disable=SC2001  # bash's own replacement takes quadratic time
    sed 's/^/queue /' <<<"$queue"
    report_runs_inside queue <<<"$queue"

    local -A is_listed=()
    while IFS='|' read -r job _; do is_listed[id$job]=yes; done <<<"$queue"
    for job; do
        # sacct would refuse the whole list for a run on the login node, which is no job.
        if [[ ! ${is_listed[id$job]} && $job != login-* ]]; then forgotten+=("${job%_*}"); fi
    done
    if ((${#forgotten[@]} == 0)); then return 0; fi
    # Accounting is optional, and may be down.
    queue=$(timeout 30 sacct --noheader --parsable2 --allocations \
        --format=JobID,State,ExitCode,Start,WorkDir \
        --jobs="$(printf '%s\n' "${forgotten[@]}" | sort -u | paste -sd,)" 2>/dev/null)
    # shellcheck disable=SC2001
    sed 's/^/account /' <<<"$queue"
    report_runs_inside account <<<"$queue"
}

# report_runs_inside KEY: for each held allocation among the jobs on stdin, reports the runs in its
# queue as if they were jobs. They share its state, unless it runs and they are not granted yet.
report_runs_inside() {
    local job state reason start folder entry run task own
    while IFS='|' read -r job state reason start folder; do
        if [[ $job == *_* || ! -d $folder/queue ]]; then continue; fi # an array is no allocation
        for entry in "$folder"/queue/[0-9]*-*; do
            IFS=- read -r _ run task <<<"${entry##*/}"
            own="$state|$reason|$start"
            if [[ $state == RUNNING && ! -e $folder/granted/${entry##*/} ]]; then
                own='PENDING|None|N/A'
                if compgen -G "$folder/granted/*" >/dev/null; then own='PENDING|AllocationBusy|N/A'; fi
            elif [[ $state == COMPLETED ]]; then
                own='CANCELLED|None|N/A' # the allocation's success says nothing of this run
            fi
            if [[ -e $entry ]]; then echo "$1 $job${task:+_$((10#$task))}|$own|${folder%/*}/$run"; fi
        done
    done
}

# Copies lines that end in a folder. After an allocation, it repeats the line for each run inside.
add_runs_inside() {
    local line entry run
    while IFS= read -r line; do
        echo "$line"
        for entry in "${line#*|}"/queue/[0-9]*-*; do
            IFS=- read -r _ run _ <<<"${entry##*/}"
            if [[ -e $entry ]]; then echo "${line%/*}/$run"; fi
        done
    done
}

# Prints the folder of each job that waits or runs.
busy_folders() (
    forget_slurm_settings
    squeue --noheader --all --user="$(id -u)" --format=%Z | uniq | add_runs_inside
)

# jobs_in FOLDER [SQUEUE OPTION]: prints `ID STATE (REASON)` for its jobs that wait or run.
jobs_in() (
    forget_slurm_settings
    queue=$(squeue --noheader --all "${@:2}" --user="$(id -u)" --format='%F %T (%r)|%Z' |
        uniq | add_runs_inside) || slurm_is_down
    while IFS='|' read -r job folder; do
        if [[ $folder == "$1" ]]; then echo "$job"; fi
    done <<<"$queue"
)

# job_ids_in FOLDER: prints the ids of its jobs that Slurm still knows, ended ones too.
job_ids_in() { jobs_in "$1" --states=all | cut -d' ' -f1; }

# test_job SCRIPT: prints `rejected` lines if Slurm would refuse the script.
test_job() {
    local said
    keep_users_defaults "$1"
    if said=$(sbatch --test-only "$1" 2>&1); then return 0; fi
    # A test also fails while nodes are down or just starting, when a real job would wait.
    if [[ $said != "allocation failure: "@(Requested|Required)\ @(node|partition)* ]]; then
        report_refusal "$said"
    fi
}

# queue_job FOLDER EARLIER_IDS [ID_TO_WAIT_FOR]: submits FOLDER/job.sh, and sets $job to its id.
# If Slurm refuses it, this prints `rejected` lines and fails.
queue_job() {
    local folder=$1 earlier_ids=$2 wait_for=$3 said status
    keep_users_defaults "$folder/job.sh"
    # shellcheck disable=SC2154  # $users_umask is set around every script
    said=$(cd "$folder" && umask "$users_umask" && sbatch --parsable \
        ${wait_for:+--dependency=afterok:"$wait_for" --kill-on-invalid-dep=yes} job.sh 2>&1 </dev/null)
    status=$?
    # Sites' wrappers add lines of their own.
    job=$(sed -nE 's/^(Submitted batch job )?([0-9]+)(;.*)?$/\2/p' <<<"$said")
    if [[ $status == 0 && $job =~ ^[0-9]+$ ]]; then return 0; fi

    # The job may have been queued although the answer was lost or garbled.
    job=$(job_ids_in "$folder" | first_new_id "$earlier_ids") || no_answer "$said"
    if [[ $job ]]; then return 0; fi
    if ((status == 0)); then no_answer "$said"; fi
    report_refusal "$said"
    return 1
}

# Forgets the user's SBATCH_ variables, except the defaults for which the script has no value.
keep_users_defaults() {
    local name kept=()
    for name in account partition qos reservation; do
        if ! grep -q "^#SBATCH --$name=" "$1"; then kept+=("SBATCH_${name^^}"); fi
    done
    forget_slurm_settings "${kept[@]}"
}

report_refusal() {
    if [[ $1 =~ timed\ out|Unable\ to\ contact|Zero\ Bytes|onnection|temporarily ]]; then
        no_answer "$1"
    fi
    echo "rejected ${1//$'\n'/$'\n'rejected }"
}

no_answer() {
    echo "$1" >&2
    slurm_is_down
}
