# shellcheck shell=bash
# Copies or unpacks the --stage datasets to the node's own disk.
source "${BASH_SOURCE[0]%/*}/common.sh"
source "${BASH_SOURCE[0]%/*}/places.sh"
source "${BASH_SOURCE[0]%/*}/uploads.sh"

stage_datasets() {
    set -- "${staged[@]}"
    while (($#)); do
        stage_dataset "$1" "$2" "$3"
        if is_writable "$1"; then make_writable "$1" || die "cannot stage '$1' as a writable copy"; fi
        shift 3
    done
}

# stage_dataset NAME SOURCE HOW
stage_dataset() {
    local copy
    copy=$(copy_of "$1")
    if is_writable "$1" && is_squashfs "$2"; then
        die "cannot stage '$1' with :rw, since $2 is a squashfs file, which is mounted"
    fi
    if is_kept "$copy" "$2"; then say "'$1' is already staged"; fi
    if [[ $3 == copy ]]; then
        provide "$copy" "$2" copy_dataset "$1" "$2" || die "cannot stage '$1' from $2"
    else
        provide "$copy" "$2" unpack_dataset "$@" ||
            die "cannot stage '$1': $2 is corrupt, or does not fit on $scratch"
    fi
}

# The runs of a held allocation and the tasks of a pack share what the node has kept.
# So one that writes gets a copy of that.
make_writable() {
    local copy kilobytes
    copy=$private_dir/$(copy_of "$1")
    if [[ -L $copy ]]; then
        read -r kilobytes _ < <(du -skD --count-links "$copy")
        need_room "$1" $((kilobytes << 10)) 'making a writable copy of'
        cp -RH --preserve=timestamps --reflink=auto "$copy" "$private_dir/own" &&
            rm "$copy" && mv "$private_dir/own" "$copy" || return
    fi
    chmod -R u+rwX "$copy"
}

copy_dataset() {
    local name=$1 source=$2 copy=$3 bytes links=-L is_left_out=(-false) times=()
    local folders=$private_dir/folders files=$private_dir/files
    if [[ ! -d $source ]]; then
        need_room "$name" "$(stat -Lc %s "$source")"
        cp -L "$source" "$copy"
        return
    fi
    # An upload's links all stay inside it. Kept as links, they take no room and may form a loop.
    if version_holding "$source" >/dev/null; then links=-P; fi
    # A run's outputs may have links that led somewhere only in its container, as W&B's logs do.
    # And scripts choose among its checkpoints by their times.
    if [[ $source == "$root"/runs/* ]]; then is_left_out=(-type l) times=(--preserve=timestamps); fi
    # One walk both measures and lists the dataset.
    bytes=$(cd "$source" && find "$links" . "${is_left_out[@]}" -o -type d -fprint0 "$folders" \
        -o -fprint0 "$files" -printf '%k\n' | awk '{ sum += $1 } END { printf "%.0f", sum * 1024 }') || return
    need_room "$name" "$bytes"
    mkdir "$copy" && (cd "$copy" && xargs -0 -a "$folders" mkdir -p) || return
    # Several copiers at once hide a shared filesystem's latency.
    (cd "$source" && xargs -0r -a "$files" -P 8 -n 500 cp "$links" "${times[@]}" --parents -t "$copy") || return
    if [[ ${times[0]} ]]; then # a checkpoint may be a folder
        (cd "$source" && while IFS= read -rd '' name; do touch -r "$name" "$copy/$name"; done <"$folders")
    fi
}

unpack_dataset() {
    local name=$1 archive=$2 program=$3 folder=$4
    local untar=(tar -C "$folder" --no-same-owner --blocking-factor=256 --touch -xf -)
    need_room "$name" "$(unpacked_bytes "$archive" "$program")"
    mkdir "$folder"
    case $program in
        unzip) unzip -q -o "$archive" -d "$folder" || (($? == 1)) ;; # 1 is only a warning
        tar) "${untar[@]}" <"$archive" ;;
        # tar stops reading at its end marker. The rest is read so that the checksum is checked.
        *) "$program" -dc <"$archive" | { "${untar[@]}" && cat >/dev/null; } ;;
    esac
}

# unpacked_bytes ARCHIVE PROGRAM
unpacked_bytes() {
    local bytes
    case $2 in
        unzip) bytes=$(unzip -Zt "$1" | awk '{ print $3 }') ;;
        xz) bytes=$(xz --robot --list "$1" | awk '/^totals/ { print $5 }') ;;
    esac 2>/dev/null
    # The other formats do not say how much they hold, but it is no less than their size.
    if [[ $bytes =~ ^[0-9]+$ ]]; then echo "$bytes"; else stat -Lc %s "$1"; fi
}

# need_room NAME BYTES [WHAT_FOLLOWS]: ends the job if the dataset does not fit.
need_room() {
    local name=$1 needed=${2:-0} room where="on $scratch"
    room=$(free_scratch_bytes)
    if scratch_is_tmpfs; then
        local megabytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * ${SLURM_CPUS_ON_NODE:-0}))}
        where="on $scratch, which is RAM and counts against the job's memory"
        if ((megabytes > 0 && megabytes << 20 < room)); then room=$((megabytes << 20)); fi
    fi
    if ((needed >= room)); then
        die "no room to stage '$name': it needs $((needed >> 20)) MiB, with $((room >> 20)) MiB $where"
    fi
    say "${3:-staging} '$name'"
}
