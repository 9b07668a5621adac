#!/bin/sh
# serve.sh allocation=yes|no
#
# Serves one SSH connection on stdin and stdout, in the container. Two keys come first on stdin: a
# line with the client's public key, then the server's private key, up to an empty line.
# The variables have a prefix, so that they replace none of the user's.
ctk_folder=/tmp/.ctk/ssh.$$

receive_keys() {
    IFS= read -r ctk_line && echo "$ctk_line" >"$ctk_folder/authorized_keys" || return
    while IFS= read -r ctk_line && [ -n "$ctk_line" ]; do echo "$ctk_line"; done >"$ctk_folder/host_key"
}

# sshd starts each session with no variables, and shell.sh puts these back.
save_environment() {
    unset TERM PWD OLDPWD SHLVL SSH_AUTH_SOCK SSH_CLIENT SSH_CONNECTION SSH_TTY
    export -p >"$ctk_folder/environment"
}

trap 'rm -rf "$ctk_folder"; kill "$!" 2>/dev/null' EXIT
trap 'exit 143' HUP TERM
(umask 077 && mkdir -p "$ctk_folder" && receive_keys && save_environment) || exit
if [ "$1" = allocation=yes ]; then /.ctk-ssh/note_use.sh "$ctk_folder" >/dev/null 2>&1 & fi
env -i /.ctk-ssh/bin/sshd -i -e -f /.ctk-ssh/sshd_config -h "$ctk_folder/host_key" \
    -o "AuthorizedKeysFile=$ctk_folder/authorized_keys" \
    -o "SetEnv=CTK_SSH_FOLDER=$ctk_folder"
