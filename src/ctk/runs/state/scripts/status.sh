# shellcheck shell=bash
# Reports on many runs with one question to Slurm. $1 is `slurm` or `local`; then three words for
# each run: its folder, its job ids, and the folders of its unfinished tasks within it.
scheduler=$1
shift
shopt -s nullglob

ask_slurm() {
    local queue forgotten=() job
    forget_slurm_settings
    export SLURM_TIME_FORMAT=%s
    queue=$(squeue --noheader --all --array --states=all --user="$(id -u)" \
        --format='%i|%T|%r|%S|%Z') || slurm_is_down
    echo "queue ${queue//$'\n'/$'\n'queue }"
    while (($#)); do
        for job in $2; do
            [[ $'\n'$queue == *$'\n'"$job|"* ]] || forgotten+=("${job%_*}")
        done
        shift 3
    done
    ((${#forgotten[@]})) || return 0
    # Accounting is optional, and may be down.
    timeout 30 sacct --noheader --parsable2 --allocations --format=JobID,State,ExitCode,Start,WorkDir \
        --jobs="$(printf '%s\n' "${forgotten[@]}" | sort -u | paste -sd,)" 2>/dev/null |
        sed 's/^/account /'
}

# Each line as `line NAME:TEXT`.
show() { sed "s|^|line $1:|" && echo; }

report_task() {
    local notes=("$1"/attempts/*/{job,failure,gpus.*,use.*}) attempts=("$1"/attempts/*) rank
    local last=$1/attempts/${#attempts[@]}
    ((${#notes[@]} == 0)) || grep -Hs '' "${notes[@]}" | sed 's/^/line /'
    [[ ! -f $1/outputs/metrics.json ]] || head -c 100000 "$1/outputs/metrics.json" | show "$1/metrics"
    if [[ -f $1/log.txt ]] && ! grep -qsx 'exit_code 0' "$last/job"; then
        tail -c 8000 "$1/log.txt" | show "$1/log"
        if [[ -s $last/failure ]] && read -r _ rank <"$last/failure" && [[ -f $last/rank.$rank.log ]]; then
            tail -c 8000 "$last/rank.$rank.log" | show "$1/rank_log"
        fi
    fi
}

# Slurm first: a job that it calls finished has written its notes by the time they are read.
[[ $scheduler == local ]] || ask_slurm "$@"
while (($#)); do
    echo "run ${1##*/}"
    if cd "$1" 2>/dev/null; then
        for file in job_id.*; do show "./$file" <"$file"; done
        for file in cancelle[d] secret[s]; do echo "line ./$file:"; done
        for task in $3; do report_task "$task"; done
    fi
    shift 3
done
