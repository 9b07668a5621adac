# shellcheck shell=bash
# A Docker Engine on the laptop, with its own socket, folders and bridge, and the images that
# tests start from. Those are made from Debian's packages: nothing is pulled from a registry.

DOCKER_DIR=$LAPTOP_DIR/docker

install_docker() {
    command -v dockerd >/dev/null || apt_install docker.io
    # The newest clients no longer speak to the engines that distributions ship.
    conda_install docker docker-cli=27 docker-buildx=0.17 docker-compose=2
}

start_docker() {
    if is_running docker && [[ -f $DOCKER_DIR/ready ]]; then return; fi
    is_running laptop || die "the test bed is down. Run ci/cluster up."
    stop_docker
    install_docker
    rm -rf "${DOCKER_DIR:?}"/{ready,run}
    mkdir -p "$DOCKER_DIR"
    link_docker_plugins
    start_dockerd
    make_docker_images
    touch "$DOCKER_DIR/ready"
}

stop_docker() {
    [[ -f $STATE/docker.pid ]] || return 0
    halt docker
    remove_link "$DOCKER_BRIDGE"
    remove_cgroup ctk-test-docker
}

# The engine leaves this machine's firewall and routing alone, so only a container or build on the
# host's network can reach the package registries. Its PID namespace ends the containers with it.
# With cgroup v2 it would by default ask systemd for cgroups, which is outside that namespace.
start_dockerd() {
    remove_link "$DOCKER_BRIDGE"
    ip link add "$DOCKER_BRIDGE" type bridge
    ip address add "$NETWORK.3.1/24" dev "$DOCKER_BRIDGE"
    ip link set "$DOCKER_BRIDGE" up
    mkdir "$DOCKER_DIR/run"
    echo '{}' >"$DOCKER_DIR/run/daemon.json"
    setsid nsenter --target "$(pid_of laptop)" --mount --uts \
        unshare --pid --fork --kill-child --mount-proc \
        dockerd --host "unix://$DOCKER_DIR/docker.sock" --group "$LAPTOP_USER" \
        --data-root "$DOCKER_DIR/data" --exec-root "$DOCKER_DIR/run" \
        --config-file "$DOCKER_DIR/run/daemon.json" --pidfile "$DOCKER_DIR/run/pid" \
        --bridge "$DOCKER_BRIDGE" --iptables=false --ip-forward=false --ip-masq=false \
        --exec-opt native.cgroupdriver=cgroupfs --cgroup-parent /ctk-test-docker \
        </dev/null >"$STATE/docker.log" 2>&1 &
    record_process docker $!
    disown
    wait_until "dockerd (see $STATE/docker.log)" dockerd_answers
}

dockerd_answers() { laptop_docker version &>/dev/null; }

laptop_docker() {
    as_root laptop "$SOFTWARE/docker/bin/docker" --host "unix://$DOCKER_DIR/docker.sock" "$@"
}

link_docker_plugins() {
    local plugins
    plugins=$(file_on laptop /usr/local/lib/docker/cli-plugins)
    mkdir -p "$plugins"
    ln -sf "$SOFTWARE"/docker/bin/docker-{buildx,compose} "$plugins"
}

make_docker_images() {
    quietly laptop_docker import --change 'CMD ["bash"]' \
        --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' \
        "$DEBIAN_TAR" debian:bookworm-slim
    quietly laptop_docker tag debian:bookworm-slim debian:bookworm
    quietly laptop_docker build --network host --tag ctk-test-registry "$TESTBED/files/registry"
}

# A certificate for registry.test that the laptop and the login node trust, and one account.
make_registry_secrets() {
    local secrets=$DOCKER_DIR/secrets
    mkdir -p "$secrets"
    quietly openssl req -x509 -newkey rsa:2048 -nodes -days 365 -subj /CN=registry.test \
        -addext subjectAltName=DNS:registry.test,IP:127.0.0.1 \
        -keyout "$secrets/key.pem" -out "$secrets/certificate.pem"
    openssl rand -hex 16 >"$secrets/password"
    quietly htpasswd -B -c -i "$secrets/htpasswd" "$LAPTOP_USER" <"$secrets/password"
}

# Called by init.
trust_registry() {
    cat "$DOCKER_DIR/secrets/certificate.pem" >>"$ROOT/etc/ssl/certs/ca-certificates.crt"
}
