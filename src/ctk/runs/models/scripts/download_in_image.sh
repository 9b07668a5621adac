# shellcheck shell=bash
# Runs download.py in the job's image on this node. Its order is on stdin. Whatever goes wrong is
# printed and is no failure, since the laptop can still bring the model.
runtime_source=$1 image=$2 must_unpack=$3 folder=$4 program=$5
shift 5 # the image's entrypoint follows
exec 2>&1

# pass NAME=VALUE
pass() { export "APPTAINERENV_$1" "SINGULARITYENV_$1"; }

load_runtime "$runtime_source" || { echo "Apptainer cannot be loaded." && exit 0; }
unset "${!APPTAINERENV_@}" "${!SINGULARITYENV_@}" {APPTAINER,SINGULARITY}_{BIND,BINDPATH,MOUNT}
# Apptainer passes on the proxy variables by itself.
flags=(--contain --cleanenv --no-eval --pwd / --bind blobs:/.ctk)
if [[ $must_unpack == yes ]]; then flags+=(--unsquash); fi
pass HF_HUB_OFFLINE=0
pass HF_HUB_DISABLE_PROGRESS_BARS=1
pass "HF_HUB_DOWNLOAD_TIMEOUT=${HF_HUB_DOWNLOAD_TIMEOUT:-60}"
# The image's certificates lack those of a site's proxy.
for file in "$SSL_CERT_FILE" /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt; do
    if [[ -f $file ]]; then
        flags+=(--bind "$file:/.ctk-certificates:ro")
        pass SSL_CERT_FILE=/.ctk-certificates
        pass REQUESTS_CA_BUNDLE=/.ctk-certificates
        break
    fi
done

cd "$folder" || exit # so that the flags can name its part, whatever characters its path has
# shellcheck disable=SC2016,SC2154  # the container expands this; load_runtime and ctk set the names
umask "$users_umask" && "$runtime" --quiet exec "${flags[@]}" "$image" "$@" \
    /bin/sh -c 'exec "$(command -v python || echo python3)" -s -c "$0"' "$program"
exit 0
