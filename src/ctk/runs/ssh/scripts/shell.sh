#!/bin/sh
# The login shell of SSH sessions. It is their $SHELL too, which an editor starts for its terminals.
if [ -n "${CTK_SSH_FOLDER:-}" ] && [ -z "${CTK_RUN_ID:-}" ]; then # straight from sshd
    # shellcheck source=/dev/null
    command . "$CTK_SSH_FOLDER/environment"
    export SHELL=/.ctk-ssh/shell.sh
    cd /workspace || exit
fi
if [ -t 0 ] && [ -d "${CTK_SSH_FOLDER:-}" ]; then # for note_use.sh
    ln -sf "/proc/$$/fd/0" "$CTK_SSH_FOLDER/terminal.$$" 2>/dev/null
fi

# Before OpenSSH 9.0, scp starts another scp at this end.
case ${2:-} in "scp "*) PATH=$PATH:/.ctk-ssh/bin ;; esac

# /etc/profile would reset the image's PATH. ~/.bashrc is the cluster's, and would load its modules
# and its conda.
export PS1="${CTK_RUN_ID:-ctk}"':$PWD\$ '
if command -v bash >/dev/null; then exec bash --noprofile --norc "$@"; fi
exec /bin/sh "$@"
