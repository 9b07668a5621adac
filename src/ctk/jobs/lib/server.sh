# shellcheck shell=bash
# Looks after the server of --service, on the first node: `node.sh serve`.
#
# USR1 tells it to stop the server. USR2 says that the job has succeeded, so the server may be about
# to end by itself. A TERM comes from Slurm, which has then sent one to the server too.
source "${BASH_SOURCE[0]%/*}/common.sh"
source "${BASH_SOURCE[0]%/*}/server_port.sh"
source "${BASH_SOURCE[0]%/*}/server_process.sh"
source "${BASH_SOURCE[0]%/*}/service.sh"

SECONDS_BETWEEN_REPORTS=30
SECONDS_TO_CLOSE_PORT=2 # after the job's success
MOST_SECONDS_TO_WRAP_UP=600

# serve CLAIM
serve() {
    local must_stop='' job_succeeded='' got_term=''
    trap 'must_stop=yes' USR1 HUP
    trap 'job_succeeded=yes' USR2
    trap 'must_stop=yes got_term=yes' TERM
    service_host=$MASTER_ADDR service_port=${1#*=}
    if is_port_in_use "$service_port"; then
        fail_for_port taken
        return
    fi
    echo $$ >"$private_dir/keeper.pid"
    start_server
    if wait_for_port && watch_server && [[ $job_succeeded ]]; then let_server_wrap_up; fi
    stop_server "$got_term"
    rm -f "$private_dir/keeper.pid"
}

# Fails if the server does. To exit with 0 is no failure: Flower's server does that before its clients.
# shellcheck disable=SC2034  # sample_if_due reads these
watch_server() {
    local now sample_at=0
    until is_stop_due || [[ $job_succeeded ]]; do
        if [[ ! $server_status ]] && has_server_exited; then
            if ((server_status != 0)); then
                fail_for_exit "while the job ran"
                return 1
            fi
            if ! find_server_pids; then say "the service has ended with exit code 0, and the job goes on"; fi
        fi
        printf -v now '%(%s)T' -1
        SLURM_LOCALID=service sample_if_due # so that the server counts in `ctk status` and `ctk show`
        nap 0.25
    done
    return 0
}

# A server that has closed its port is ending by itself, and may be saving the job's result.
let_server_wrap_up() {
    local began=$SECONDS reported=$SECONDS
    until is_stop_due || has_server_exited; do
        if ((SECONDS - began > SECONDS_TO_CLOSE_PORT)) && [[ $(listeners "$service_port") ]]; then return; fi
        if ((SECONDS - began >= MOST_SECONDS_TO_WRAP_UP)); then
            fail_service stuck 1 "the service has closed its port, but has not ended in $MOST_SECONDS_TO_WRAP_UP s"
            return
        fi
        if is_report_due; then say "waiting for the service to end ($((SECONDS - began)) s)"; fi
        nap 0.2
    done
    if ((server_status != 0)); then fail_for_exit "as the job ended"; fi
}

# `killed` means that watch.sh is ending the ranks, because the time limit is near.
is_stop_due() { [[ $must_stop || -e $attempt_dir/killed ]] || ! is_alive "$PPID"; }

# Keeps its time in the caller's $reported.
is_report_due() { ((SECONDS - reported >= SECONDS_BETWEEN_REPORTS)) && reported=$SECONDS; }

# fail_for_exit WHEN
fail_for_exit() {
    # Slurm's TERM may have reached the server a moment before this script.
    if ((server_status == EXIT_TERMINATED)); then nap 1; fi
    if is_stop_due; then return; fi
    if ((server_status == EXIT_STOPPED)) && has_stop_policy; then
        say "the service asks for the job to be run again"
        note_failure "$EXIT_STOPPED"
        end_ranks
    elif ((server_status == 0)); then
        fail_service ended 1 "the service ended $1"
    else
        fail_service died "$server_status" "the service failed with exit code $server_status $1"
    fi
}

# fail_service CAUSE EXIT_CODE MESSAGE: a rank that has failed earlier stays the job's cause.
fail_service() {
    say "$3"
    if note_failure "$2"; then note service "$1" "$service_port"; fi
    end_ranks
}

# After the warning, the ranks are saving their checkpoints, and end soon anyway.
end_ranks() {
    if [[ ! -e $attempt_dir/warned ]]; then touch "$attempt_dir/service.failed"; fi
}
