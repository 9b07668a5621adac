# shellcheck shell=bash
# Starts a run of a held allocation on this terminal. $1 is the run's folder.
# shellcheck disable=SC2154  # request.sh sets $wanted_allocation
forget_slurm_settings
# shellcheck source=/dev/null
source "$1/request.sh" || exit
entries=("$wanted_allocation"/queue/*-"${1##*/}")
[[ -e ${entries[0]} ]] || fail "ctk: the run was cancelled"
exec bash "$wanted_allocation/lib/start_inside.sh" "$wanted_allocation" "${entries[0]##*/}"
