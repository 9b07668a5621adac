# shellcheck shell=bash
# Puts the files of container/ on the node's disk, where the container sees them in /tmp/.ctk.
source "${BASH_SOURCE[0]%/*}/common.sh"

CONTAINER_FILES=${BASH_SOURCE[0]%/*}/container

place_programs() {
    cp "$CONTAINER_FILES"/* "$private_dir" && describe_node >"$private_dir/settings" || return
    fill_bin "$private_dir/bin" || return
    if [[ -x $private_dir/bin/scontrol ]]; then return 0; fi
    # The node's disk is mounted with noexec, so the programs have to be in the attempt's folder.
    rm -r "${private_dir:?}/bin" && ln -s "/.ctk/bin.$node_name" "$private_dir/bin" &&
        mkdir "$attempt_dir/bin.$node_name" && fill_bin "$attempt_dir/bin.$node_name"
}

# This folder comes first on the container's PATH. Each program is a NAME:SCRIPT.
fill_bin() {
    local program programs=(scontrol:scontrol ctk-python-rank:python_rank)
    if has_trait uv; then programs+=(uv:uv); fi
    if [[ $launcher == own ]]; then programs+=(accelerate:join deepspeed:join); fi
    if [[ $launcher == @(own|mpi) ]]; then programs+=(mpirun:mpirun mpiexec:mpirun ctk-mpi-node:mpi_node); fi
    for program in "${programs[@]}"; do
        install -m 700 "$private_dir/${program#*:}.sh" "$1/${program%:*}" || return
    done
}

# Prints what container/common.sh reads.
describe_node() {
    local node=${SLURM_NODEID:-0} may_stop=no lightning=no addresses names=${nodes[*]}
    local command_decides=no one_world=no
    if ((node_count == 1)); then node=0; fi # a run on this machine may be inside another job
    if has_stop_policy; then may_stop=yes; fi
    if gives_warning && has_trait lightning; then lightning=yes; fi
    if ! on_slurm; then names=localhost; fi
    read -ra addresses <<<"${CTK_ADDRESSES:-$MASTER_ADDR}"
    if [[ $launcher == own ]] || has_trait mpirun; then command_decides=yes; fi
    if has_trait one_world; then one_world=yes; fi
    echo "ctk_command_decides=$command_decides ctk_one_world=$one_world"
    echo "ctk_launcher=$launcher ctk_may_stop=$may_stop ctk_lightning=$lightning"
    echo "ctk_node=$node ctk_node_count=$node_count ctk_names='$names'"
    echo "ctk_address='${addresses[node]}' ctk_addresses='${addresses[*]}'"
    echo "ctk_port=$CTK_LAUNCHER_PORT ctk_procs=$procs_per_node ctk_cpus=$((cpus_per_task * tasks_per_node))"
    echo "ctk_gpus=$gpus_per_node ctk_one_gpu=$one_gpu_per_task"
}
