# shellcheck shell=bash
# Samples what the container uses: in all for `ctk show`, and at the moment for `ctk status`.
# The first samples compete with the job's start, so they start few programs.
source "${BASH_SOURCE[0]%/*}/common.sh"
source "${BASH_SOURCE[0]%/*}/gpus.sh"

TICKS_PER_SECOND=100 # in /proc, on every Linux
page_bytes='' peak_pages=0 gpu_percent_sum=0 gpu_ticks=0
last_ticks=0 last_uptime='' # of the sample before, both in ticks
declare -A gpu_busy_at      # the uptime at which each GPU last had work, by its id

measure_usage() {
    local ticks pages uptime gpu_words=() own=${SLURM_LOCALID:-0}.$node_name
    add_up_use
    read -r uptime _ </proc/uptime
    uptime=$((10#${uptime/./}))
    : "${page_bytes:=$(getconf PAGESIZE)}"
    if ((pages > peak_pages)); then peak_pages=$pages; fi

    # At the first sample, the container has had no time to use a GPU.
    if [[ $last_uptime ]] && ((uptime > last_uptime)); then
        if ((gpus_per_node > 0)); then measure_gpus; fi
        write_live_sample "$attempt_dir/live.$own"
    fi
    last_ticks=$ticks last_uptime=$uptime

    local gpu_percent=$((gpu_ticks > 0 ? gpu_percent_sum / gpu_ticks : 0))
    echo "$((ticks / TICKS_PER_SECOND)) $((peak_pages * page_bytes >> 20)) $gpu_percent" \
        >"$attempt_dir/use.$own"
}

# Adds `ID,PERCENT,MEGABYTES,TOTAL_MEGABYTES,IDLE_SECONDS` to $gpu_words for each of the job's GPUs.
# A figure that the driver does not give, such as a MIG slice's `[N/A]`, is left empty.
measure_gpus() {
    local gpu_rows node_gpu_rows row id percent used total idle sum=0 count=0
    query_gpus utilization.gpu,memory.used,memory.total || return
    for row in "${gpu_rows[@]}"; do
        IFS=, read -r id percent used total _ <<<"${row// /}"
        if [[ $percent =~ ^[0-9]+$ ]]; then
            sum=$((sum + percent)) count=$((count + 1))
            if ((percent > 0)) || [[ ! ${gpu_busy_at[$id]} ]]; then gpu_busy_at[$id]=$uptime; fi
            idle=$(((uptime - ${gpu_busy_at[$id]}) / TICKS_PER_SECOND))
        else
            percent='' idle='' gpu_busy_at[$id]=''
        fi
        gpu_words+=("$id,$percent,${used//[!0-9]/},${total//[!0-9]/},$idle")
    done
    # A sample counts for the time since the one before, since the first minute has many more.
    if ((count > 0)); then
        gpu_percent_sum=$((gpu_percent_sum + sum * (uptime - last_uptime) / count))
        gpu_ticks=$((gpu_ticks + uptime - last_uptime))
    fi
}

# The line is written over the one before, so that a reader never finds the file empty.
write_live_sample() {
    # The sum of the ticks falls when a process leaves the tree, as a daemon does.
    local cpu_percent=$((ticks > last_ticks ? 100 * (ticks - last_ticks) / (uptime - last_uptime) : 0))
    printf '%(%s)T %s %s %s\n' -1 "$cpu_percent" $((pages * page_bytes >> 20)) "${gpu_words[*]}" 1<>"$1"
}

# Sets $ticks and $pages: the processor time and the resident memory of everything that this script
# started. It starts no program and reads of no other process, since many tasks may share a node.
add_up_use() {
    local pids=($$) index line fields children list
    ticks=0 pages=0
    for ((index = 0; index < ${#pids[@]}; index++)); do
        read -r line <"/proc/${pids[index]}/stat" || continue # it has just ended
        IFS=' ' read -ra fields <<<"${line##*) }"
        ticks=$((ticks + fields[11] + fields[12] + fields[13] + fields[14])) pages=$((pages + fields[21]))
        for list in /proc/"${pids[index]}"/task/*/children; do
            children=()
            IFS=' ' read -ra children <"$list"
            pids+=("${children[@]}")
        done
    done
} 2>/dev/null
