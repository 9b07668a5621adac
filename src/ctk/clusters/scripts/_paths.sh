# shellcheck shell=bash
# Paths that users write for a cluster. Both ctk's calls to a cluster and its jobs use this file.

# expand_path VARIABLE PATH: sets VARIABLE to PATH, with a `~` or a $NAME at its start replaced.
# Nothing in PATH is ever run.
expand_path() {
    if [[ $2 == "~" || $2 == "~"/* ]]; then
        printf -v "$1" %s "$HOME${2:1}"
    elif [[ ! $2 =~ ^\$\{?([A-Za-z_][A-Za-z0-9_]*)\}?(/.*)?$ ]]; then
        printf -v "$1" %s "$2"
    elif [[ ${!BASH_REMATCH[1]} ]]; then
        printf -v "$1" %s "${!BASH_REMATCH[1]}${BASH_REMATCH[2]}"
    else
        echo "\$${BASH_REMATCH[1]}, used in $2, is not set." >&2
        return 1
    fi
}
