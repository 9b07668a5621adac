# shellcheck shell=bash
# In place of the functions of slurm.sh that submit: a held allocation has a queue of its own, which
# is a folder. jobs/lib/hold.sh serves it.
# shellcheck disable=SC2154  # request.sh sets the names that start with `wanted`

test_job() { :; }

# queue_job FOLDER: sets $job to the allocation's id. If that has ended, it prints `released` and fails.
queue_job() {
    local state task entry entries=()
    # shellcheck source=/dev/null
    source "$1/request.sh" || exit
    job=$(jobs_in "$wanted_allocation") || exit
    read -r job state _ <<<"$job"

    entry=$wanted_allocation/queue/$(date +%s%N)-${1##*/}
    for task in $wanted_tasks; do printf -v "entries[${#entries[@]}]" '%s-%07d' "$entry" "$task"; done
    if [[ $state != @(PENDING|CONFIGURING|RUNNING|SUSPENDED|SIGNALING) || ! -d ${entry%/*} ]]; then
        echo released
        return 1
    fi
    if [[ ! -d $1/lib ]]; then cp -R "$wanted_allocation/lib" "$1" || exit; fi
    for entry in "${entries[@]:-$entry}"; do
        if ! : >"$entry"; then
            rm -f "${entry%/*}"/*-"${1##*/}"*
            if [[ -d ${entry%/*} ]]; then echo "rejected the disk is full"; else echo released; fi
            return 1
        fi
    done
    if [[ $state == RUNNING ]]; then wake_allocation "$job"; fi
}

# The allocation looks at its queue every few seconds. This makes it look now. A process that does
# not expect URG ignores it.
wake_allocation() (
    forget_slurm_settings
    timeout 5 scancel --batch --signal=URG "$1" &>/dev/null || true
)
