# shellcheck shell=bash
# Put ahead of every script that ctk runs on a cluster. They need no more than bash 4.2.
set -o pipefail

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

# ctk reads this exit status as "Slurm did not answer; try again later".
slurm_is_down() { exit 75; }

# Slurm's commands take options from the environment, and a job passes on its own.
# Those that say which Slurm to ask stay, and so do those named in $@.
forget_slurm_settings() {
    local name
    for name in "${!SLURM_@}" "${!SBATCH_@}" "${!SRUN_@}" "${!SQUEUE_@}" "${!SACCT_@}" \
        "${!SINFO_@}" "${!SCANCEL_@}"; do
        if [[ " SLURM_CONF SLURM_CONF_SERVER SLURM_CLUSTERS SLURM_JWT $* " != *" $name "* ]]; then
            unset "$name"
        fi
    done
}

# Sets $runtime. $1 is the module that has it, or the folder of ctk's own, or empty.
load_runtime() {
    if [[ $1 == /*/tools/apptainer-* ]]; then
        [[ -x $1/bin/apptainer ]] && PATH=$1/bin:$PATH || return
    elif [[ $1 ]]; then
        module load "$1" >&2 || return
    fi
    # shellcheck disable=SC2034  # for the caller
    runtime=$(command -v apptainer || command -v singularity)
}

digest_of_input() {
    if command -v openssl >/dev/null; then
        openssl dgst -sha256 -r # several times faster than coreutils before 9.1
    else
        sha256sum
    fi | cut -c1-64
}

# Moves the verified file $1 to its place $2. The stamp spares later checks from reading it.
install_image() {
    chmod 400 "$1" && mv -f "$1" "$2" && stamp_of "$2" >"$2.verified"
}

stamp_of() { TZ=UTC stat -c '%s %y' "$1"; }

# Whether the image $1 has the size and the time that it had when it was verified.
is_as_verified() { [[ -f $1 && $(stamp_of "$1") == "$(cat "$1.verified" 2>/dev/null)" ]]; }

# Whether the image $1 is there and still has the digest that names it.
image_is_sound() {
    [[ -f $1 ]] || return
    if is_as_verified "$1"; then return 0; fi
    [[ $(digest_of_input <"$1").sif == "${1##*/}" ]] && stamp_of "$1" >"$1.verified"
}

# Whether the programs that ctk put in the folder $1 still have all of their files.
tool_is_sound() (
    cd "$1" && [[ -s .sizes && $(cut -d' ' -f2- .sizes | xargs -d '\n' stat -c '%s %n') == "$(<.sizes)" ]]
) 2>/dev/null

# first_new_id EARLIER_IDS: prints the first job id on stdin that is not one of those.
first_new_id() { awk -v earlier=" $1 " '!found && !index(earlier, " " $1 " ") { print; found = 1 }'; }

# expand_path VARIABLE PATH: sets VARIABLE to PATH, with a `~` or a $NAME at its start replaced.
# Nothing in PATH is ever run.
expand_path() {
    if [[ $2 == "~" || $2 == "~"/* ]]; then
        printf -v "$1" %s "$HOME${2:1}"
    elif [[ ! $2 =~ ^\$\{?([A-Za-z_][A-Za-z0-9_]*)\}?(/.*)?$ ]]; then
        printf -v "$1" %s "$2"
    elif [[ ${!BASH_REMATCH[1]} ]]; then
        printf -v "$1" %s "${!BASH_REMATCH[1]}${BASH_REMATCH[2]}"
    else
        echo "\$${BASH_REMATCH[1]}, used in $2, is not set." >&2
        return 1
    fi
}
