# shellcheck shell=bash
# Makes gc and the dropping of images spare the path $2, while the job of the run's folder $1 runs.
grep -qsxF -- "$2" "$1/needs" || printf '%s\n' "$2" >>"$1/needs"
