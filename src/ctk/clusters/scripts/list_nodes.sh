# shellcheck shell=bash
# Prints the partitions that the user sees, and what is in use on each node that has GPUs.
# Only scontrol has all of that in every version of Slurm. Nodes that are alike share a line.
forget_slurm_settings
sinfo --noheader --format='partition %R %a' || slurm_is_down
scontrol --details --oneliner show node | awk '
    / Gres=[^ ]*gpu/ {
        shape = ""
        for (i = 1; i <= NF && $i !~ /^(Reason|Comment|Extra)=/; i++)
            if ($i ~ /^(State|Partitions|Gres|GresUsed|CPUAlloc|CPUEfctv|CPUTot|RealMemory|AllocMem|MemSpecLimit)=/)
                shape = shape " " $i
        count[shape]++
    }
    END { for (shape in count) print "nodes count=" count[shape] shape }' || slurm_is_down
