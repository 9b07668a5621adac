# shellcheck shell=bash
# Sends signals to the ranks in the container. watch.sh decides when.
source "${BASH_SOURCE[0]%/*}/common.sh"

SECONDS_TO_NOTICE=3 # by then, every task knows that the warning is due
declare -A got_stop_signal=() # by process id

# Ranks that save a checkpoint together in a signal's handler, as Lightning's do, have to get the
# signal at the same moment. The first task to notice chooses that moment for all.
wait_for_other_tasks() {
    local moment left tries=0
    (set -o noclobber && echo $(($(date +%s) + SECONDS_TO_NOTICE)) >"$attempt_dir/warned") 2>/dev/null
    until read -r moment <"$attempt_dir/warned" || ((++tries > 10)); do sleep 0.05; done
    left=$((${moment:-0} * 1000 - $(date +%s%3N)))
    if ((left > 0 && left <= SECONDS_TO_NOTICE * 1000)); then sleep "${left}e-3"; fi
}

# send_stop_signal always|if_handled: to each rank that has not had it yet. A rank that starts after
# the warning gets it once it has a handler, so that it can still save its work or finish it.
send_stop_signal() {
    local pid
    for pid in $(pids_to_warn); do
        if [[ ${got_stop_signal[$pid]:-} ]]; then continue; fi
        if [[ $1 == if_handled ]] && ! handles_stop_signal "$pid"; then continue; fi
        got_stop_signal[$pid]=yes
        kill "-$stop_signal" "$pid" 2>/dev/null
    done
}

# A shell script that has a trap for the signal decides itself what its ranks get.
pids_to_warn() {
    if has_trait traps_signal; then cat "$private_dir/launcher.pid" 2>/dev/null; else rank_pids; fi
}

# handles_stop_signal PID: Linux lists the handled signals as a mask, with signal 1 in its lowest bit.
handles_stop_signal() {
    local mask
    mask=$(sed -n 's/^SigCgt:\s*//p' "/proc/$1/status" 2>/dev/null)
    ((16#${mask:-0} >> ($(kill -l "$stop_signal") - 1) & 1))
}

# Fails if there was no rank.
signal_ranks() {
    local pid status=1
    for pid in $(rank_pids); do
        if kill "-$1" "$pid" 2>/dev/null; then status=0; fi
    done
    return "$status"
}

signal_launcher() { [[ -s $private_dir/launcher.pid ]] && kill "-$1" "$(<"$private_dir/launcher.pid")"; } 2>/dev/null

# The ranks alone: not torchrun, not their DataLoader workers, and not the process that serves the
# image.
rank_pids() { cat "$private_dir"/pid."${SLURM_LOCALID:-0}".* </dev/null 2>/dev/null; }
