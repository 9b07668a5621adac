# shellcheck shell=bash
# Starts ctk's builder on the order in $folder, and puts the image that it makes in $images.
action=$1 folder=$2 images=$3 # `download` or `build`
builder=$4 runtime_source=$5  # the folder with its Python and libraries; see load_runtime
home=$6                       # where it keeps layers for later builds; empty if it keeps none
node_scratch=$7

find_programs() {
    # shellcheck source=/dev/null
    [[ -z $runtime_source ]] || type module &>/dev/null || source /etc/profile
    load_runtime "$runtime_source" || fail "There is no Apptainer on $HOSTNAME."
    tool_is_sound "$builder" || fail "ctk's builder was purged. The same command sends it again."
    # Last, so that only mksquashfs comes from there. The builder's Python needs no site's settings.
    PATH=$PATH:$builder/bin
    unset "${!PYTHON@}" "${!CTK_@}"
    export PYTHONPATH=$folder/code:$builder/packages CTK_AUTO_INSTALL=0
}

# That Python brings certificates of its own, which lack those of a site's proxy.
trust_what_the_site_does() {
    local file
    for file in "$SSL_CERT_FILE" /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt; do
        if [[ -f $file ]]; then
            export SSL_CERT_FILE=$file REQUESTS_CA_BUNDLE=${REQUESTS_CA_BUNDLE:-$file}
            return
        fi
    done
}

# A definition file needs a local disk: parallel filesystems refuse the fake root's owners.
choose_home() {
    if [[ ! $home ]]; then
        [[ -z $node_scratch ]] || expand_path SLURM_TMPDIR "$node_scratch" || exit
        scratch=$(mktemp -d "${SLURM_TMPDIR:-${TMPDIR:-/tmp}}/ctk-build.XXXXXX") || exit
    fi
    mkdir -p "${home:=$scratch}" || exit
    export CTK_HOME=$home
}

# In the background, so that a TERM reaches it at once.
run_builder() {
    (umask 022 && exec "$builder/bin/python" -s -P -X utf8 -m ctk.builds.worker "$action" "$folder") &
    trap 'kill $! && wait $!; exit 143' TERM INT HUP
    wait $!
}

# A job may be reading an image that is there already.
keep_image() {
    local file image
    for file in "$folder"/built/*.si[f]; do
        image=$images/${file##*/}
        if image_is_sound "$image"; then continue; fi
        mkdir -p "$images" && install_image "$file" "$image" || return
        if [[ -e $file.chunks ]]; then mv -f "$file.chunks" "$image.chunks"; fi
    done
    touch "$folder/succeeded"
}

shopt -s nullglob
scratch=
trap 'rm -rf ${scratch:+"$scratch"}; [[ $action == download ]] || touch "$folder/ended"' EXIT
rm -f "$folder/outcome.json"
find_programs
trust_what_the_site_does
choose_home
run_builder || exit
if [[ $action == build ]]; then keep_image || { rm -f "$folder/outcome.json" && exit 1; }; fi
