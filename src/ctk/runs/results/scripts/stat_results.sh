# shellcheck shell=bash
# Prints the name and the details, as list_results.sh does, of each file on stdin that is still in
# the folder $1.
cd "$1" || exit
xargs -0 stat --printf '%n\0%s %.9Y %.9Z %a\0' -- 2>/dev/null
exit 0
