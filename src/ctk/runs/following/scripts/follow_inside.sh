# shellcheck shell=bash
# Prints the log of a run in a held allocation as it grows, and ends as soon as the run does.
# A run that takes longer than $2 seconds, or has to wait, is left to be followed in a way
# that burdens the site less.
# shellcheck disable=SC2154  # request.sh sets $wanted_allocation
run=$1 seconds=$2
shopt -s nullglob
# shellcheck source=/dev/null
source "$run/request.sh" 2>/dev/null || exit 0

# Patterns, and opening the file anew, make NFS ask its server.
print_news() {
    local logs=("$run"/log.tx[t])
    if [[ ! ${logs[0]} ]]; then return 0; fi
    if [[ ! $log ]]; then exec {log}<"${logs[0]}"; fi
    : <"${logs[0]}" && cat <&"$log"
}

log=
while ((SECONDS < seconds)); do
    entries=("$wanted_allocation"/queue/*-"${run##*/}")
    print_news || exit
    if [[ ! ${entries[0]} ]]; then break; fi
    if [[ ! $log ]] && ((SECONDS >= 2)); then break; fi # it waits, and the user is told why
    if ((SECONDS < 3)); then sleep 0.02; else sleep 0.1; fi
done
