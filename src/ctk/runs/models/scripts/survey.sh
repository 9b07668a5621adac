# shellcheck shell=bash
# Chooses the Hugging Face cache for a job, and prints its path. Then it prints `SIZE PATH` for the
# files that some models have in it. Each record ends with a NUL.
# Arguments: the cache that --env names, if any; the default one; each model's folder and commit.
given=$1 default=$2
shift 2

# The user may share the cache with others, and a site's may be read-only.
# shellcheck disable=SC2154  # $users_umask is set around every script
is_usable() { [[ $1 == /* ]] && (umask "$users_umask" && mkdir -p "$1" 2>/dev/null) && [[ -w $1 ]]; }

for cache in "$given" "${HF_HOME:+$HF_HOME/hub}" "$default"; do
    if is_usable "$cache"; then break; fi
done
cd -P "$cache" && [[ -w . ]] || fail "Cannot write to the cache for models, $cache."
printf '%s\0' "$PWD"
while (($#)); do
    find -L "$1/blobs" "$1/snapshots/$2" -type f -printf '%s %p\0' 2>/dev/null
    shift 2
done
exit 0
