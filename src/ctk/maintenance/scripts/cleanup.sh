# shellcheck shell=bash
# `list ROOT` prints ROOT's files and folders that no queued or running job needs.
# `remove ROOT PATH...` removes those that are still not needed.
action=$1 root=$2
shift 2
shopt -s nullglob
cd "$root" 2>/dev/null || exit 0

# Sets $needed. Runs that are being submitted are read first: they join the queue afterwards.
# Code is small, and stays for as long as a run's folder refers to it.
find_needed() {
    local run active=() queue
    for run in "$root"/runs/*/submitting; do active+=("${run%/*}"); done
    queue=$(busy_folders) || return
    if [[ $queue ]]; then mapfile -t -O "${#active[@]}" active <<<"$queue"; fi
    needed=$'\n'$(
        for run in "${active[@]}"; do echo "$run" && cat "$run/needs" 2>/dev/null; done
        find runs -maxdepth 2 -name needs -exec grep -hF "$root/code/" {} + 2>/dev/null
    )$'\n'
    return 0 # to find no run, or none with code, is no failure
}

is_needed() { [[ $needed == *$'\n'"$1"[$'\n'/]* ]]; }

# ROOT may be a folder that the user also keeps files in. So a path counts only if it has a name
# that ctk generates and, where a person could have chosen that name, a file that ctk puts with it.
is_ours() {
    local name=${1#"$root"/} hex='[0-9a-f]'
    name=${name%.removing}
    if [[ -L $1 ]]; then return 1; fi
    if [[ $name =~ ^images/$hex{64}\.sif$ ]]; then
        [[ -e $root/$name.verified || -e $root/$name.chunks ]]
    elif [[ $name =~ ^builds/$hex{16}$ ]]; then
        [[ -e $1/build.sh || $1 == *.removing ]]
    elif [[ $name =~ ^probe\.[[:alnum:]]{6}$ ]]; then
        [[ -e $1/zstd.sif || -e $1/rootfs/ask-birth-time ]]
    else
        [[ $name =~ ^images/$hex{64}\.($hex{12}\.part(\.[0-9]+\.(chunks|whole))?|[0-9]+\.pull)$ ||
            $name =~ ^(code/$hex{20}\.tar\.gz|datasets/$hex{16}|runs/[b-z][b-z2-9]{7})$ ]]
    fi
}

report() { echo "$1 $(du -sB1 "$2" | cut -f1) $2"; }

list() {
    local path
    for path in "$root"/{images/*.sif,code/*,runs/*,datasets/*}; do
        if [[ $path != *.removing ]] && is_ours "$path" && ! is_needed "$path"; then
            report unused "$path"
        fi
    done
    for path in "$root"/{images/*.{part*,pull},probe.*,{images,code,runs,datasets}/*.removing}; do
        if is_ours "$path" && [[ $(find "$path" -maxdepth 0 -mmin +1440) ]]; then
            report litter "$path"
        fi
    done
    for path in "$root"/builds/*; do
        if is_ours "$path" && [[ $(find "$path" -maxdepth 0 -mtime +14) ]]; then
            report litter "$path"
        fi
    done
    return 0
}

# A file is hidden first, and put back if a job turns out to have claimed it in that moment.
# A submission that finds it hidden sends it again.
remove() {
    local path hidden=()
    for path; do
        if ! is_needed "$path" && mv -T "$path" "$path.removing"; then hidden+=("$path"); fi
    done
    find_needed || needed=unknown
    for path in "${hidden[@]}"; do
        if [[ $needed == unknown ]] || is_needed "$path"; then
            mv -T "$path.removing" "$path"
        else
            chmod -R u+w "$path.removing" 2>/dev/null
            rm -rf "$path.removing" && echo "removed $path"
            if [[ ! -e $path ]]; then rm -f "$path".{chunks,verified}; fi
        fi
    done
    return 0
}

find_needed || slurm_is_down
case $action in
    list) list ;;
    remove) remove "$@" ;;
esac
