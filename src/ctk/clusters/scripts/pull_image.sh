# shellcheck shell=bash
# Pulls the image $1 from the registry URI $3, if this node can. $2 is the runtime's source, and
# any further arguments are for `pull`.
image=$1 runtime_source=$2 uri=$3
shift 3
partial=${image%.sif}.$$.pull
trap 'rm -f "$partial"' EXIT

# A firewall that drops packets would keep the runtime trying for minutes.
registry=${uri#*://} && registry=${registry%%/*}
[[ $registry == *:* ]] || registry=$registry:443
if [[ -z ${https_proxy:-}${HTTPS_PROXY:-} ]]; then
    # shellcheck disable=SC2016  # for the inner shell to expand
    timeout 5 bash -c ': <"/dev/tcp/$0/$1"' "${registry%:*}" "${registry##*:}" || exit 0
fi

load_runtime "$runtime_source" || exit 0
# shellcheck disable=SC2154  # set by load_runtime
APPTAINER_TMPDIR=${image%/*} "$runtime" pull --disable-cache "$@" "$partial" "$uri" >&2 </dev/null ||
    exit 0
if [[ $(digest_of_input <"$partial").sif == "${image##*/}" ]]; then
    install_image "$partial" "$image" && echo pulled
fi
