# shellcheck shell=bash
# The digest of an image that is used where it is, and that its owner can change at any time.
# It is worked out once, and kept in $root/hashed/ with the file's size and times.
# ctk also sends this file to the login node, so it needs no other.
# shellcheck disable=SC2154  # the caller sets $root

HASHED_BLOCK_MIB=64

# No program can set the second time back, as `cp -p` does with the first.
size_and_times() { TZ=UTC stat -Lc '%s %y %z' -- "$1"; }

digest_note() { echo "$root/hashed/$(printf %s "$1" | sha256sum | cut -c1-32)"; }

# known_digest FILE: fails if the file was never hashed, or has been touched since.
known_digest() {
    local digest stamp
    read -r digest stamp <"$(digest_note "$1")" && [[ $stamp == "$(size_and_times "$1")" ]] && echo "$digest"
} 2>/dev/null

# learn_digest FILE: fails if the file changes meanwhile. Descriptor 3 gets a line for each block.
learn_digest() {
    local stamp digest note
    # Lustre's times have whole seconds, so a second change in the same second would not show.
    if [[ $(find -L "$1" -maxdepth 0 -cmin -0.03) ]]; then sleep 1; fi
    stamp=$(size_and_times "$1") && digest=sha256:$(in_blocks "${stamp%% *}" <"$1" | sha256_of_input) || return
    [[ $stamp == "$(size_and_times "$1")" ]] || return
    note=$(digest_note "$1")
    {
        mkdir -p "${note%/*}" && echo "$digest $stamp" >"$note.$HOSTNAME.$$" && mv -f "$note.$HOSTNAME.$$" "$note"
    } 2>/dev/null # a full disk only costs the time to hash it again
    echo "$digest"
}

# in_blocks BYTES: copies its input.
in_blocks() {
    local blocks
    for ((blocks = ($1 >> 20) / HASHED_BLOCK_MIB; blocks > 0; blocks--)); do
        dd bs=1M count="$HASHED_BLOCK_MIB" iflag=fullblock 2>/dev/null || return
        echo "read $((HASHED_BLOCK_MIB << 20))" >&3
    done
    cat
}

sha256_of_input() {
    if command -v openssl >/dev/null; then openssl dgst -sha256 -r; else sha256sum; fi | cut -c1-64
}

# require_pinned_image: says why, if the job's image is no longer the file that was submitted.
require_pinned_image() {
    if [[ ! $image_digest ]]; then return 0; fi
    if [[ ! -f $image || ! -r $image ]]; then
        say "the image is missing or cannot be read on this node: $image"
        return 1
    fi
    if [[ $(known_digest "$image" || learn_digest "$image" 3>/dev/null) != "$image_digest" ]]; then
        say "the image has changed since the run was submitted: $image"
        return 1
    fi
}
