#!/usr/bin/env bash
# Repeats a run on this machine, with Apptainer. README.md explains it.
# This script checks what it is given, and then starts job/job.sh for each task.
# shellcheck disable=SC2154  # settings.sh has the settings

usage() {
    cat <<END
Usage: run.sh [OPTIONS]
  --output FOLDER    where the results go. Default: ./results
  --data NAME=PATH   where a dataset is on this machine
  --run ID=FOLDER    the results of an earlier run that this one reads
  --task N           run only this task of a sweep. Default: all, one after another
  --gpus N           the number of GPUs. Default: $gpus_per_node
  --procs N          the number of processes. Default: $procs_per_node
README.md lists the datasets and the runs.
END
}

# die CAUSE [LINE...]
die() {
    echo "run.sh: $1" >&2
    if (($# > 1)); then printf '  %s\n' "${@:2}" >&2; fi
    exit 2
}

read_options() {
    while (($#)); do
        case $1 in
            -h | --help) usage && exit ;;
            --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" ;;
        esac
        if (($# == 1)); then die "$1 is not an option with its value. Try --help."; fi
        case $1 in
            --output) output=$2 ;;
            --data) link_given "$1" "$2" data "${datasets[@]}" ;;
            --run) link_given "$1" "$2" runs "${earlier_runs[@]}" ;;
            --task) choose_task "$2" ;;
            --gpus) check_number "$1" "$2" 0 && CTK_GPUS=$2 ;;
            --procs) check_number "$1" "$2" 1 && CTK_PROCS=$2 ;;
            *) die "there is no option $1. Try --help." ;;
        esac
        shift 2
    done
}

# link_given OPTION NAME=PATH FOLDER NAME...: the settings name a link in $root/FOLDER.
link_given() {
    local names=("${@:4}") path=${2#*=} index link
    for index in "${!names[@]}"; do
        if [[ $2 != "${names[index]}="* ]]; then continue; fi
        if [[ $path == \~/* ]]; then path=$HOME${path#\~}; fi
        if [[ ! -e $path ]]; then die "$1 $2: there is no such file or folder."; fi
        if [[ $3 == data ]]; then link=$index; else link=${names[index]}; fi
        ln -sfn "$(realpath -- "$path")" "$root/$3/$link"
        return
    done
    die "$1 $2 is not NAME=PATH with a name that this run has." "${names[@]}"
}

choose_task() {
    if [[ ! $1 || " ${tasks[*]} " != *" $1 "* ]]; then die "there is no task '$1'."; fi
    chosen+=("$1")
}

# check_number OPTION VALUE LEAST
check_number() {
    if [[ ! $2 =~ ^(0|[1-9][0-9]*)$ ]] || (($2 < $3)); then die "$1 takes a number from $3 on, not '$2'."; fi
}

check_inputs() {
    local missing=() index name model
    for index in "${!datasets[@]}"; do
        if [[ ! -e $root/data/$index ]]; then missing+=("--data ${datasets[index]}=PATH"); fi
    done
    for name in "${earlier_runs[@]}"; do
        if [[ ! -d $root/runs/$name ]]; then missing+=("--run $name=FOLDER"); fi
    done
    for model in "${models[@]}"; do
        name=${model%@*}
        if [[ ! -d $hub/models--${name//\//--}/snapshots/${model#*@} ]]; then
            missing+=("hf download $name --revision ${model#*@}")
        fi
    done
    for name in "${secrets[@]}"; do
        if [[ ! ${!name+is set} ]]; then missing+=("export $name=..."); fi
    done
    if ((${#missing[@]} > 0)); then
        die "the run needs what the archive does not hold. README.md explains:" "${missing[@]}"
    fi
    if [[ $is_one_of_several_nodes == yes && ! $CTK_PROCS ]]; then
        die "the run had several nodes, and one machine cannot stand in for all of them." \
            "To run it as one node, pass --procs $procs_per_node. README.md explains."
    fi
}

check_machine() {
    runtime=$(command -v apptainer || command -v singularity) ||
        die "neither apptainer nor singularity is on PATH. On a cluster, try: module load apptainer"
    if [[ $("$runtime" exec --help) != *--no-eval* ]]; then
        die "$runtime is too old. The run needs Apptainer 1.1 or SingularityCE 3.10, or a later one."
    fi
    if [[ $(uname -m) != "$arch" ]]; then die "the image is for $arch CPUs, and this machine has $(uname -m)."; fi
}

choose_gpus() {
    local wanted=${CTK_GPUS:-$gpus_per_node} devices
    if ((wanted == 0)); then return; fi
    IFS=, read -ra devices <<<"${CUDA_VISIBLE_DEVICES-$(list_gpus)}"
    if ((${#devices[@]} < wanted)); then
        die "the run needs $wanted GPU(s), and this machine has ${#devices[@]}." \
            "To use fewer, pass --gpus ${#devices[@]}. The run had $procs_per_node process(es); --procs changes that."
    fi
    CUDA_VISIBLE_DEVICES=$(IFS=, && echo "${devices[*]:0:wanted}")
    export CUDA_VISIBLE_DEVICES
}

list_gpus() {
    PATH=$PATH:/usr/lib/wsl/lib nvidia-smi --query-gpu=index --format=csv,noheader 2>/dev/null |
        grep -x '[0-9]*' | paste -sd ,
}

# The job's functions expect the run's folder, and the code as a tar file, under $root.
prepare_folders() {
    local task
    for task in "${chosen[@]}"; do
        if [[ -e $output/${task:+tasks/$task/}attempts || -e $output/${task:+tasks/$task/}outputs ]]; then
            die "$output already has results. Choose another --output."
        fi
    done
    mkdir -p -- "$output" && output=$(realpath -- "$output") && ln -s "$output" "$root/runs/$run_id" &&
        cp -R --no-preserve=mode --remove-destination "$CTK_ARCHIVE/job/." "$output" &&
        tar -C "$CTK_ARCHIVE/code" -c . | gzip -1 >"$root/code/code.tar.gz" || return
    if ((${#models[@]} > 0)); then realpath -- "$hub" >"$output/models/cache"; fi
}

# Apptainer before 1.4 refuses an image that is packed with zstd, but runs it from a folder.
unpack_image_if_refused() {
    if [[ $("$runtime" inspect "$CTK_IMAGE" 2>&1) != *"unknown compression"* ]]; then return 0; fi
    echo "run.sh: this Apptainer cannot read the image's compression, so unsquashfs unpacks it to $root" >&2
    PATH=$PATH:/usr/sbin:/sbin unsquashfs -quiet -no-xattrs -offset "$image_offset" -dest "$root/image" "$CTK_IMAGE" >&2 ||
        die "the image cannot be unpacked. Use Apptainer 1.4 or later, or set TMPDIR to a larger disk."
    CTK_IMAGE=$root/image
}

# run_task NUMBER: the number is empty unless the run is a sweep.
run_task() {
    local folder=$output/${1:+tasks/$1} name
    if ((${#secrets[@]} > 0)); then
        (umask 077 && for name in "${secrets[@]}"; do printf '%s=%s\0' "$name" "${!name}"; done >"$folder/secrets")
    fi
    # In the background, so that a signal ends the wait.
    bash "$output/job.sh" "$1" > >(trap '' INT TERM HUP && tee -a "$folder/log.txt") 2>&1 &
    job_pid=$!
    wait "$job_pid"
}

# shellcheck disable=SC2329  # a trap calls it
stop() {
    trap '' INT TERM HUP
    if [[ $job_pid ]]; then kill "$job_pid" 2>/dev/null && wait "$job_pid"; fi
    exit 130
}

set -o pipefail
export CTK_ARCHIVE CTK_IMAGE CTK_ROOT CTK_GPUS='' CTK_PROCS=''
CTK_ARCHIVE=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
CTK_IMAGE=$CTK_ARCHIVE/image.sif
CTK_ROOT=$(realpath "$(mktemp -d)") || exit
trap 'chmod -R u+rwX "$CTK_ROOT"; rm -rf "$CTK_ROOT"' EXIT
trap stop INT TERM HUP
output=results chosen=() job_pid='' status=0
hub=${HF_HUB_CACHE:-${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}/hub}
# shellcheck source=/dev/null
source "$CTK_ARCHIVE/settings.sh" && mkdir "$root"/{code,data,runs} || exit

read_options "$@"
if ((${#chosen[@]} == 0)); then chosen=("${tasks[@]:-}"); fi
check_inputs
check_machine
choose_gpus
prepare_folders || exit
unpack_image_if_refused
for task in "${chosen[@]}"; do
    run_task "$task" && continue
    status=$?
    echo "run.sh: ${task:+task $task }failed with exit code $status" >&2
done
echo "run.sh: the results are in $output" >&2
exit "$status"
