# shellcheck shell=bash
# Takes away what the site binds at the places where this job mounts something of its own.
source "${BASH_SOURCE[0]%/*}/common.sh"
source "${BASH_SOURCE[0]%/*}/places.sh"

# Adds to $mounts. The site's binds at all other places stay.
override_site_binds() {
    local places=(/tmp) trees=(/.ctk /workspace /outputs) dataset_places index name
    for ((index = 1; index < ${#binds[@]}; index += 3)); do places+=("${binds[index]%/}"); done
    list_dataset_places
    trees+=("${dataset_places[@]}")
    # In a /data that the site has bound, Apptainer cannot make the datasets' mount points.
    if has_dataset_in /data && ! is_jobs_place /data; then
        places+=(/data)
        skip_configured_data
    fi

    # A bind in apptainer.conf is simply covered by the job's. One in these variables would win.
    for name in {APPTAINER,SINGULARITY}_BIND{,PATH}; do
        if [[ ${!name} ]]; then drop_from_bind_variable "$name"; fi
    done
    for name in {APPTAINER,SINGULARITY}_MOUNT; do
        if [[ ${!name} ]]; then drop_from_mount_variable "$name"; fi
    done
}

# is_jobs_place DESTINATION: whether it is one of $places, or in one of $trees.
is_jobs_place() {
    local destination=${1%/} place
    for place in "${places[@]}"; do
        if [[ $destination == "$place" ]]; then return 0; fi
    done
    for place in "${trees[@]}"; do
        if [[ $destination/ == "$place"/* ]]; then return 0; fi
    done
    return 1
}

skip_configured_data() {
    # The option would replace the site's variable. It matches a `bind path` only as that is spelled.
    local of_site=${APPTAINER_NO_MOUNT:-$SINGULARITY_NO_MOUNT}
    mounts+=(--no-mount "/data,/data/${of_site:+,$of_site}")

    # `mount hostfs` can only be turned off as a whole, so an empty folder covers its /data.
    if is_mount_point /data && mounts_all_filesystems; then
        mounts+=(--scratch /data)
        if [[ $HOME == /data/* ]]; then bind_path "$HOME" "$HOME"; fi
    fi
}

is_mount_point() { grep -Eqs "^([^ ]+ ){4}$1 " /proc/self/mountinfo; }

mounts_all_filesystems() {
    local file=${APPTAINER_CONFIG_FILE:-$SINGULARITY_CONFIG_FILE}
    if [[ ! $file ]]; then file=$("$runtime" buildcfg | sed -n 's/^[A-Z]*_CONF_FILE=//p'); fi
    grep -Eqs '^\s*mount hostfs\s*=\s*yes' "$file"
}

# The variable holds SOURCE[:DESTINATION[:OPTIONS]], with commas between binds and between options.
drop_from_bind_variable() {
    local entry entries kept='' is_kept=yes destination
    IFS=, read -ra entries <<<"${!1//\\,/$'\1'}" # a comma in a path has a backslash before it
    for entry in "${entries[@]}"; do
        read -r entry <<<"$entry" # without the spaces around it
        if [[ $entry != @(ro|rw|id=*|image-src=*) ]]; then
            destination=${entry#*:}
            is_kept=yes
            if is_dropped "${destination%%:*}"; then is_kept=''; fi
        fi
        if [[ $is_kept && $entry ]]; then kept+=,${entry//$'\1'/\\,}; fi
    done
    export "$1=${kept#,}"
}

# The variable has a line of CSV for each mount.
drop_from_mount_variable() {
    local line kept='' destination='(^|,)"?(destination|dst|target)=([^,"]*)'
    while IFS= read -r line; do
        if [[ $line =~ $destination ]] && is_dropped "${BASH_REMATCH[3]}"; then continue; fi
        kept+=$'\n'$line
    done <<<"${!1}"
    export "$1=${kept#$'\n'}"
}

# is_dropped DESTINATION: tells the user too, once for the job.
is_dropped() {
    is_jobs_place "$1" || return
    if ((${SLURM_PROCID:-0} == 0)); then say "this job's own $1 takes the place of the site's"; fi
}
