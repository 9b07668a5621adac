# shellcheck shell=bash
# Samples what the container uses, for `ctk show`.
source "${BASH_SOURCE[0]%/*}/common.sh"

TICKS_PER_SECOND=100 # in /proc, on every Linux
peak_pages=0 gpu_percent_sum=0 sample_count=0

measure_usage() {
    local ticks pages percent=0
    read -r ticks pages < <(ticks_and_pages) || return
    if ((gpus_per_node > 0)); then percent=$(gpu_percent); fi
    sample_count=$((sample_count + 1))
    gpu_percent_sum=$((gpu_percent_sum + percent))
    if ((pages > peak_pages)); then peak_pages=$pages; fi

    local cpu_seconds=$((ticks / TICKS_PER_SECOND))
    local peak_megabytes=$((peak_pages * $(getconf PAGESIZE) >> 20))
    echo "$cpu_seconds $peak_megabytes $((gpu_percent_sum / sample_count))" \
        >"$attempt_dir/use.${SLURM_LOCALID:-0}.$node_name"
}

# Adds up the processor time and the resident memory of everything that this script started.
ticks_and_pages() {
    cat /proc/[0-9]*/stat 2>/dev/null | awk -v top=$$ '
        { pid = $1; sub(/.*\) /, ""); parent[pid] = $2; cpu[pid] = $12 + $13 + $14 + $15; rss[pid] = $22 }
        END {
            for (pid in parent) {
                for (p = pid; p != top && p in parent;) p = parent[p]
                if (p == top) { ticks += cpu[pid]; pages += rss[pid] }
            }
            printf "%.0f %.0f\n", ticks, pages
        }'
}
