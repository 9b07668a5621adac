# shellcheck shell=bash
# Prints the notes and the latest samples of some attempts, in the form that status.sh has for them.
# $1 is the run's folder, and the other arguments are the attempts' folders in it.
shopt -s nullglob
printf 'now %(%s)T\n' -1
cd "$1" 2>/dev/null || exit 0
shift
for attempt; do printf '%s\n' "$attempt"/{jo[b],live.*}; done | xargs -r grep -aHs '' | sed 's/^/line /'
exit 0
