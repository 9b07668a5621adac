# shellcheck shell=bash
# This machine's half of the functions that every scheduler gives to ctk's scripts: see slurm.sh.
# There is no queue here. It accepts every job and lists none, and local.py starts the job.

report_jobs() { :; }
busy_folders() { :; }
job_ids_in() { :; }
test_job() { :; }
queue_job() { :; }
