# shellcheck shell=bash
# Cancels a run in a held allocation, or the tasks whose numbers follow. The allocation itself goes
# on, and stops what has started. This prints `old` if it is from a ctk that cancelled only runs.
# shellcheck disable=SC2154  # request.sh sets $wanted_allocation
run=$1 job=$2
shift 2
shopt -s nullglob
# shellcheck source=/dev/null
source "$run/request.sh" || exit
if (($# > 0)) && [[ ! -e $wanted_allocation/lib/cancelled.sh ]]; then echo old && exit; fi

if (($# == 0)); then echo yes >"$run/cancelled" || exit; fi
for task; do echo yes >"$run/tasks/$task/cancelled" || exit; done
for entry in "$wanted_allocation"/queue/*-"${run##*/}"*; do
    if (($# > 0)) && [[ ! -e $run/tasks/$((10#${entry##*-}))/cancelled ]]; then continue; fi
    if [[ -e $wanted_allocation/granted/${entry##*/} ]]; then has_started=yes; else rm -f "$entry"; fi
done
if [[ $has_started ]]; then wake_allocation "$job"; fi
