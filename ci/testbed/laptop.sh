# shellcheck shell=bash
# The laptop shares this machine's network, to reach the package registries, and its process ids,
# so that tests can signal ctk. It sees the checkout and the venv, and no file of the cluster.

boot_laptop() {
    boot laptop unshare --mount --uts --ipc
}

# With no PID namespace to end them, the laptop's processes are found by their user id.
halt_laptop() {
    local pids
    halt laptop
    mapfile -t pids < <(ps -o pid= -U "$LAPTOP_UID" | tr -d ' ')
    ((${#pids[@]} == 0)) || kill -KILL "${pids[@]}" 2>/dev/null || true
}

create_laptop_files() {
    local ssh=$LAPTOP_DIR/home/.ssh
    mkdir -p "$LAPTOP_DIR/tests" "$ssh" "$CACHE"
    install -m 600 "$STATE/user_key" "$ssh/testcluster"
    install -m 600 "$STATE/user_key" "$ssh/id_for_second"
    install -m 600 "$TESTBED/files/ssh_config" "$ssh/config"
    echo "testcluster,second,second.test $(<"$STATE/host_key.pub")" >"$ssh/known_hosts"
    chown -R "$LAPTOP_UID:$LAPTOP_UID" "$LAPTOP_DIR/home"
    chown "$LAPTOP_UID:$LAPTOP_UID" "$CACHE"
}

# Called by init.
furnish_laptop() {
    copy_files laptop
    cp --remove-destination /etc/resolv.conf "$ROOT/etc"
    add_account "$ROOT" "$LAPTOP_USER" "$LAPTOP_UID" "$LAPTOP_DIR/home" bash
    add_subuids "$ROOT" "$LAPTOP_USER"
    trust_registry
    rm -f "${SLURM_COMMANDS[@]/#/$ROOT/usr/bin/}" "$ROOT"/usr/{,local/}bin/{apptainer,singularity}
    rm -f "$ROOT/etc/profile.d/lmod.sh"
    echo "export PATH=$VENV/bin:\$PATH" >"$ROOT/etc/profile.d/venv.sh"
    for folder in "$VENV" "$SOFTWARE" "$CACHE" "$LAPTOP_DIR"; do share "$folder"; done
    share_checkout
    find /dev -maxdepth 1 -name 'nvidia*' -exec cp -a {} "$ROOT/dev" \;
    gcc -shared -fPIC -o "$ROOT/usr/lib/many_processors.so" "$TESTBED/many_processors.c"
    echo /usr/lib/many_processors.so >"$ROOT/etc/ld.so.preload"
    forget_local_wheels
}

# A development machine may keep wheels in a folder, and hold pip to them. A user's does not.
forget_local_wheels() {
    local file
    for file in "$ROOT"/etc/{xdg/pip/,}pip.conf; do
        [[ ! -f $file ]] || sed -i -E '/^(find-links|constraint) *=|file:/d' "$file"
    done
}

# share_checkout [TARGET]: entry by entry where the folder itself is closed to other users.
share_checkout() {
    local target=${1:-$CHECKOUT}
    if [[ $(stat --format %A "$CHECKOUT") == *r?x ]]; then
        share "$CHECKOUT" "$target"
    else
        for entry in "$CHECKOUT"/* "$CHECKOUT"/.[!.]*; do share "$entry" "$target/${entry##*/}"; done
    fi
}
