# shellcheck shell=sh
# Passes a rank's output, or a launcher's, through relay.py on its way to the job's log.

# start_relay LABEL COPY HELD NOISE: afterwards, descriptor 4 leads to the relay.
# relay.py explains the arguments.
start_relay() {
    ctk_pipe=/tmp/.ctk/pipe.$$
    mkfifo "$ctk_pipe"
    # shellcheck disable=SC2094  # the pipe is open by the time that its name is removed
    (
        trap '' TERM INT HUP
        if ctk_python=$(command -v python3) && "$ctk_python" -IS /tmp/.ctk/relay.py "$@"; then exit; fi
        rm -f "$ctk_pipe"
        relay_without_python "$@"
    ) <"$ctk_pipe" &
    ctk_relay=$!
    exec 4>"$ctk_pipe"
}

# This holds nothing back, and shows a progress bar only when its line ends.
relay_without_python() {
    while IFS= read -r ctk_line || [ -n "$ctk_line" ]; do
        printf '%s\n' "$ctk_line" >>"$2"
        printf '%s%s\n' "$1" "$ctk_line"
    done
}

# Gives the relay a second to write the rest. A child that was left behind may keep it open.
end_relay() {
    exec 4>&-
    # The relay removes the pipe once it has started, which can take long on a busy node.
    while [ -e "$ctk_pipe" ] && kill -0 "$ctk_relay" 2>/dev/null; do sleep 0.02; done
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        if kill -0 "$ctk_relay" 2>/dev/null; then sleep 0.1; fi
    done
}

# show_held FILE
show_held() {
    if [ -e "$1" ]; then cat "$1" && rm -f "$1"; fi
}
