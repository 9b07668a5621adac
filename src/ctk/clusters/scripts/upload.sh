# shellcheck shell=bash
# The cluster's half of uploads.py. Each call does one step for one version of a dataset.
#
# A manifest has a record `KEY TYPE SIZE NAME` for each file, folder and link, ended by a NUL.
# An upload is put together in a folder of its own, its part. A file there that has its full size
# is right, because ctk checks the file's digest before it sends the last byte.
step=$1 datasets=${2%/*} version=${2##*/} part=$3
shift 3
origin=${version%.*} files=$part/files
NAMES_SHOWN=5
shopt -s nullglob

# missing_from FOLDER MANIFEST: prints the names that are gone or have another size.
# jobs/lib/uploads.sh makes the same check.
missing_from() {
    {
        sed -z 's/^[^ ]* //' "$2"
        find "$1" -mindepth 1 -type f -printf 'f %s %P\0' -o -printf '%y 0 %P\0' 2>/dev/null | sed -z p
        true # what cannot be listed counts as missing
    } | sort -z | uniq -zu | sed -z 's/^. [0-9]* //'
}

has_manifest() {
    [[ -f $version.manifest && $(digest_of_input <"$version.manifest") == "${version#*.}"* ]]
}

count_names() { tr -cd '\0' | wc -c; }

is_whole() {
    local count
    has_manifest && count=$(missing_from "$version" "$version.manifest" | count_names) && ((count == 0))
}

# Prints `whole`, `absent`, `no_manifest`, or a `missing NAME` for a few names and their `count`.
check() {
    if [[ ! -d $version ]]; then
        echo absent
    elif ! has_manifest; then
        echo no_manifest
    else
        missing_from "$version" "$version.manifest" | tr '\n\0' '?\n' | awk -v shown=$NAMES_SHOWN '
            NR <= shown { print "missing " $0 }
            END { print NR ? "count " NR : "whole" }'
    fi
}

# Makes the part from the manifest on stdin, and prints what the cluster already has of it.
begin() {
    mkdir -p "$files" && cat >"$files.manifest" || return
    [[ $(digest_of_input <"$files.manifest") == "${version#*.}"* ]] || fail "The upload ended early."
    if [[ -d $version ]]; then
        has_manifest || install_manifest || return
        if is_whole; then rm -rf "$part" && printf whole; return; fi
    fi
    sed -zn 's/^- d 0 //p' "$files.manifest" | (cd "$files" && xargs -0r mkdir -p --) || return

    { offer_versions && offer_unversioned_copy; } >"$part/offers"
    sed -z 's/^/key /' "$part/offers"
    sed -z 's/^[^ ]* //' "$part/offers" | xargs -0r stat --printf 'size %s %n\0' -- 2>/dev/null
    return 0 # an offered file may be gone
}

install_manifest() { cp "$files.manifest" "$part/copy" && mv -f "$part/copy" "$version.manifest"; }

# Prints `KEY PATH` for the files of earlier parts and of versions that the new version also has.
# The newest two versions that have a file are enough, and keep the answer short.
offer_versions() {
    local manifest manifests=() hex='[0-9a-f]{16}'
    while IFS= read -r manifest; do
        if [[ $manifest =~ ^$hex\.$hex(\.part[0-9a-f]+/files)?\.manifest$ && $manifest != "$files.manifest" ]]; then
            manifests+=("$manifest")
        fi
    done < <(ls -td -- *.manifest *.part*/files.manifest 2>/dev/null)
    awk -F '[ ]' -v version="$version" 'BEGIN { RS = ORS = "\0" }
        NR == FNR { if ($2 == "f" && $3 > 0) wanted[$1] = 2; next }
        FNR == 1 {
            folder = FILENAME
            sub(/\.manifest$/, "", folder)
            may_lack_files = folder ~ /part/ || folder == version
        }
        $2 == "f" && $1 in wanted && (may_lack_files || wanted[$1]-- > 0) {
            print $1 " " folder "/" substr($0, length($1 $2 $3) + 4)
        }' "$files.manifest" "${manifests[@]}"
}

# Before there were versions, ctk kept one copy in the folder $origin, with no manifest.
# Its files are read only for the first version.
offer_unversioned_copy() {
    local versions=("$origin".*.manifest)
    if [[ ! -d $origin ]] || ((${#versions[@]})); then return 0; fi
    {
        find "$origin" -type f ! -perm -u+x -exec sha256sum {} + | sed 's/  / /'
        find "$origin" -type f -perm -u+x -exec sha256sum {} + | sed 's/  /x /'
    } | tr '\n' '\0'
}

# On stdin is a tar file of hard links. One tar makes them all, where ln needs a process for each.
link_files() {
    if ! tar -xmf - --no-same-owner 2>/dev/null; then echo refused; fi
}

# copy_files FOLDER: copies what could not be linked. On stdin are the old and the new name of each.
copy_files() {
    local old new
    if [[ ! -d $1 ]]; then return 0; fi # gc has removed it, which `finish` will notice
    while IFS= read -rd '' old && IFS= read -rd '' new; do
        if [[ -e $files/$new || ! -e $1/$old ]]; then continue; fi
        if [[ $old == "$new" ]]; then
            printf '%s\0' "$old"
        else
            cp -- "$1/$old" "$files/$new" || exit
        fi
    done | (cd "$1" && xargs -0r cp --parents -t "$datasets/$files" --)
}

# take_start PATH NAME BYTES: takes the start of a file from an earlier part, and prints its digest.
take_start() {
    if mv -- "$1" "$files/$2" 2>/dev/null; then head -c "$3" "$files/$2" | digest_of_input; fi
}

# ctk lets only one of its processes upload from an origin, so nothing works on these any more.
remove_earlier_parts() {
    local earlier
    for earlier in "$origin".*.part*; do
        if [[ $earlier != "$part" ]]; then rm -rf "$earlier" 2>/dev/null; fi
    done
    return 0
}

# append NAME OFFSET: writes by position, so a receiver left from a broken connection does no harm.
append() { dd status=none bs=64K of="$files/$1" oflag=seek_bytes seek="$2" conv=notrunc; }

receive() { tar -xmf - --no-same-owner -C "$files"; }

# Gives a complete part the version's name, and prints `whole` if that worked.
finish() {
    local count
    count=$(missing_from "$files" "$files.manifest" | count_names) || return
    if ((count)); then return 0; fi
    has_manifest || install_manifest || return
    if ! mv -T "$files" "$version" 2>/dev/null; then
        repair --link 2>/dev/null || repair || return
        is_whole || return 0
    fi
    rm -rf "$part"
    echo whole
}

# A running job may have the damaged version mounted, so its sound files stay where they are.
repair() {
    missing_from "$version" "$version.manifest" |
        (cd "$files" && xargs -0r cp -PR "$@" --remove-destination --parents -t "$datasets/$version" --)
}

# gc takes a claim or a part that has not been touched for long to be abandoned.
# Nothing comes on stdin: it closes when this script ends, however that ends.
keep_touching() {
    exec >/dev/null 2>&1
    while
        read -rt 60
        (($? > 128)) # the time is up
    do
        touch -c "$version.claimed" "$part"
    done
}

mkdir -p "$datasets" && cd "$datasets" && touch "$version.claimed" || exit
if [[ $step != check ]]; then
    touch -c "$part"
    exec 3> >(keep_touching)
fi
case $step in
    check) check ;;
    begin) begin ;;
    link) link_files ;;
    copy) copy_files "$@" ;;
    take_start) take_start "$@" ;;
    remove_earlier_parts) remove_earlier_parts ;;
    append) append "$@" ;;
    receive) receive ;;
    finish) finish ;;
esac
