# shellcheck shell=bash
# Finds out what a cluster offers. Arguments: the profile's root and module, which may be empty.
root=$1 module=$2

command -v sbatch >/dev/null || fail "sbatch is not on PATH, even in a login shell." \
    "If Slurm is a module there, add the cluster with --setup 'module load slurm'."
forget_slurm_settings
nodes=$(sinfo --noheader --exact --format='%P|%l|%D|%c|%m|%G') || slurm_is_down
echo "node_group ${nodes//$'\n'/$'\n'node_group }"
# sinfo counts in the cores and memory that a node keeps for the system. Nodes that are alike share
# a line, so that the reply stays short on a large cluster.
scontrol --oneliner show node 2>/dev/null | awk '
    / (CoreSpecCount|CPUSpecList|MemSpecLimit)=/ {
        shape = ""
        for (i = 1; i <= NF && $i !~ /^(Reason|Comment|Extra)=/; i++)
            if ($i ~ /^(CPUTot|CPUEfctv|CoreSpecCount|CPUSpecList|ThreadsPerCore|RealMemory|MemSpecLimit|Gres|Partitions)=/)
                shape = shape " " $i
        count[shape]++
    }
    END { for (shape in count) print "reserved " count[shape] shape }'
echo "slurm $(sinfo --version)"
scontrol show config | sed -n 's/^MaxArraySize *= */max_array_size /p'
echo "arch $(uname -m)"
echo "glibc $(getconf GNU_LIBC_VERSION)"

# --no-eval, which keeps users' values from being run as shell code, arrived in Apptainer 1.1 and in
# Singularity 3.10.
is_too_old() {
    local oldest=310
    if [[ $1 == apptainer* ]]; then oldest=101; fi
    [[ ! $1 =~ ([0-9]+)\.([0-9]+) ]] || ((100 * BASH_REMATCH[1] + BASH_REMATCH[2] < oldest))
}

for candidate in ${module:+"$module"} "" apptainer singularity singularityce singularity-ce; do
    # shellcheck disable=SC2154  # set by load_runtime
    found=$(load_runtime "$candidate" 2>/dev/null && echo "$runtime" && "$runtime" --version) || continue
    version=${found#*$'\n'}
    if is_too_old "$version"; then
        echo "old_runtime $version"
    else
        printf '%s\n' "module $candidate" "runtime_path ${found%%$'\n'*}" "runtime $version"
        break
    fi
done

if [[ -z $root ]]; then
    root=$HOME/.ctk
    for scratch in "${SCRATCH:-}" "/scratch/$USER" "$HOME/scratch" "${WORK:-}"; do
        if [[ -d $scratch && -w $scratch ]]; then root=$scratch/ctk && break; fi
    done
fi
expand_path root "${root//\$USER/$USER}" || exit
cd || exit
mkdir -p "$root"/{images,code,runs,cache} ||
    fail "Cannot make ctk's folder, $root." "Add the cluster again with --root DIR."
echo "root $(cd "$root" && pwd -P)"
echo "home $(pwd -P)"
