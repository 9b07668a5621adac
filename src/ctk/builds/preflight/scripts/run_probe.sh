# shellcheck shell=bash
# Runs the probe on a login node. Its files, and the variables for it, are the tar file on stdin.
# Arguments: root, the runtime's source, the image, the most seconds, how many flags follow for the
# runtime, those flags, and the command.
root=$1 runtime_source=$2 image=$3 seconds=$4
flags=("${@:6:$5}")
shift $((5 + $5))

mkdir -p "$root" && folder=$(mktemp -d "$root/probe.XXXXXX") || exit
trap 'chmod -R u+rwX "$folder"; rm -rf "$folder"' EXIT
tar -xf - -C "$folder" && mkdir "$folder/work" || exit
if [[ ! -f $image ]]; then fail "the image is not there yet"; fi
load_runtime "$runtime_source" || fail "Apptainer cannot be loaded"

unset "${!APPTAINERENV_@}" "${!SINGULARITYENV_@}" {APPTAINER,SINGULARITY}_{BIND,BINDPATH,MOUNT}
prefix=APPTAINERENV_
# shellcheck disable=SC2154  # set by load_runtime
if [[ $runtime != */apptainer ]]; then prefix=SINGULARITYENV_; fi
while IFS= read -rd '' assignment; do export "$prefix$assignment"; done <"$folder/variables"

cd "$folder" || exit # so that the flags can name its parts, whatever characters its path has
timeout -k 5 "$seconds" "$runtime" --quiet exec "${flags[@]}" "$image" "$@" </dev/null 2>&1
exit 0
