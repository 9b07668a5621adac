# shellcheck shell=bash
# In place of the functions of slurm.sh that submit: the job starts now, on this node.

test_job() { :; }
job_ids_in() { :; }

# queue_job FOLDER: starts FOLDER/job.sh so that it outlives the connection, and sets $job.
queue_job() {
    (
        trap - HUP PIPE
        forget_slurm_settings # ctk itself may be in a job, whose variables are not this run's
        # shellcheck disable=SC2154  # $users_umask is set around every script
        cd "$1" && umask "$users_umask" && exec setsid bash job.sh >>log.txt 2>&1
    ) </dev/null &>/dev/null &
    job=login-$!
    # Only the job's notes say that it runs.
    while kill -0 $! 2>/dev/null && ! grep -qsx "job_id $job" "$1"/attempts/*/job /dev/null; do
        sleep 0.05
    done
}
