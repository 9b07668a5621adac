# shellcheck shell=bash
# Removes these images, which one machine sent and can send again, unless somebody else wants them.
# Prints a line for each: `dropped`, `absent`, `kept` for good, `later`, or `needed` with a run's id.
root=$1 machine=$2
shift 2 # the rest are the images' names, HEX.sif
cd "$root/images" || exit
MINUTES_OF_AN_UPLOAD=2 # since its last write

# Sets $needs to `RUN NAME` lines: the images of the jobs that wait, run or are being submitted.
find_needs() {
    local folders
    folders=$(active_folders "$root") || return
    needs=$(sort -u <<<"$folders" | sed '/^$/d; s|$|/needs|' | xargs -d '\n' -r grep -Hs '\.sif$' |
        sed -E 's|^.*/([^/]*)/needs:.*/|\1 |')
    return 0
}

# Another machine may have no way to make the image again. Its runs' records name that machine.
is_used_by_another_machine() {
    local file
    while IFS= read -r file; do
        grep -qsF "\"machine\": \"$machine\"" "${file%/*}"/records/*/run.json /dev/null || return 0
    done < <(printf '%s\0' "$root"/runs/*/need[s] | xargs -0 grep -lsF -- "/$1")
    return 1
}

# Prints why the image has to stay, or else fails.
says_why_it_stays() {
    if [[ -e $1.keep ]]; then
        echo "kept $1"
    elif [[ $needs == *" $1"* ]]; then
        grep -F " $1" <<<"$needs" | sed 's/^/needed /'
    elif [[ $(find . -maxdepth 1 -name '*.part*' -mmin "-$MINUTES_OF_AN_UPLOAD") ]]; then
        echo "later $1" # that upload may be a delta from this image
    else
        return 1
    fi
}

# Freeing gigabytes takes seconds, and whoever closes the file last has to wait for that.
# shellcheck disable=SC2094  # the file is only held open
remove_without_waiting() { { rm -f "$1" && { sleep 1 &>/dev/null & }; } 3<"$1"; }

find_needs || slurm_is_down
trap '' HUP PIPE TERM # so that nothing stays hidden

# As in gc, an image is hidden first, and put back if a job turns out to have claimed it in that
# moment. A submission that finds it hidden sends it again.
hidden=()
for image; do
    if [[ ! -e $image ]]; then
        echo "absent $image"
    elif says_why_it_stays "$image"; then
        continue
    elif is_used_by_another_machine "$image"; then
        echo "kept $image"
    elif mv -fT "$image" "$image.removing"; then
        hidden+=("$image")
    fi
done
if ((${#hidden[@]} == 0)); then exit 0; fi

is_sure=yes
find_needs || is_sure=no
for image in "${hidden[@]}"; do
    if [[ $is_sure == no ]] || says_why_it_stays "$image"; then
        mv -fT "$image.removing" "$image"
    elif remove_without_waiting "$image.removing"; then
        if [[ ! -e $image ]]; then rm -f "$image".{chunks,verified}; fi
        echo "dropped $image"
    fi
done
[[ $is_sure == yes ]] || slurm_is_down
