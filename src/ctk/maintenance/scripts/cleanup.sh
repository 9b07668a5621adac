# shellcheck shell=bash
# `list` prints what ctk made in its folder and no job needs now. `remove` removes the given paths,
# if that is still so. Arguments: the action; ctk's folder; the folders of runs that ctk knows to be
# active, one on each line. For `remove`, each path follows, with its latest submission if it is a run.
action=$1 root=$2 known_active=$3
shift 3
cd "$root" 2>/dev/null || { echo no_root && exit 0; }
real_root=$(pwd -P)
HEX='[0-9a-f]'
VERSION="$HEX{16}\.$HEX{16}" # of an uploaded dataset
SECONDS_FOR_LINKS=10
declare -A is_in_use

# Prints what the jobs in these folders were given: their image, code, datasets and binds.
inputs_of() {
    if (($# > 0)); then printf '%s/needs\0' "$@" | xargs -0 cat 2>/dev/null | sort -u; fi
}

# Prints the links in the folders among the paths on stdin. A dataset may be too large to go through,
# so the top levels come first: their links are the ones that --data follows.
links_in() {
    local path
    while IFS= read -r path; do
        if [[ ! -d $path || $path =~ /datasets/$VERSION$ ]]; then continue; fi
        timeout "$SECONDS_FOR_LINKS" find -H "$path" -maxdepth 3 -type l
        timeout "$SECONDS_FOR_LINKS" find -H "$path" -mindepth 4 -type l
    done 2>/dev/null
}

# Prints each path on stdin, and then each with its links resolved.
both_ways() {
    local paths
    paths=$(grep .) || return 0
    echo "$paths"
    echo "$paths" | xargs -d '\n' realpath -m -- 2>/dev/null
}

# Fills $is_in_use with each path that a job uses, and with the folders above it.
find_needed() {
    local listed folders inputs path
    listed=$(echo "$known_active" && active_folders "$root") || return
    mapfile -t folders < <(echo "$listed" | grep . | sort -u)
    inputs=$(inputs_of "${folders[@]}")
    is_in_use=() are_all_runs_in_use=no
    while IFS= read -r path; do
        if [[ $path == "$real_root"/* ]]; then path=$root/${path#"$real_root"/}; fi
        while [[ $path == "$root"/* && ! ${is_in_use[$path]} ]]; do
            is_in_use[$path]=yes
            path=${path%/*}
        done
    done < <({
        printf '%s\n' "${folders[@]%.removing}" "$inputs"
        echo "$inputs" | links_in
    } | both_ways)

    # A job that is given a folder above the runs can read each of them.
    while IFS= read -r path; do
        if [[ $real_root/runs/ == "${path%/}"/* ]]; then are_all_runs_in_use=yes; fi
    done < <(echo "$inputs" | both_ways)
}

is_needed() {
    if [[ ${is_in_use[$1]} ]]; then return 0; fi
    if [[ $1 == "$root"/cache/* ]] && ((${#is_in_use[@]} > 0)); then return 0; fi # any job may load a model
    if [[ ${1%/*} == "$root/runs" && $are_all_runs_in_use == yes ]]; then return 0; fi
    [[ -e $1.claimed && $(find "$1.claimed" -mmin -1440) ]]
}

# Prints `refers RUN PATH` for the code and the uploads that each run's folder would be resumed with.
list_references() {
    printf '%s\0' "$root"/runs/????????/need[s] |
        xargs -0r grep -HsF -e "$root/code/" -e "$root/datasets/" |
        sed -E 's|^.*/runs/([^/]*)/needs:|refers \1 |'
    return 0
}

# ROOT may be a folder that the user also keeps files in. So a path counts only if it has a name
# that ctk generates and, where a person could have chosen that name, a file that ctk puts with it.
is_ours() {
    local name=${1#"$root"/}
    name=${name%.removing}
    if [[ -L $1 ]]; then return 1; fi
    if [[ $name =~ ^images/$HEX{64}\.sif$ ]]; then
        [[ -e $root/$name.verified || -e $root/$name.chunks ]]
    elif [[ $name =~ ^builds/$HEX{16}$ ]]; then
        [[ -e $1/build.sh || $1 == *.removing ]]
    elif [[ $name =~ ^tools/((apptainer|squashfs)-[a-z0-9_]+|(builder|ssh)-$HEX{16})(\.part\.[[:alnum:]]{6})?$ ]]; then
        [[ -e $1/.sizes || $1 == *.@(removing|part.??????) ]]
    elif [[ $name =~ ^cache/huggingface/hub/models--[^/]+$ ]]; then
        [[ -e $1/.ctk || $1 == *.removing ]]
    elif [[ $name == builder ]]; then
        [[ -e $1/cache/building.lock || $1 == *.removing ]]
    elif [[ $name =~ ^probe\.[[:alnum:]]{6}$ ]]; then
        [[ -e $1/zstd.sif || -e $1/rootfs/ask-birth-time ]]
    else
        [[ $name =~ ^images/$HEX{64}\.($HEX{12}\.part(\.[0-9]+\.(chunks|whole))?|[0-9]+\.pull)$ ||
            $name =~ ^datasets/($HEX{16}|$VERSION|$HEX{16}(\.$HEX{16})?\.part.*)$ ||
            $name =~ ^(code/$HEX{20}\.tar\.gz|runs/$RUN_ID)$ ]]
    fi
}

is_older() { [[ $(find "$2" -maxdepth 0 -mtime "+$(($1 - 1))") ]]; } # DAYS PATH

# A submission that was cut off before it called sbatch leaves only its own files.
is_unfinished_run() {
    local signs=("$1"/incoming.??????) results=("$1"/{,tasks/*/}{output[s],workspac[e],log.tx[t]})
    if [[ ${1%/*} != "$root/runs" || ${results[0]} ]] || is_run "$1"; then return 1; fi
    [[ ${signs[0]} ]] || names_itself "$1"
}

list() {
    local path
    for path in "$root"/{images/*,code/*,runs/*,datasets/*,probe.*,builds/*,tools/*,builde[r]{,.removing},cache/huggingface/hub/models--*}; do
        if ! is_ours "$path" || is_needed "${path%.removing}"; then continue; fi
        if [[ $path == *.removing ]]; then
            echo "half_removed $path"
        elif [[ $path == "$root"/cache/* ]]; then # a model's name may have `.part` in it
            echo "unused $path"
        elif [[ $path == "$root"/builds/* ]]; then
            if is_older 15 "$path"; then echo "litter $path"; fi
        elif [[ ${path##*/} == @(*.part*|*.pull|probe.*) ]] || is_unfinished_run "$path"; then
            if is_older 1 "$path"; then echo "litter $path"; fi
        else
            echo "unused $path"
        fi
    done
    list_references
    find datasets -maxdepth 1 -name '*.manifest' -printf 'version %T@ %f\n' 2>/dev/null
    return 0
}

# shellcheck disable=SC2154  # set by find_submission
was_resumed() { # FOLDER SUBMISSION
    find_submission "$1"
    [[ $2 ]] && ((latest > $2))
}

delete() {
    rm -rf "$1" 2>/dev/null || { chmod -R u+rwX "$1" && rm -rf "$1"; }
}

# A path is hidden first, and put back if a job turns out to have claimed it in that moment.
# A submission that finds it hidden sends it again.
remove() {
    local path hidden=() is_sure=yes
    trap '' HUP PIPE TERM # so that nothing stays hidden
    while (($#)); do
        if is_needed "${1%.removing}" || was_resumed "$1" "$2"; then
            echo "kept $1"
        elif [[ $1 == *.removing ]]; then
            delete "$1" && echo "removed $1"
        elif [[ ! -e $1 ]] || { delete "$1.removing" && mv -T "$1" "$1.removing"; }; then
            hidden+=("$1" "$2")
        fi
        shift 2
    done
    find_needed || is_sure=no
    set -- "${hidden[@]}"
    while (($#)); do
        if [[ $is_sure == no ]] || is_needed "$1" || was_resumed "$1.removing" "$2"; then
            mv -T "$1.removing" "$1"
            echo "kept $1"
        elif delete "$1.removing"; then
            echo "removed $1"
            if [[ ! -e $1 ]]; then rm -f "$1".{chunks,verified,keep,manifest,claimed}; fi
        fi
        shift 2
    done
    return 0
}

find_needed || slurm_is_down
case $action in
    list) list ;;
    remove) remove "$@" ;;
esac
