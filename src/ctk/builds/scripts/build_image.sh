# shellcheck shell=bash
# Builds the bundle in $folder into $images/DIGEST.sif, and leaves $folder/report.tgz about it.
# With $existing, an image that is already there, it only reports.
# The remaining arguments are Apptainer's flags for the entrypoint's trial, `--`, and its command.
folder=$1 images=$2 module=$3 node_scratch=$4 context=$5 compression=$6 existing=$7
squash_options=$8
shift 8
SECONDS_FOR_TRIAL=30
EXCERPTS=(-path './.singularity.d/*' -o -name 'ctk*.pth' -o -path '*/torch/version.py'
    -o -path '*/tensorflow/python/platform/build_info.py' -o -path '*/gpus/cuda/cuda_config.h')
TELLING_STRINGS='release version [0-9]+\.[0-9]+.|sm_[0-9]+[a-z]?( (sm|compute)_[0-9]+[a-z]?)+$'

prepare() {
    unset {APPTAINER,SINGULARITY}_{BIND,BINDPATH,MOUNT} "${!APPTAINERENV_@}" "${!SINGULARITYENV_@}"
    # shellcheck source=/dev/null
    [[ -z $module ]] || type module &>/dev/null || source /etc/profile
    load_runtime "$module" || fail "There is no Apptainer on $HOSTNAME."
    # Builds need a local disk: parallel filesystems refuse the fake root's owners.
    [[ -z $node_scratch ]] || expand_path SLURM_TMPDIR "$node_scratch" || exit
    scratch=$(mktemp -d "${SLURM_TMPDIR:-${TMPDIR:-/tmp}}/ctk-build.XXXXXX") || exit
    rootfs=$scratch/rootfs partial=$folder/image.part
    trap 'clean_up; touch "$folder/ended"' EXIT
    trap 'exit 143' TERM INT HUP PIPE
    umask 022
    export {APPTAINER,SINGULARITY}_{TMPDIR,CACHEDIR}="$scratch"
    mkdir -m 1777 "$scratch"/{tmp,var-tmp} && mkdir "$scratch"/{in,report} || exit
    tar -xzpf "$folder/bundle.tgz" -C "$scratch/in" && mkdir -p "$scratch/in/$context"
}

# shellcheck disable=SC2154  # $runtime is set by load_runtime
build() {
    local fakeroot=--fakeroot # which Apptainer implies, and SingularityCE does not
    [[ $("$runtime" --version) != apptainer* ]] || fakeroot=
    "$runtime" build ${fakeroot:+"$fakeroot"} "$@" </dev/null
}

# What %post gave to other users belongs to subordinate ids, which only a build's root can touch.
reclaim() (
    cd "$scratch" && printf 'Bootstrap: scratch\n%%pre\nchown -hR 0:0 .\n' >reclaim.def &&
        build --force --sandbox nothing reclaim.def &>/dev/null
    chmod -R u+rwX .
)

clean_up() {
    rm -rf "$scratch" "$partial" 2>/dev/null || { reclaim && rm -rf "$scratch"; }
}

make_rootfs() {
    cd "$scratch/in/$context" || return
    # The host's temporary folders are mounted in %post, where `rm -rf /tmp/*` is a habit.
    set -- --bind "$scratch/tmp:/tmp,$scratch/var-tmp:/var/tmp" --sandbox "$rootfs" "$scratch/in/image.def"
    if ! build "$@" 2>&1 | tee "$scratch/said"; then
        # Without subordinate ids, Apptainer lends the host's fakeroot to the base.
        grep -qE '/\.singularity\.d/libs/(lib)?fake' "$scratch/said" || return
        echo "This node's fakeroot cannot run in the image. Trying without it."
        build --force --ignore-fakeroot-command "$@" || return
    fi
    reclaim
    cd "$rootfs" && chmod -R go+rX . || return
    mkdir workspace outputs data .ctk 2>/dev/null
    if [[ -s $scratch/in/values.sh ]]; then
        install "$scratch/in/values.sh" .singularity.d/env/09-exact-values.sh
    fi
    # Apptainer knows its own script by the eval line, and then runs it in a shell that ignores cd.
    if [[ -s $scratch/in/workdir.sh && (-e bin/sh || -L bin/sh) ]]; then
        sed -i -e 's/^eval / eval /' -e "1r $scratch/in/workdir.sh" .singularity.d/runscript
    fi
}

try_entrypoint() {
    local flags=() entrypoint=() word
    while [[ $1 != -- ]]; do flags+=("$1") && shift; done
    while IFS= read -rd '' word; do entrypoint+=("$word"); done <"$scratch/in/entrypoint"
    if ((${#entrypoint[@]} == 0)); then
        grep -qF '$@' .singularity.d/runscript || return 0
        ! grep -qx "OCI_ENTRYPOINT=''" .singularity.d/runscript || return 0
        entrypoint=(/.singularity.d/runscript)
    fi
    timeout "$SECONDS_FOR_TRIAL" "$runtime" exec "${flags[@]}" "$rootfs" "${entrypoint[@]}" "${@:2}"
}

# Gathers what ctk's inspection reads, since the laptop never sees the image.
describe() {
    local report=$scratch/report file
    mkdir "$report/excerpts" && cp "$scratch/in/settings.json" "$report" || return
    find . -mindepth 1 -printf '/%P\n' | sort >"$report/listing"
    find root home tmp var/tmp workspace outputs -mindepth 1 ! -type d -printf '/%p\n' \
        >"$report/lint" 2>/dev/null
    find . -type f \( "${EXCERPTS[@]}" \) -exec cp --parents -t "$report/excerpts" {} +
    while IFS= read -rd '' file; do
        mkdir -p "$report/excerpts/${file%/*}"
        grep -aoE "$TELLING_STRINGS" < <(tr '\0' '\n' <"$file") | tr '\n' '\0' >"$report/excerpts/$file"
    done < <(find . \( -name libc.so.6 -o -name libtorch_python.so \) -print0)
    try_entrypoint "$@" >"$report/trial" 2>/dev/null </dev/null
    return 0
}

pack() {
    local options=()
    if [[ $("$runtime" build --help) == *--mksquashfs-args* ]]; then
        options=(--mksquashfs-args "$squash_options")
    else
        compression=gzip
    fi
    "$runtime" build "${options[@]}" "$scratch/image.sif" "$rootfs" </dev/null || return
    cp "$scratch/image.sif" "$partial" && mkdir -p "$images" || return
    existing=$images/$(digest_of_input <"$partial").sif
    install_image "$partial" "$existing"
}

prepare && make_rootfs && describe "$@" && { [[ $existing ]] || pack; } || exit
echo "$(basename "$existing" .sif) $(stat -c %s "$existing") $compression $(uname -m)" \
    >"$scratch/report/summary"
tar -czf "$folder/report.part" -C "$scratch/report" . && mv "$folder"/report.{part,tgz}
