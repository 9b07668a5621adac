# shellcheck shell=bash
# Prints the bytes that each of these paths takes on the disk, a tab, and the path.
printf '%s\0' "$@" | du -sB1 --files0-from=- 2>/dev/null
exit 0
