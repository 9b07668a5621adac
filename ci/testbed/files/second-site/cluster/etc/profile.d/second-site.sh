# shellcheck shell=bash
export SINGULARITY_BIND=/data

# uv and Python's requests have lists of their own, which lack the authorities that the site trusts.
export SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
export REQUESTS_CA_BUNDLE=$SSL_CERT_FILE

# See job_submit.lua.
if [ "$(id -un)" != colleague ]; then
    export SBATCH_ACCOUNT=suite SALLOC_ACCOUNT=suite SLURM_ACCOUNT=suite
fi
