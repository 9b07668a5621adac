# shellcheck shell=bash
# For `ctk doctor`: the state of ctk's folder $1, and what the user's environment would add to jobs.
if file=$(mktemp "$1/doctor.XXXXXX" 2>&1) && echo text >"$file"; then
    echo "free $(($(stat -f -c '%a * %S' "$1")))"
else
    echo "unwritable $file"
fi
rm -f "$file"
for name in "${!APPTAINER@}" "${!SINGULARITY@}" "${!SBATCH_@}"; do echo "inherited $name"; done
