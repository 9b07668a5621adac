# shellcheck shell=bash
# Does for a run on the login node what Slurm does for a job: says that it runs, and cancels it.
# Both go through the run's folder, since ctk's next call may reach another login node.
source "${BASH_SOURCE[0]%/*}/common.sh"

SECONDS_BETWEEN_SIGNS_OF_LIFE=20
SECONDS_UNTIL_KILL=30
EXIT_KILLED=137

note_start_on_login() {
    note_time alive
    note job_id "login-$$"
    (supervise &>/dev/null &) # no child of the job, which waits for its children
}

supervise() {
    local next_sign=$((SECONDS + SECONDS_BETWEEN_SIGNS_OF_LIFE)) kill_at='' marker
    while kill -0 $$; do
        marker=("$run_dir"/cancelle[d]) # as a pattern, because of NFS
        if [[ ${marker[0]} && ! $kill_at ]]; then
            kill_at=$((SECONDS + SECONDS_UNTIL_KILL))
            kill -TERM $$
        elif [[ $kill_at ]] && ((SECONDS >= kill_at)); then
            note terminated yes
            break
        fi
        if ((SECONDS >= next_sign)); then
            next_sign=$((SECONDS + SECONDS_BETWEEN_SIGNS_OF_LIFE))
            note_time alive
        fi
        nap_unless_ended 1 $$
    done
    # Sites kill processes that use too much of a login node.
    if ! grep -q '^exit_code ' "$attempt_dir/job"; then
        rm -f "$task_dir/secrets"
        note_end "$EXIT_KILLED"
    fi
    kill -KILL -- -$$ # the job's process group: all that it has left running, and this
}

# The image's certificates lack those of a site's proxy, so a download gets the node's.
pass_certificates() {
    local file
    for file in "$SSL_CERT_FILE" /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt; do
        if [[ -f $file ]] && cat "$file" >"$scratch/.ctk/certificates"; then
            pass {SSL_CERT_FILE,REQUESTS_CA_BUNDLE,CURL_CA_BUNDLE,GIT_SSL_CAINFO}=/tmp/.ctk/certificates
            return
        fi
    done
}
