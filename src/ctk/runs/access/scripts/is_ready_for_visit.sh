# shellcheck shell=bash
# Prints `yes` if a node of a job takes visits, or `old` if the job never will.
run=$1 attempt=$2 node=$3
shopt -s nullglob
if [[ ! -e $run/lib/visit.sh ]]; then echo old && exit; fi
for file in "$attempt"/node.*; do # as a pattern, because of NFS
    if [[ $file == */node.$node && -s $file ]]; then echo yes; fi
done
