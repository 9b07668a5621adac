# shellcheck shell=bash
# Starts ctk's builder on the order in $folder, and puts the image that it makes in $images.
action=$1 folder=$2 images=$3 # `download` or `build`
builder=$4 runtime_source=$5  # the folder with its Python and libraries; see load_runtime
home=$6                       # where it keeps layers for later builds
node_scratch=$7
EXIT_CANNOT_START=3 EXIT_TERMINATED=143

find_programs() {
    # shellcheck source=/dev/null
    [[ -z $runtime_source ]] || type module &>/dev/null || source /etc/profile
    load_runtime "$runtime_source" || fail "There is no Apptainer on $HOSTNAME."
    tool_is_sound "$builder" || fail "ctk's builder was purged. The same command sends it again."
    # Last, so that only mksquashfs comes from there. The builder's Python needs no site's settings.
    PATH=$PATH:$builder/bin
    unset "${!PYTHON@}" "${!CTK_@}"
    export PYTHONPATH=$folder/code:$builder/packages CTK_HOME=$home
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

make_scratch() {
    [[ -z $node_scratch ]] || expand_path SLURM_TMPDIR "$node_scratch" || exit
    scratch=$(mktemp -d "${SLURM_TMPDIR:-${TMPDIR:-/tmp}}/ctk-build.XXXXXX") || exit
}

# The builder calls `apptainer`. Singularity builds a definition file as root only when asked to.
# shellcheck disable=SC2016,SC2154  # the script expands its own arguments; load_runtime sets $runtime
let_singularity_stand_in() {
    if [[ ${runtime##*/} == apptainer ]]; then return 0; fi
    mkdir -p "$folder/bin" && PATH=$folder/bin:$PATH || exit
    printf '%s\n' '#!/bin/bash' 'export SINGULARITY_{TMP,CACHE}DIR=$APPTAINER_TMPDIR' \
        'if [[ $1 == build && ${*: -1} == *.def ]]; then set -- build --fakeroot "${@:2}"; fi' \
        "exec $(printf %q "$runtime") \"\$@\"" >"$folder/bin/apptainer" && chmod 700 "$folder/bin/apptainer"
}

# In the background, so that a TERM reaches it at once.
run_builder() {
    set -- -s -P -X utf8 -m ctk.builds.worker "$action" "$folder" "$scratch"
    mkdir -p "$home" || exit
    (umask 022 && exec "$builder/bin/python" "$@") &
    trap 'kill $! && wait $!; exit $EXIT_TERMINATED' TERM INT HUP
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

# The order may hold the password of a package index, so it stays only while a job may need it:
# after the login node's part, and after a TERM, with which Slurm may be about to requeue the job.
clean_up() {
    case $action:$?:${SLURM_JOB_ID:+job} in
        download:0: | download:"$EXIT_CANNOT_START": | *:"$EXIT_TERMINATED":job) ;;
        *) rm -f "$folder/order.json" ;;
    esac
    rm -rf ${scratch:+"$scratch"}
    if [[ $action == build ]]; then touch "$folder/ended"; fi
}

shopt -s nullglob
scratch=
trap clean_up EXIT
rm -f "$folder/outcome.json"
find_programs
trust_what_the_site_does
let_singularity_stand_in
if [[ $action == build ]]; then make_scratch; fi
run_builder || exit
if [[ $action == build ]]; then keep_image || { rm -f "$folder/outcome.json" && exit 1; }; fi
