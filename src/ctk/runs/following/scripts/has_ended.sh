# shellcheck shell=bash
# Prints `yes` if a run's files say that it is over, or soon will be. Only Slurm knows for sure.
# $1 is its folder, and the other arguments are the folders of its unfinished tasks.
cd "$1" || exit
shift
shopt -s nullglob

# As a pattern, the name is looked up afresh, where NFS would answer from its cache.
for _ in cancelle[d]; do echo yes && exit; done

for task; do
    last=0 has_ended=no
    for attempt in "$task"/attempts/[1-9]*; do
        if ((${attempt##*/} > last)); then last=${attempt##*/}; fi
    done
    while read -r key _; do
        if [[ $key == exit_code ]]; then has_ended=yes; fi
    done 2>/dev/null <"$task/attempts/$last/job"
    if [[ $has_ended == no ]]; then exit 0; fi
done
echo yes
