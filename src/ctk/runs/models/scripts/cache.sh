# shellcheck shell=bash
# Writes to a model's folder, $2, in a Hugging Face cache. $1 names one of the functions below.
# A download is in blobs/BLOB.part until it has been checked. It is written by position, so two
# laptops, or a receiver that is left from a broken connection, do each other no harm.
action=$1 folder=$2
shift 2
# shellcheck disable=SC2154  # set around every script. The user may share the cache with others
umask "$users_umask"

# The mark tells gc that ctk made the folder.
begin() {
    if [[ ! -e $folder ]]; then mkdir -p "$folder" && touch "$folder/.ctk" || return; fi
    mkdir -p "$folder"/{blobs,refs}
}

# receive BLOB OFFSET BYTES...: the pieces follow each other on stdin.
receive() {
    while (($#)); do
        dd status=none bs=1M iflag=count_bytes,fullblock count="$3" \
            of="$folder/blobs/$1.part" oflag=seek_bytes seek="$2" conv=notrunc || return
        shift 3
    done
}

# install COMMIT REVISION NAME BLOB SIZE...: prints `damaged NAME` for each file that is not right.
install() {
    local commit=$1 revision=$2 link up is_whole=yes
    shift 2
    cd "$folder" || return
    while (($#)); do
        if install_blob "$2" "$3"; then
            link=snapshots/$commit/$1
            up=${link//[!\/]/} # one slash for each folder above the link
            mkdir -p "${link%/*}" && ln -sfn "${up//\//../}blobs/$2" "$link" || return
        else
            echo "damaged $1"
            is_whole=no
        fi
        shift 3
    done
    # This is for jobs without --model. One of them may be waiting for what the name means now.
    if [[ $is_whole == yes && $revision != "$commit" && ! -e refs/$revision ]]; then
        mkdir -p "$(dirname "refs/$revision")" && printf %s "$commit" >"refs/$revision"
    fi
}

# install_blob BLOB SIZE
install_blob() {
    local part=blobs/$1.part
    if (($2 == 0)); then : >"$part"; fi
    if ! has_size "blobs/$1" "$2" && [[ $(digest_as "$1" "$2" <"$part") == "$1" ]]; then
        mv -f "$part" "blobs/$1"
    fi
    rm -f "$part"
    has_size "blobs/$1" "$2"
}

has_size() { [[ $(stat -Lc %s "$1" 2>/dev/null) == "$2" ]]; }

# digest_as BLOB SIZE: a large file is named by its SHA-256, and a small one as git names it.
digest_as() {
    if ((${#1} == 64)); then
        digest_of_input
    else
        { printf 'blob %s\0' "$2" && cat; } | sha1sum | cut -c1-40
    fi
}

"$action" "$@"
