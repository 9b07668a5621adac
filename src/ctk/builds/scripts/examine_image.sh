# shellcheck shell=bash
# Reads a SIF that is used where it is, and never writes to it. jobs/lib/pinned.sh comes first.
# Arguments: one of the functions below, ctk's folder, the image, and the function's own.
# shellcheck disable=SC2034  # pinned.sh uses $root
action=$1 root=$2 image=$3
shift 3

refuse() {
    echo "problem $*"
    exit 0
}

locate() {
    local said
    said=$(expand_path image "$image" 2>&1) || refuse "unset $said"
    expand_path image "$image"
    if ! said=$(stat -L -- "$image" 2>&1); then
        if [[ $said == *"Permission denied" ]]; then refuse "closed $(first_closed_folder)"; fi
        refuse "missing $image"
    fi
    image=$(realpath -- "$image") || exit
    if [[ $image == *$'\n'* ]]; then fail "The image's real path has a line break."; fi
    if [[ ! -f $image ]]; then refuse "folder $image"; fi
    head -c 1 -- "$image" &>/dev/null || refuse "unreadable $image"
    echo "path $image"
    echo "size $(stat -c %s -- "$image")"
    echo "digest $(known_digest "$image")"
}

# A link may lead through the closed folder, so links are followed as far as that is possible.
first_closed_folder() {
    local path
    path=$(realpath -m -- "$image" 2>/dev/null) || path=$image
    while [[ $path == /*/* && ! -e $path ]]; do path=${path%/*}; done
    echo "$path"
}

digest() {
    local digest
    { digest=$(learn_digest "$image"); } 3>&1 && echo "digest $digest"
    return 0
}

# part OFFSET COUNT
part() { dd if="$image" bs=64k iflag=skip_bytes,count_bytes skip="$1" count="$2" 2>/dev/null; }

# The next three take the program unsquashfs, and the offset of the image's filesystem.
# Only version 4.5 and later can print a file.
list() {
    [[ $("$1" -help 2>&1; "$1" -version 2>&1) =~ -cat|version\ 4\.[5-9] ]] || fail "$1 is too old."
    unpack "$1" "$2" -dest '' -ls "$image" | gzip -1
}

show() {
    unpack "$1" "$2" -no-wildcards -cat "$image" "${@:3}" 2>/dev/null
    return 0
}

# search PROGRAM OFFSET TEXT FILE: prints those of a binary file's strings that have this text.
search() {
    show "$1" "$2" "$4" | grep -azF -e "$3"
    return 0
}

unpack() { "$1" -processors 2 -data-queue 32 -frag-queue 32 -offset "$2" "${@:3}" </dev/null; }

PATH=$PATH:/usr/sbin:/sbin
"$action" "$@"
