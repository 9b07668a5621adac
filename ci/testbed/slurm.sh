# shellcheck shell=bash
# Slurm's daemons. Their settings are in files/slurm, and tests/support/slurm.py varies them.

start_munge() {
    as_root "$1" mkdir -p /run/munge /var/lib/munge
    start_daemon "$1" munged munged --foreground
    wait_until "munged on $1" test -S "$(file_on "$1" /run/munge/munge.socket.2)"
}

start_slurmctld() {
    # Slurm 24.11 keeps the cluster's id there, and exits when a new slurmdbd gives it another.
    as_root login rm -f /var/spool/slurmctld/clustername
    daemon_runs login slurmctld || start_daemon login slurmctld slurmctld -D -i
    wait_until slurmctld is_listening login 6817
}

stop_slurmctld() {
    stop_daemon login slurmctld
}

start_slurmd() {
    for node in "${NODES[@]}"; do start_slurmd_on "$node"; done
    wait_for_idle_nodes
}

# slurmd always loads a cgroup plugin. The one for v2 makes groups as it loads, while the one for v1
# does nothing until it is used, so it suits any machine when no test asks for cgroups.
start_slurmd_on() {
    local wrapper=() plugin=cgroup/v1
    if uses_cgroups; then wrapper=(/etc/slurm/in-own-cgroups) plugin=autodetect; fi
    sed -i "s|^CgroupPlugin=.*|CgroupPlugin=$plugin|" "$SHARED/slurm/cgroup.conf"
    daemon_runs "$1" slurmd || start_daemon "$1" slurmd "${wrapper[@]}" slurmd -D
    wait_until "slurmd on $1" is_listening "$1" 6818
}

stop_slurmd() {
    for node in "${NODES[@]}"; do stop_daemon "$node" slurmd; done
    remove_cgroups
}

uses_cgroups() { grep -qs /cgroup "$SHARED/slurm/slurm.conf"; }

remove_cgroups() {
    uses_cgroups || return 0
    for node in "${NODES[@]}"; do
        # With cgroup v2, the node's first process is in the group too.
        if [[ -d /sys/fs/cgroup/ctk-test-$node ]] && is_running "$node"; then
            pid_of "$node" >/sys/fs/cgroup/cgroup.procs
        fi
        remove_cgroup "ctk-test-$node"
    done
}

is_listening() { [[ -n $(as_root "$1" ss --no-header --listening --tcp "sport = $2") ]]; }

wait_for_idle_nodes() {
    wait_until "the nodes to take jobs (see /var/log/slurm*.log on them)" all_nodes_take_jobs
}

all_nodes_take_jobs() {
    local states
    states=$(as_root login sinfo --noheader --Node --partition main --format %T)
    (($(grep -cxE 'idle|mixed|allocated' <<<"$states") == ${#NODES[@]}))
}

# Accounting is a real slurmdbd on MariaDB, empty at each start.
start_accounting() {
    stop_accounting
    as_root login rm -rf /var/lib/mysql
    as_root login mkdir -p /run/mysqld /var/lib/mysql
    as_root login install -m 600 /etc/slurm/slurmdbd.conf.in /etc/slurm/slurmdbd.conf
    start_daemon login mariadbd mariadbd --no-defaults --user=root --datadir=/var/lib/mysql \
        --skip-grant-tables --skip-networking --innodb-flush-log-at-trx-commit=0
    wait_until MariaDB test -S "$(file_on login /run/mysqld/mysqld.sock)"
    start_daemon login slurmdbd slurmdbd -D
    wait_until slurmdbd is_listening login 6819
}

stop_accounting() {
    stop_daemon login slurmdbd
    stop_daemon login mariadbd
}
