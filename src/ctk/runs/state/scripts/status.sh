# shellcheck shell=bash
# Reports on many runs with one question to the scheduler. $1 is the ids of their unfinished jobs.
# Then come three words for each run: its folder, the folders of its unfinished tasks, and the
# folder of the task whose commands are wanted.
shopt -s nullglob

# Each line as `line NAME:TEXT`.
show() { sed "s|^|line $1:|" && echo; }

show_files() {
    if (($# > 0)); then grep -aHs '' "$@" | sed 's/^/line /'; fi
}

report_task() {
    local notes=("$1"/attempts/*/{job,failure,gpus.*,use.*}) attempts=("$1"/attempts/*) rank
    local last=$1/attempts/${#attempts[@]}
    show_files "${notes[@]}"
    if [[ -f $1/outputs/metrics.json ]]; then
        head -c 100000 "$1/outputs/metrics.json" | show "$1/metrics"
    fi
    if [[ -f $1/log.txt ]] && ! grep -qsx 'exit_code 0' "$last/job"; then
        tail -c 8000 "$1/log.txt" | show "$1/log"
        if [[ -s $last/failure ]] && read -r _ rank <"$last/failure" && [[ -f $last/rank.$rank.log ]]; then
            tail -c 8000 "$last/rank.$rank.log" | show "$1/rank_log"
        fi
    fi
}

# The scheduler first: a job that it calls finished has written its notes by the time they are read.
read -ra job_ids <<<"$1"
report_jobs "${job_ids[@]}"
shift
while (($#)); do
    echo "run ${1##*/}"
    if cd "$1" 2>/dev/null; then
        for file in job_id.*; do show "./$file" <"$file"; done
        # As patterns, these names are looked up afresh, where NFS would answer from its cache.
        for file in cancelle[d] secret[s]; do echo "line ./$file:"; done
        for task in $2; do report_task "$task"; done
        show_files "$3"/attempts/*/commands*
    fi
    shift 3
done
