# shellcheck shell=bash
# Receives an image's chunk index, its bytes from $offset on, and then the line `install`. With a
# base, those are only the new bytes, and the instructions say how to put the image together. The
# base is only read. $crc is what `cksum` prints for the image, if its build has noted that.
image=$1 image_bytes=$2 index_bytes=$3 upload=$4 offset=$5 upload_bytes=$6 base=$7 instructions=$8
crc=$9
index=$upload.$$.chunks assembled=$upload.$$.whole
trap 'rm -f "$index" "$assembled"' EXIT

needed=$((upload_bytes - offset + (${#base} ? image_bytes : 0)))
free=$(($(stat -f -c '%a * %S' "${image%/*}")))
((needed < free)) || fail "No space left on device: the image needs $((needed >> 20)) MiB" \
    "in ${image%/*}, which has $((free >> 20)) MiB free."

copy() { dd status=none bs=1M iflag=fullblock,skip_bytes,count_bytes "$@"; }

# for_each_piece FUNCTION: calls FUNCTION FILE START LENGTH POSITION_IN_THE_IMAGE.
for_each_piece() {
    local source start length position=0
    local -A files=([base]=$base [upload]=$upload [zeros]=/dev/zero)
    while read -r source start length; do
        "$1" "${files[$source]}" "$start" "$length" "$position" || return
        position=$((position + length))
    done <<<"$instructions"
}

print_piece() { copy if="$1" skip="$2" count="$3"; }
write_piece() { copy if="$1" skip="$2" count="$3" of="$assembled" seek="$4" oflag=seek_bytes conv=notrunc; }
is_in_place() { [[ $1 == "$base" && $2 == "$4" ]]; }
write_if_moved() { is_in_place "$@" || write_piece "$@"; }
count_if_in_place() { if is_in_place "$@"; then bytes_in_place=$((bytes_in_place + $3)); fi; }

# Where it can, cp shares the base's blocks or lets the file server copy them. dd does neither.
write_image() {
    local bytes_in_place=0
    for_each_piece count_if_in_place
    if ((bytes_in_place > image_bytes * 3 / 4 && $(stat -c %s "$base") < free - upload_bytes)); then
        cp --reflink=auto "$base" "$assembled" && chmod 600 "$assembled" &&
            for_each_piece write_if_moved && truncate -s "$image_bytes" "$assembled"
    else
        for_each_piece write_piece
    fi
}

# A base that has vanished or was cut short is no error: ctk then sends the whole image.
stop_unless_base_is_lost() { if is_as_verified "$base"; then exit 1; fi; }

# cksum got --debug in coreutils 9, along with a speed of several GB/s.
has_fast_cksum() { cksum --debug </dev/null &>/dev/null; }

# The base was verified, and is untouched since. So what is left to find is an accident, in the
# upload, on the disk or in the choice of pieces, and a CRC misses only one in four billion.
assemble_and_check_crc() {
    write_image || stop_unless_base_is_lost
    [[ $(cksum <"$assembled") == "$crc $image_bytes" ]]
}

# Hashing is the slow half, so it has a core of its own and is not fed through the writer.
assemble_and_check_digest() {
    local writer digest
    write_image &
    writer=$!
    digest=$(for_each_piece print_piece | digest_of_input)
    wait "$writer" || { stop_unless_base_is_lost && return 1; }
    [[ $digest.sif == "${image##*/}" ]]
}

copy of="$index" count="$index_bytes" || exit
# Written by position, so that a receiver left over from a broken connection does no harm.
copy of="$upload" count=$((upload_bytes - offset)) seek="$offset" oflag=seek_bytes conv=notrunc || exit
(($(stat -c %s "$upload") >= upload_bytes)) || fail "The upload ended early."

result=$assembled is_right=no
if [[ ! $base ]]; then
    result=$upload
    if [[ $(digest_of_input <"$upload").sif == "${image##*/}" ]]; then is_right=yes; fi
elif [[ $crc ]] && is_as_verified "$base" && has_fast_cksum; then
    if assemble_and_check_crc; then is_right=yes; fi
else
    if assemble_and_check_digest; then is_right=yes; fi
fi

# The laptop may still be testing the image, and sends no line if it then does not want it.
if read -r order && [[ $order == install && $is_right == yes ]]; then
    mv -f "$index" "$image.chunks" && install_image "$result" "$image" || exit
    echo verified
fi
rm -f "$upload"
