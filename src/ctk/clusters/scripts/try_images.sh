# shellcheck shell=bash
# Runs the tiny images of the tar file on stdin, to see which the runtime reads and whether its
# mounts hang. A laptop that cannot pack images sends their files instead, as the folder `rootfs`.
# Arguments: root, the runtime's source, a program that exits, one that may hang and its seconds of patience,
# then the runtime's arguments up to the image.
root=$1 runtime_source=$2 exits=$3 may_hang=$4 patience=$5
shift 5

load_runtime "$runtime_source" || fail "Cannot load Apptainer."
unset "${!APPTAINERENV_@}" "${!SINGULARITYENV_@}" {APPTAINER,SINGULARITY}_{BIND,BINDPATH,MOUNT}
mkdir -p "$root" && folder=$(mktemp -d "$root/probe.XXXXXX") || exit
trap 'rm -rf "$folder"' EXIT
tar -xpf - -C "$folder" || exit

# A process that waits for a mount cannot end before the process behind that mount has.
end_family() {
    local child
    for child in $(pgrep -P "$1"); do end_family "$child"; done
    kill -KILL "$1"
}

hangs() {
    local deadline=$((2 * SECONDS + patience))
    "$@" &>/dev/null </dev/null &
    while kill -0 $! 2>/dev/null; do
        ((SECONDS <= deadline)) || { end_family $! 2>/dev/null; return 0; }
        sleep 0.05
    done
    return 1
}

# shellcheck disable=SC2154  # set by load_runtime
if [[ -d $folder/rootfs ]]; then
    "$runtime" build "$folder/gzip.sif" "$folder/rootfs" &>/dev/null </dev/null || exit 0
    for compression in zstd lz4; do
        "$runtime" build --mksquashfs-args "-comp $compression" "$folder/$compression.sif" \
            "$folder/rootfs" &>/dev/null </dev/null || rm -f "$folder/$compression.sif"
    done
fi
runs=
for image in "$folder"/*.sif; do
    SECONDS=0
    if said=$("$runtime" "$@" "$image" "$exits" 2>&1 </dev/null); then
        echo "reads $(basename "$image" .sif)"
        [[ $said != *"temporary sandbox"* ]] || echo "unpacks yes"
        runs=$image
    else
        echo "refusal $(sed $'s/\e\\[[0-9;]*m//g; /^$/d' <<<"$said" | tail -n 1)" # without colours
    fi
done
if [[ $runs ]] && hangs "$runtime" "$@" "$runs" "$may_hang"; then echo "hangs yes"; fi
