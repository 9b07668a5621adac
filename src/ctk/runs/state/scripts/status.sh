# shellcheck shell=bash
# Reports on many runs with one question to the scheduler. $1 is the ids of their unfinished jobs,
# and $2 how many bytes to send from the end of a log. Then come three words for each run: its
# folder, the folders of its unfinished tasks, and the folder of the task whose commands are wanted.
METRICS_BYTES=100001 # one more than ctk reads, so that it can tell when a file is too large

# Each line as `line NAME:TEXT`.
show() { sed "s|^|line $1:|" && echo; }

show_files() {
    if (($# > 0)); then grep -aHs '' "$@" | sed 's/^/line /'; fi
}

report_task() {
    local folder last=0 rank own_log
    for folder in "$1"/attempts/[1-9]*; do
        if ((${folder##*/} > last)); then last=${folder##*/}; fi
    done
    last=$1/attempts/$last
    show_files "$1"/cancelle[d] "$1"/attempts/*/{jo[b],failur[e],gpus.*,use.*,live.*}
    # A file that is older than the copy of --from holds the earlier run's figures.
    if [[ -f $1/outputs/metrics.json && ! $1/origin.copied -nt $1/outputs/metrics.json ]]; then
        head -c "$METRICS_BYTES" "$1/outputs/metrics.json" | show "$1/metrics"
    fi
    if [[ -f $1/log.txt ]] && ! grep -qsx 'exit_code 0' "$last/job"; then
        tail -c "$log_bytes" "$1/log.txt" | show "$1/log"
        rank=$(sed -n 's/^rank //p' "$last/job" 2>/dev/null)
        if [[ ! $rank && -s $last/failure ]]; then read -r _ rank <"$last/failure"; fi
        own_log=$last/rank.$rank.log
        if grep -qs '^service ' "$last/job"; then own_log=$last/service.log; fi # it failed first
        if [[ -f $own_log ]]; then tail -c "$log_bytes" "$own_log" | show "$1/rank_log"; fi
    fi
}

report_run() {
    local file task
    echo "line ./folder:"
    if is_being_submitted .; then echo "line ./submitting:"; fi
    for file in job_id.* tried.*; do echo "line ./$file:$(<"$file")"; done
    # As a pattern, this name is looked up afresh, where NFS would answer from its cache.
    for file in cancelle[d]; do echo "line ./$file:"; done
    if has_secrets .; then echo "line ./secrets:"; fi
    for task in $1; do report_task "$task"; done
    show_files "$2"/attempts/*/commands*
}

is_queued() { grep -E '^queue [^|]*\|(PENDING|RUNNING)' <<<"$report" | grep -F "|$1" >/dev/null; }

# The scheduler first: a job that it calls finished has written its notes by the time they are read.
read -ra job_ids <<<"$1"
log_bytes=$2
report=$(report_jobs "${job_ids[@]}")
if (($? == 75)); then slurm_is_down; fi
echo "$report"
printf 'now %(%s)T\n' -1
shift 2
while (($#)); do
    echo "run ${1##*/}"
    if cd "$1" 2>/dev/null; then
        report_run "$2" "$3"
        if [[ $(find needs -mtime +0 2>/dev/null) ]] && is_queued "$1"; then keep_from_purge "$1"; fi
    fi
    shift 3
done
exit 0
