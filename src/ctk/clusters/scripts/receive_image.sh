# shellcheck shell=bash
# Receives an image's chunk index and then its bytes from $offset on. With a base, those are only
# the new bytes, and the instructions say how to put the image together. The base is only read.
image=$1 image_bytes=$2 index_bytes=$3 upload=$4 offset=$5 upload_bytes=$6 base=$7 instructions=$8
index=$upload.$$.chunks assembled=$upload.$$.whole
trap 'rm -f "$index" "$assembled"' EXIT

needed=$((upload_bytes - offset + (${#base} ? image_bytes : 0)))
free=$(($(stat -f -c '%a * %S' "${image%/*}")))
((needed < free)) || fail "No space left on device: the image needs $((needed >> 20)) MiB" \
    "in ${image%/*}, which has $((free >> 20)) MiB free."

copy() { dd status=none bs=1M "$@"; }

assemble() {
    local source start length
    while read -r source start length; do
        if [[ $source == base ]]; then source=$base; else source=$upload; fi
        copy if="$source" iflag=skip_bytes,count_bytes skip="$start" count="$length" || return
    done <<<"$instructions"
}

copy of="$index" iflag=count_bytes,fullblock count="$index_bytes" || exit
# Written by position, so that a receiver left over from a broken connection does no harm.
copy of="$upload" iflag=fullblock oflag=seek_bytes seek="$offset" conv=notrunc || exit
(($(stat -c %s "$upload") >= upload_bytes)) || fail "The upload ended early."

if [[ -n $base ]]; then
    # Hashing is the slow half, so it has a core of its own and is not fed through the writer.
    assemble >"$assembled" &
    writer=$!
    digest=$(assemble | digest_of_input)
    wait "$writer" || { [[ -f $base ]] && exit 1; }
    result=$assembled
else
    digest=$(digest_of_input <"$upload")
    result=$upload
fi

if [[ $digest.sif == "${image##*/}" ]]; then
    mv -f "$index" "$image.chunks" && install_image "$result" "$image" || exit
    echo verified
fi
rm -f "$upload"
