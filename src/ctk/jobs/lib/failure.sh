# shellcheck shell=bash
# Ends an attempt's log with what went wrong among its ranks, once.
source "${BASH_SOURCE[0]%/*}/common.sh"

# report_ranks FIRST_TO_FAIL: the argument is empty if no rank is known to have failed.
report_ranks() {
    local rank=$1
    if ((exit_code == 0)); then
        check_own_launcher
    elif [[ -e $attempt_dir/warned ]] && is_death_by_stop_signal "$exit_code"; then
        note died_of "$stop_signal"
        say "warning: rank ${rank:-0} died of $stop_signal, because it has no handler for it." \
            "So it saved no checkpoint then, and its work since its last one is lost."
    elif ((exit_code != EXIT_STOPPED)); then
        show_first_error "$rank"
    fi
}

is_death_by_stop_signal() { [[ $stop_signal ]] && (($1 == 128 + $(kill -l "$stop_signal"))); }

rank_with_oldest_traceback() {
    local file oldest=''
    for file in "$attempt_dir"/held.*; do
        if [[ ! $oldest || $file -ot $oldest ]]; then oldest=$file; fi
    done
    echo "${oldest##*.}"
}

# relay.py has held back each rank's traceback. The others are still in the ranks' own logs.
show_first_error() {
    local file others=()
    for file in "$attempt_dir"/held.*; do
        if [[ $file != */held.$1 ]]; then others+=("${file##*.}"); fi
    done
    if ((${#others[@]} > 0)); then
        say "later errors of ${#others[@]} other rank(s) are left out: see 'ctk logs --rank ${others[0]}'"
    fi
    if [[ -e $attempt_dir/held.$1 ]]; then cat "$attempt_dir/held.$1" >&2; fi
}

# The command has exited with 0, but that is up to the user's shell script.
check_own_launcher() {
    local status rank launched=("$attempt_dir"/launched.*)
    if read -r status rank 2>/dev/null <"$attempt_dir/rank_failure"; then
        show_first_error "$rank"
        say "warning: rank $rank failed with exit code $status, but the command went on and exited with 0"
    elif [[ $launcher == own ]] && ((node_count > 1 && ${#launched[@]} < node_count)); then
        say "warning: ctk saw no torchrun, accelerate or deepspeed join the nodes," \
            "so each node may have run a separate copy"
    fi
}
