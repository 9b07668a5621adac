# shellcheck shell=bash
# The cluster's hosts: a login node, compute nodes, and the storage that they share.
# What differs between the two sites is in first_site.sh and second_site.sh.

boot_cluster() {
    if [[ -d $SHARED.$SITE ]]; then mv "$SHARED.$SITE" "$SHARED"; else create_shared_files; fi
    start_storage
    boot_login
    for node in "${NODES[@]}"; do boot_node "$node"; done
    wait_for_idle_nodes
}

halt_cluster() {
    for name in "${NODES[@]}" login storage; do halt "$name"; done
    disconnect_login
    remove_cgroups
}

# A site's files and Slurm's state are there again at its next boot.
put_cluster_away() {
    stop_slurmctld # which saves its state first
    halt_cluster
    rm -f "$STATE"/*.off
    mv "$SHARED" "$SHARED.$SITE"
}

# Every cluster host starts from the storage host's mounts, so a disk mounted there appears on all.
start_storage() {
    boot storage unshare --mount
}

# Called by init.
export_shared_files() {
    mount --bind --make-shared "$SHARED" "$SHARED"
}

boot_cluster_host() {
    boot "$1" nsenter --target "$(pid_of storage)" --mount \
        unshare --mount --propagation slave --uts --ipc --net --pid --fork
}

boot_login() {
    boot_cluster_host login
    connect_login
    start_munge login
    start_daemon login sshd /usr/sbin/sshd -D -e
    start_slurmctld
}

boot_node() {
    boot_cluster_host "$1"
    connect_node "$1"
    start_munge "$1"
    start_slurmd_on "$1"
}

create_shared_files() {
    local uid=$CLUSTER_UID account name home
    mkdir -p "$SHARED"/{home,scratch,slurm,modules}
    for account in "${CLUSTER_ACCOUNTS[@]}"; do
        name=${account%:*} home=$SHARED/home/${account%:*}
        mkdir "$home" "$SHARED/scratch/$name"
        install -D -m 600 "$STATE/user_key.pub" "$home/.ssh/authorized_keys"
        if [[ -d $TESTBED/files/homes/$name ]]; then cp -R "$TESTBED/files/homes/$name/." "$home"; fi
        chown -R "$uid:$uid" "$home" "$SHARED/scratch/$name"
        uid=$((uid + 1))
    done
    cp -R "$TESTBED/files/slurm/." "$SHARED/slurm"
    cp -R "$TESTBED/files/$SITE-site/slurm/." "$SHARED/slurm"
    "add_${SITE}_site_modules"
}

# add_module NAME PREFIX
add_module() {
    echo "prepend_path('PATH', '$2/bin')" |
        install -D -m 644 /dev/stdin "$SHARED/modules/$1.lua"
}

# Called by init.
furnish_cluster_host() {
    mount -t tmpfs -o mode=755 local "$ROOT/usr/local"
    if [[ -d $ROOT$CHECKOUT ]]; then mount -t tmpfs -o mode=755 hidden "$ROOT$CHECKOUT"; fi
    rm -rf "$ROOT"/etc/profile.d/* "$ROOT"/etc/{xdg/pip,pip.conf} "$ROOT"/usr/bin/{docker,dockerd}
    rm -f "$ROOT"/usr/bin/{apptainer,singularity}
    copy_files cluster
    cp --remove-destination /etc/ssl/certs/ca-certificates.crt "$ROOT/etc/ssl/certs"
    add_cluster_accounts
    share "$SHARED/home" /home
    share "$SHARED/scratch" /scratch
    share "$SHARED/slurm" /etc/slurm
    share "$SHARED/modules" /opt/modules
    install -D -m 400 "$STATE/munge.key" "$ROOT/etc/munge/munge.key"
    chown root: "$ROOT/etc/munge"
    # As at many sites, Slurm's commands are on PATH only in a login shell.
    mkdir -p "$ROOT/opt/slurm/bin"
    mv "${SLURM_COMMANDS[@]/#/$ROOT/usr/bin/}" "$ROOT/opt/slurm/bin"
    if [[ $HOST == login ]]; then furnish_login; else furnish_node; fi
    "furnish_${SITE}_site"
}

add_cluster_accounts() {
    local uid=$CLUSTER_UID account
    for account in "${CLUSTER_ACCOUNTS[@]}"; do
        add_account "$ROOT" "${account%:*}" $((uid++)) "/home/${account%:*}" "${account#*:}"
    done
}

furnish_login() {
    copy_files login
    trust_registry
    mkdir "$ROOT/run/sshd"
    install -m 600 "$STATE/host_key" "$ROOT/etc/ssh/host_key"
    install -m 666 /dev/null "$ROOT/var/log/login-shells.log"
    echo "HOTP mfa - $(od -An -N20 -tx1 -w20 /dev/urandom | tr -d ' ')" >"$ROOT/root/users.oath"
    # Out of the users' reach, for the tests that run ctk on the login node.
    share "$VENV" /root/venv
    share_checkout /root/checkout
    mkdir -p "$ROOT$VENV" "$ROOT$CHECKOUT" "$ROOT"/{root,opt}/python
}

furnish_node() {
    install -d -m 1777 "$ROOT/localscratch"
    # Slurm schedules a GPU for any device file. These are stand-ins that act like /dev/null.
    local count=4 index
    if [[ $HOST == n011 ]]; then count=28; fi
    for ((index = 0; index < count; index++)); do
        mknod -m 666 "$ROOT/dev/stand-in-gpu$index" c 1 3
    done
}
