# shellcheck shell=bash
# The models of --model. Their files are in a Hugging Face cache that all jobs share. But each run
# has its own `refs`, which say what `main` is, so a later download does not change what it loads.
source "${BASH_SOURCE[0]%/*}/common.sh"

has_models() { [[ -d $run_dir/models ]]; }

# A purge may have removed some of the files while the job waited.
check_models() {
    local cache lost
    if ! has_models; then return 0; fi
    cache=$(<"$run_dir/models/cache")
    if [[ $cache && -s $run_dir/models/sizes ]]; then
        lost=$(lost_model_files "$cache" | tr '\0' '\n' | sed -n 1p)
    else
        lost="its list of files"
    fi
    if [[ $lost ]]; then
        say "a model was purged or damaged on the cluster: $lost"
        return 1
    fi
}

# Prints the files that are gone from the cache $1, or have another size. What is there is listed
# twice, so only the record of a lost file is unique.
lost_model_files() (
    export LC_ALL=C
    {
        sort -zu "$run_dir/models/sizes"
        cd "$1" && sed -z 's/^[0-9]* //' "$run_dir/models/sizes" | xargs -0 stat -L --printf '%s %n\0' | sed -z p
    } 2>/dev/null | sort -z | uniq -zu | sed -z 's/^[0-9]* //'
)

# This comes after the other mounts, since one of a folder above the cache would hide the refs.
bind_models() {
    local cache refs
    if ! has_models; then return 0; fi
    cache=$(<"$run_dir/models/cache")
    bind_path "$cache" "$cache"
    for refs in "$run_dir"/models/refs/*; do
        mkdir -p "$cache/${refs##*/}/refs"
        bind_path "$refs" "$cache/${refs##*/}/refs"
    done
}

# These variables overrule HF_HOME, which the image or the code may set.
pass_model_cache() {
    local cache name
    if ! has_models; then return 0; fi
    cache=$(<"$run_dir/models/cache")
    pass {HF,HUGGINGFACE}_HUB_CACHE="$cache"
    # Some libraries prefer these, and warn if they are set.
    for name in TRANSFORMERS_CACHE SENTENCE_TRANSFORMERS_HOME; do
        if [[ $(passed "$name") ]]; then pass "$name=$cache"; fi
    done
}
