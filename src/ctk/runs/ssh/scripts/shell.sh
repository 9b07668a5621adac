#!/bin/sh
# The login shell of SSH sessions. It is their $SHELL too, which an editor starts for its terminals.
if [ -n "${CTK_SSH_ENVIRONMENT:-}" ]; then
    # shellcheck source=/dev/null
    command . "$CTK_SSH_ENVIRONMENT"
    unset CTK_SSH_ENVIRONMENT
    export SHELL=/.ctk-ssh/shell.sh
    cd /workspace || exit
fi

# Before OpenSSH 9.0, scp starts another scp at this end.
case ${2:-} in "scp "*) PATH=$PATH:/.ctk-ssh/bin ;; esac

# /etc/profile would reset the image's PATH. ~/.bashrc is the cluster's, and would load its modules
# and its conda.
export PS1="${CTK_RUN_ID:-ctk}"':$PWD\$ '
if command -v bash >/dev/null; then exec bash --noprofile --norc "$@"; fi
exec /bin/sh "$@"
