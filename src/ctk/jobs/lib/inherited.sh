# shellcheck shell=bash
# Forgets the Apptainer variables of the person who submitted the job: Apptainer obeys them, so they
# would change the job. This runs before the site's set-up, whose own variables have to stay.
for ctk_name in "${!APPTAINER@}" "${!SINGULARITY@}"; do
    case $ctk_name in
        *ENV_LD_PRELOAD | *_CONFIGDIR) ;; # sites set these on purpose
        *ENV_* | *_BIND* | *_MOUNT)
            echo "ctk: ignoring the inherited \$$ctk_name" >&2
            unset "$ctk_name"
            ;;
        *) unset "$ctk_name" ;;
    esac
done
