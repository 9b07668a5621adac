#!/bin/bash
# visit.sh ATTEMPT_DIR NODE REQUEST
#
# Runs on the login node, and starts one more container on a node of a running job: see visitor.sh.
# REQUEST is bash in base64, so that a login shell such as tcsh has nothing to parse.
source "${BASH_SOURCE[0]%/*}/common.sh"

declare setup on_terminal # from the request

# srun would take options from these. The others say which Slurm to ask.
forget_slurm_options() {
    local name
    for name in "${!SLURM_@}" "${!SRUN_@}"; do
        if [[ $name != SLURM_@(CONF|CONF_SERVER|CLUSTERS|JWT) ]]; then unset "$name"; fi
    done
}

# With no terminal, nothing tells srun that the user has left. tail ends when its reader has gone.
run_while_connected() {
    "$@" <&0 &
    tail --pid=$! --sleep-interval=0.05 -f /dev/null || kill $!
    wait $!
}

attempt_dir=$1 node=$2 request=$3
eval "$(base64 -d <<<"$request")"
eval "$setup" </dev/null >&2
# shellcheck source=/dev/null
source "$attempt_dir/settings.sh" || exit
read -r job_id step_name cores _ <"$attempt_dir/node.$node" || exit

set -- bash "${BASH_SOURCE[0]%/*}/node.sh" visit "$attempt_dir" "$request"
if [[ $on_terminal == no ]]; then printf '\nctk-visit\n'; fi # after what the login has printed
if ! on_slurm; then exec "$@"; fi

forget_slurm_options
export SLURM_OVERLAP=1 # as an option, it would be an error before Slurm 20.11
options=(--quiet --jobid="$job_id" --job-name="$step_name" --nodelist="$node" --chdir=/)
options+=(--nodes=1 --ntasks=1 --cpus-per-task="$cores" --mem=0 --mpi=none --export=ALL --immediate=60)
# srun reports every exit code but 0 as an error of its own.
exec 3> >(exec grep --line-buffered -av '^srun: .*task 0: Exited with exit code' >&2)
if [[ $on_terminal == yes ]]; then exec srun "${options[@]}" --pty "$@" 2>&3 3>&-; fi
run_while_connected srun "${options[@]}" --unbuffered "$@" 2>&3 3>&-
