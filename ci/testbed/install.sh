# shellcheck shell=bash
# Installs what is missing, and starts no system service.

CLUSTER_PACKAGES=(
    slurmctld slurmd slurmdbd slurm-client munge mariadb-server lmod
    openssh-server openssh-client libpam-oath oathtool tcsh fish rsync
    iproute2 procps util-linux mount hostname uidmap fuse3 socat slirp4netns tinyproxy-bin
    mmdebstrap debian-archive-keyring ca-certificates openssl git curl zstd xz-utils unzip
    apache2-utils docker-registry gcc libc6-dev python3-venv
)
# What tests need beyond the test bed itself.
TEST_PACKAGES=(netavark)

is_installed() { [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$1" 2>&1) == installed ]]; }

apt_install() {
    local package missing=()
    for package in "$@"; do is_installed "$package" || missing+=("$package"); done
    ((${#missing[@]} > 0)) || return 0
    say "Installing ${missing[*]}"
    quietly apt-get update
    quietly without_starting_services apt-get install --yes --no-install-recommends \
        --option DPkg::Lock::Timeout=600 "${missing[@]}"
}

# Debian's packages ask /usr/sbin/policy-rc.d before they start a service, and 101 means no.
without_starting_services() (
    local policy=/usr/sbin/policy-rc.d
    if [[ ! -e $policy ]]; then
        trap 'rm -f /usr/sbin/policy-rc.d' EXIT
        printf '#!/bin/sh\nexit 101\n' >$policy
        chmod +x $policy
    fi
    DEBIAN_FRONTEND=noninteractive "$@"
)

# The system's Python, because an ordinary user may be unable to run one from root's home.
install_venv() {
    local wanted
    wanted="$CHECKOUT $(sha256sum <"$CHECKOUT/pyproject.toml")"
    [[ ! -f $VENV/installed || $(<"$VENV/installed") != "$wanted" ]] || return 0
    apt_install python3-venv
    say "Installing ctk and its development tools in $VENV"
    [[ -x $VENV/bin/pip ]] || /usr/bin/python3 -m venv "$VENV"
    quietly "$VENV/bin/pip" install --editable "${CHECKOUT}[dev]"
    echo "$wanted" >"$VENV/installed"
}

# conda_install NAME SPEC...: into $SOFTWARE/NAME.
conda_install() {
    local prefix=$SOFTWARE/$1
    [[ ! -f $prefix/installed || $(<"$prefix/installed") != "${*:2}" ]] || return 0
    say "Installing ${*:2}"
    quietly "$VENV/bin/python" "$TESTBED/conda_install.py" "$prefix" "$TEST_DIR/downloads" "${@:2}"
    echo "${*:2}" >"$prefix/installed"
}

install_test_tools() {
    apt_install "${TEST_PACKAGES[@]}"
    conda_install actionlint "$ACTIONLINT"
    conda_install podman podman
}

install_browser() { command -v chromium >/dev/null || apt_install chromium; }

# As bare as Debian's slim image: it has no CA certificates, for one.
bootstrap_debian() {
    [[ ! -f $DEBIAN_TAR ]] || return 0
    say "Bootstrapping Debian"
    mkdir -p "$SOFTWARE"
    quietly unshare --mount mmdebstrap --variant=apt --format=tar bookworm "$DEBIAN_TAR.partial"
    mv "$DEBIAN_TAR.partial" "$DEBIAN_TAR"
}

# For the stand-in of PyTorch's index. The real one is asked only if pip's own sources lack it.
download_torch() {
    [[ ! -d $SOFTWARE/torch ]] || return 0
    say "Downloading $TORCH_WHEEL"
    local download=("$VENV/bin/pip" download --no-deps --only-binary :all: --python-version 3.11
        --dest "$SOFTWARE/torch.partial" "$TORCH_WHEEL")
    "${download[@]}" &>/dev/null ||
        quietly "${download[@]}" --index-url https://download.pytorch.org/whl/cpu
    mv "$SOFTWARE"/torch{.partial,}
}

install_cluster_software() {
    local spec bootstraps=()
    apt_install "${CLUSTER_PACKAGES[@]}"
    bootstrap_debian &
    bootstraps+=($!)
    bootstrap_second_site &
    bootstraps+=($!)
    install_venv
    for version in "${APPTAINER_VERSIONS[@]}"; do
        # A later fuse-overlayfs brings a libfuse whose mounts hang.
        spec=apptainer==$version
        [[ $version != usual ]] || spec=$USUAL_APPTAINER
        conda_install "apptainer/$version" "$spec" "fuse-overlayfs<1.16"
    done
    conda_install apptainer/hanging "${HANGING_APPTAINER[@]}"
    conda_install singularity "$OLD_SINGULARITY"
    conda_install bash "$OLD_BASH"
    download_torch
    for pid in "${bootstraps[@]}"; do wait "$pid"; done
}
