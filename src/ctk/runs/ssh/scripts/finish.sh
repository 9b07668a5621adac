# shellcheck shell=bash
# Runs once on the cluster, in the folder where conda-forge's OpenSSH and these files have been put.
# It leaves a server that needs nothing of an image but /bin/sh, in about 30 files of several thousand.
set -e -o pipefail
PLACE=/.ctk-ssh # where containers see this folder

# Prints the libraries that a program loads here, with this machine's glibc and its loader.
libraries_of() {
    env -i LD_TRACE_LOADED_OBJECTS=1 "$1" | sed -n 's|^[^/]*\(/.*\) (0x[0-9a-f]*)$|\1|p'
}

keep_libraries_of() {
    local libraries library
    libraries=$(libraries_of "$1")
    while IFS= read -r library; do
        case ${library##*/} in
            ld-*.so* | ld64.so*) cp -fL "${library##* => }" kept/lib/loader ;;
            libc.so.*) cp -fL "$library" kept/lib && keep_name_services "${library%/*}" ;;
            *) cp -fL "$library" kept/lib ;;
        esac
    done <<<"$libraries"
}

# A glibc before 2.34 loads these to look up a user or a host.
keep_name_services() {
    local library
    for library in "$1"/lib{nss_files,nss_dns,resolv}.so.2; do
        if [[ -e $library ]]; then cp -fL "$library" kept/lib; fi
    done
}

# sshd refuses a user whose shell the image lacks, and cannot ask the site's LDAP from a container.
# Clients log in as `ctk`, a second name for the user's id, whose home has no start-up files.
list_users() {
    local ids
    ids=$(id -u):$(id -g)
    echo "$(id -un):x:$ids::$HOME:$PLACE/shell.sh"
    echo "ctk:x:$ids::/tmp/.ctk:$PLACE/shell.sh"
    echo "root:x:0:0::/root:/bin/sh"
    echo "nobody:x:65534:65534::/:/bin/false"
}

# Where there is a group `tty`, sshd must give it each terminal, and only root can.
list_groups() {
    local group
    for group in $(id -G) 0 65534; do
        getent group "$group" | awk -F: '$1 != "tty" { print $1 ":x:" $3 ":" }' || true
    done
}

mkdir -p kept/{programs,lib,bin,etc}
for program in bin/{sshd,scp} libexec/sshd-{session,auth}; do
    keep_libraries_of "$PWD/$program"
    cp -L "$program" kept/programs
    install -m 700 own/load.sh "kept/bin/${program##*/}"
done
install -m 700 own/{serve,shell,await_port,note_use}.sh own/sshd_config kept
list_users >kept/etc/passwd
list_groups >kept/etc/group
printf '%s\n' 'passwd: files' 'group: files' 'shadow: files' 'hosts: files dns' >kept/etc/nsswitch.conf

find . -mindepth 1 -maxdepth 1 ! -name kept -exec rm -rf {} +
mv kept/* . && rmdir kept
