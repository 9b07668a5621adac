# shellcheck shell=bash
# Cancels a run in a held allocation, which itself goes on. It stops what has started.
# shellcheck disable=SC2154  # request.sh sets $wanted_allocation
run=$1 job=$2
shopt -s nullglob
# shellcheck source=/dev/null
source "$run/request.sh" || exit
echo yes >"$run/cancelled" || exit
for entry in "$wanted_allocation"/queue/*-"${run##*/}"*; do
    if [[ -e $wanted_allocation/granted/${entry##*/} ]]; then has_started=yes; else rm -f "$entry"; fi
done
if [[ $has_started ]]; then wake_allocation "$job"; fi
