# shellcheck shell=bash
# A host is a set of namespaces, kept alive by one process whose id is in $STATE/HOST.pid.

pid_of() { cut -d' ' -f1 "$STATE/$1.pid"; }

# record_process HOST PID: the start time tells it from a later process that is given the same id.
record_process() {
    local stat
    read -ra stat <"/proc/$2/stat"
    echo "${stat[0]} ${stat[21]}" >"$STATE/$1.pid"
}

is_running() {
    local pid started stat
    [[ -s $STATE/$1.pid ]] || return 1
    read -r pid started <"$STATE/$1.pid"
    read -ra stat 2>/dev/null <"/proc/$pid/stat" || return 1
    [[ ${stat[21]} == "$started" && ${stat[2]} != Z ]]
}

# boot HOST COMMAND...: COMMAND makes the namespaces in which ci/testbed/init sets the host up.
boot() {
    local host=$1
    rm -f "$STATE/$host.ready"
    setsid "${@:2}" "$TESTBED/init" "$host" </dev/null >"$STATE/$host.log" 2>&1 &
    wait_until "$host to boot" has_booted "$host" $!
    disown
}

has_booted() {
    [[ ! -s $STATE/$1.ready ]] || return 0
    [[ -d /proc/$2 ]] || die "$1 did not boot: $(<"$STATE/$1.log")"
    return 1
}

# The kernel ends every process of a PID namespace with its first, and frees its mounts and links.
halt() {
    is_running "$1" || return 0
    kill -KILL "$(pid_of "$1")"
    wait_until "$1 to halt" not is_running "$1"
}

# start_on_machine NAME COMMAND...: outside every host, until `halt NAME`.
start_on_machine() {
    setsid "${@:2}" </dev/null >"$STATE/$1.log" 2>&1 &
    record_process "$1" $!
    disown
}

# as_root HOST COMMAND...
as_root() {
    nsenter --target "$(pid_of "$1")" --mount --uts --ipc --net --pid \
        env --ignore-environment HOME=/root TERM="${TERM:-dumb}" \
        PATH=/opt/slurm/bin:/usr/sbin:/usr/bin:/sbin:/bin "${@:2}"
}

# as_user HOST COMMAND...: in a login shell of the host's ordinary user.
as_user() {
    local user=$CLUSTER_USER home=/home/$CLUSTER_USER
    if [[ $1 == laptop ]]; then user=$LAPTOP_USER home=$LAPTOP_DIR/home; fi
    as_root "$1" setpriv --reuid "$user" --regid "$user" --init-groups \
        env --chdir "$home" HOME="$home" USER="$user" LOGNAME="$user" SHELL=/bin/bash \
        bash --login -c '"$@"' bash "${@:2}"
}

# start_daemon HOST NAME COMMAND...: COMMAND stays in the foreground; its log is /var/log/NAME.log.
start_daemon() {
    # shellcheck disable=SC2016
    as_root "$1" setsid --fork bash -c \
        'echo $$ >"/run/$0.daemon"; exec "$@" >>"/var/log/$0.log" 2>&1' "${@:2}" \
        </dev/null >/dev/null 2>&1
    wait_until "$2 to start on $1" test -s "$(file_on "$1" "/run/$2.daemon")"
}

daemon_runs() {
    local record
    is_running "$1" && record=$(file_on "$1" "/run/$2.daemon") && [[ -s $record ]] &&
        [[ -e $(file_on "$1" "/proc/$(<"$record")/cwd") ]]
}

stop_daemon() {
    is_running "$1" || return 0
    local record
    record=$(file_on "$1" "/run/$2.daemon")
    if daemon_runs "$1" "$2"; then
        as_root "$1" kill "$(<"$record")"
        wait_until "$2 to stop on $1" not daemon_runs "$1" "$2"
    fi
    rm -f "$record"
}

# remove_cgroup NAME: from every hierarchy. Its last processes may still be on their way out.
remove_cgroup() {
    local group
    for group in /sys/fs/cgroup/{,*/}"$1"; do
        [[ -d $group ]] || continue
        wait_until "$group to empty" remove_empty_tree "$group"
    done
}

remove_empty_tree() { find "$1" -depth -type d -delete 2>/dev/null; }

# file_on HOST PATH: the path by which this machine reaches a host's file.
file_on() { echo "/proc/$(pid_of "$1")/root$2"; }

# add_account ROOT NAME UID HOME SHELL
add_account() {
    local etc=$1/etc name=$2 uid=$3
    sed -i "/^$name:/d" "$etc"/{passwd,shadow,group}
    echo "$name:x:$uid:$uid::$4:/usr/bin/$5" >>"$etc/passwd"
    echo "$name:*:20000::::::" >>"$etc/shadow"
    echo "$name:x:$uid:" >>"$etc/group"
}

# add_subuids ROOT NAME
add_subuids() {
    local etc=$1/etc name=$2 uid
    uid=$(grep "^$name:" "$etc/passwd" | cut -d: -f3)
    echo "$name:$((50000000 + (uid - LAPTOP_UID) * 65536)):65536" |
        tee -a "$etc/subuid" >>"$etc/subgid"
}

create_state() {
    install -d -m 700 "$STATE"
    ssh-keygen -q -t ed25519 -N '' -C "$LAPTOP_USER" -f "$STATE/user_key"
    ssh-keygen -q -t ed25519 -N '' -C login -f "$STATE/host_key"
    head -c 128 /dev/urandom >"$STATE/munge.key"
    create_laptop_files
    make_registry_secrets
}
