# shellcheck shell=bash
# Runs the container, measures its use, and ends it when the job has to end.
source "${BASH_SOURCE[0]%/*}/common.sh"

watch_container() {
    local signalled='' told term_at=$((1 << 62)) kill_at=$((1 << 62)) look_at=0 now
    local terminated='' warns=''
    trap 'signalled=yes terminated=yes' TERM INT
    if has_stop_policy && on_slurm; then
        warns=yes
        local end=$(($(date +%s) + ${limit_seconds:-10 ** 9})) preempted=
        ask_for_end
    fi
    "$@" &
    local pid=$!
    while kill -0 "$pid" 2>/dev/null; do
        printf -v now '%(%s)T' -1
        told=$signalled signalled=''
        if [[ $warns ]]; then
            if [[ $told || (! -e $private_dir/warned.$pid && ($preempted || $now -ge $((end - warn_seconds)))) ]]; then
                warn_ranks
            fi
        else
            [[ ! $told ]] || term_at=$now
        fi
        if ((now >= term_at)); then
            term_at=$((1 << 62))
            ((kill_at < now + 20)) || kill_at=$((now + 20))
            if has_stop_policy; then
                [[ $terminated ]] || touch "$attempt_dir/killed"
            fi
            signal_ranks TERM || kill -TERM "$pid"
        fi
        ((now < kill_at)) || signal_ranks KILL || kill -KILL "$pid"
        [[ ! $told ]] || keep_files # now, in case Slurm's KILL comes before the container ends
        if ((now >= look_at)); then
            look_at=$((now + (SECONDS < 60 ? 1 : 10)))
            measure_usage
            if [[ $warns ]]; then
                [[ ! $(echo "$attempt_dir"/preempte[d]) ]] || preempted=yes # a glob defeats NFS's cache
            fi
        fi
        sleep 0.2 &
        wait $!
    done
    wait "$pid"
    local status=$?
    if [[ $start_with == srun && $terminated ]]; then
        # No further step can start, and srun would answer an error by killing the other nodes.
        ((status == 0)) || note_failure "$status"
        ((${SLURM_LOCALID:-0})) || finish
        return 0
    fi
    return "$status"
}

# The ranks alone: not torchrun, not their DataLoader workers, not the image's mount.
signal_ranks() {
    local file found=1
    for file in "$private_dir"/pid."${SLURM_LOCALID:-0}".*; do
        kill "-$1" "$(<"$file")" 2>/dev/null && found=0
    done
    return "$found"
}

# A preemption's grace time moves the end. A job that is no longer running has reached it.
ask_for_end() {
    local answer
    answer=$(SLURM_TIME_FORMAT=%s timeout 20 squeue --noheader --states=RUNNING --format='%A %e' \
        --jobs="$SLURM_JOB_ID") || return
    answer=$(sed -n "s/^$SLURM_JOB_ID //p" <<<"$answer")
    [[ ! ${answer:-0} =~ ^[0-9]+$ ]] || end=${answer:-0}
}

warn_ranks() {
    ask_for_end
    [[ $told || $preempted ]] || ((now >= end - warn_seconds)) || return 0 # the limit was raised
    local margin=$(((end - now) / 3 < 30 ? (end - now) / 3 : 30))
    term_at=$((end - margin)) kill_at=$((margin > 0 ? end - margin / 2 : now + 20))
    [[ ! -e $private_dir/warned.$pid ]] || return 0
    say "time to checkpoint"
    touch "$private_dir/stop" "$private_dir/warned.$pid" "$attempt_dir/warned"
    [[ ! $stop_signal ]] || signal_ranks "$stop_signal"
}
