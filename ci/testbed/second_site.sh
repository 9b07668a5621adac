# shellcheck shell=bash
# What the second site has of its own: a newer Debian, an old Singularity and bash, and other rules.

# No Python, compiler, FUSE tools or newuidmap.
SECOND_SITE_PACKAGES=(
    slurmctld slurmd slurmdbd slurm-client munge mariadb-server-core liblua5.1-0 lmod
    openssh-server openssh-client libpam-oath tcsh rsync
    iproute2 procps mount hostname netbase ca-certificates curl xz-utils zstd unzip tzdata
    libexpat1 libffi8 libsqlite3-0 libpcre2-32-0 # for the Python and the fish of this machine
)

bootstrap_second_site() {
    local wanted="$SECOND_DEBIAN ${SECOND_SITE_PACKAGES[*]}"
    [[ ! -f $SECOND_ROOT/installed || $(<"$SECOND_ROOT/installed") != "$wanted" ]] || return 0
    say "Bootstrapping Debian $SECOND_DEBIAN"
    rm -rf --one-file-system "$SECOND_ROOT"
    mkdir -p "$SOFTWARE"
    quietly unshare --mount mmdebstrap --variant=apt --include="${SECOND_SITE_PACKAGES[*]}" \
        --aptopt="$(apt_checks)" --dpkgopt=force-unsafe-io \
        --dpkgopt='path-exclude=/usr/share/'{doc,locale,man}'/*' \
        "$SECOND_DEBIAN" "$SECOND_ROOT"
    echo "$wanted" >"$SECOND_ROOT/installed"
}

# A mirror that needs these settings on this machine needs them on the site too.
apt_checks() {
    echo 'Acquire::Languages "none";'
    apt-config dump | grep '^Acquire::Check-' || true
}

add_second_site_modules() {
    add_module "singularity/${OLD_SINGULARITY#*==}" "$SOFTWARE/singularity"
}

link_second_site() {
    start_slow_link
    start_way_out
}

# Called by init.
furnish_second_site() {
    copy_files second-site/cluster
    share "$SOFTWARE/singularity"
    share "$SOFTWARE/bash"
    ln -sf "$SOFTWARE/bash/bin/bash" "$ROOT/usr/bin/bash"
    bind_data_in_singularity
    if [[ $HOST == login ]]; then furnish_second_login; fi
}

bind_data_in_singularity() {
    local settings=$SOFTWARE/singularity/etc/singularity/singularity.conf
    { cat "$settings" && echo "bind path = /data"; } >"$ROOT/run/singularity.conf"
    mount --bind "$ROOT/run/singularity.conf" "$ROOT$settings"
}

furnish_second_login() {
    sed -i 's/^hosts:.*/hosts: files dns/' "$ROOT/etc/nsswitch.conf"
    echo "nameserver $NETWORK.4.3" >"$ROOT/etc/resolv.conf"
    sed -i "s/ registry.test pytorch.test//; \$a $NETWORK.4.2 registry.test pytorch.test" \
        "$ROOT/etc/hosts"
    # All tests come from one address, which this sshd would lock out after a few failed logins.
    sed -i '1i PerSourcePenalties no' "$ROOT/etc/ssh/sshd_config"
    # Debian's package of fish would bring Python.
    share /usr/bin/fish
    share /usr/share/fish
    # Debian 13's MariaDB client library allows slurmdbd's queries 0 columns, so slurmdbd exits.
    cp /usr/lib/*/libmariadb.so.3 "$ROOT"/usr/lib/*/libmariadb.so.3
    lend_python
}

# The venv needs this machine's Python. The links lead nowhere, except for a test's user of ctk on
# the login node, for whom /root/python is mounted at /opt/python.
lend_python() {
    local program library
    program=$(realpath /usr/bin/python3)
    library=/usr/lib/${program##*/}
    share "$program" /root/python/program
    share "$library" /root/python/library
    ln -s /opt/python/program "$ROOT/usr/bin/python3"
    ln -s /opt/python/library "$ROOT$library"
}
