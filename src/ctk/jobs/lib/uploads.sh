# shellcheck shell=bash
# Checks that the datasets which ctk uploaded are still whole. A purge of scratch may have
# removed some of their files while the job waited.
source "${BASH_SOURCE[0]%/*}/common.sh"

DAMAGED_NAMES_SHOWN=5

check_uploads() {
    local index status=0
    for ((index = 0; index < ${#bound[@]}; index += 2)); do
        check_upload "${bound[index]}" "${bound[index + 1]}" || status=1
    done
    for ((index = 0; index < ${#staged[@]}; index += 3)); do
        check_upload "${staged[index]}" "${staged[index + 1]}" || status=1
    done
    return $status
}

# check_upload NAME PATH
check_upload() {
    local version damage
    version=$(version_holding "$2") || return 0
    if [[ ! -d $version ]]; then
        damage="all of its files"
    elif [[ ! -f $version.manifest || $(sha256sum <"$version.manifest") != "${version##*.}"* ]]; then
        damage="its list of files, ${version##*/}.manifest"
    else
        damage=$(missing_from_version "$version" | tr '\n\0' '?\n' | awk -v shown="$DAMAGED_NAMES_SHOWN" '
            NR <= shown { printf "%s%s", (NR > 1 ? ", " : ""), $0 }
            END { if (NR > shown) printf " and %d more", NR - shown }') || damage="it cannot be checked"
    fi
    if [[ $damage ]]; then
        say "dataset '$1' was purged or damaged on the cluster: $damage"
        return 1
    fi
}

# version_holding PATH: prints the folder of the uploaded version that PATH is in, or fails.
version_holding() {
    [[ $1 == "$root"/datasets/* && ${1#"$root"/datasets/} =~ ^([0-9a-f]{16}\.[0-9a-f]{16})(/|$) ]] &&
        echo "$root/datasets/${BASH_REMATCH[1]}"
}

# Prints the names that are gone or have another size. The manifest has a record
# `KEY TYPE SIZE NAME` for each. What is there is listed twice, so only a missing record is unique.
missing_from_version() (
    export LC_ALL=C
    {
        sed -z 's/^[^ ]* //' "$1.manifest"
        find "$1" -mindepth 1 -type f -printf 'f %s %P\0' -o -printf '%y 0 %P\0' 2>/dev/null | sed -z p
        true # what cannot be listed counts as missing
    } | sort -z | uniq -zu | sed -z 's/^. [0-9]* //'
)
