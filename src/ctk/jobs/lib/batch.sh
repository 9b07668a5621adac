# shellcheck shell=bash
# Gives job.sh its functions. They run once for the job, on its first node.
source "${BASH_SOURCE[0]%/*}/attempt.sh"
source "${BASH_SOURCE[0]%/*}/code.sh"
source "${BASH_SOURCE[0]%/*}/rendezvous.sh"
source "${BASH_SOURCE[0]%/*}/steps.sh"
source "${BASH_SOURCE[0]%/*}/requeue.sh"

# Apptainer obeys these variables, so those of the person who submits would change the job.
forget_inherited_apptainer_settings() {
    local name
    for name in "${!APPTAINER@}" "${!SINGULARITY@}"; do
        case $name in
            *ENV_LD_PRELOAD | *_CONFIGDIR) ;; # sites set these on purpose
            *ENV_* | *_BIND* | *_MOUNT)
                say "ignoring the inherited \$$name"
                unset "$name"
                ;;
            *) unset "$name" ;;
        esac
    done
}
