#!/bin/sh
# This is `mpirun` and `mpiexec` on PATH. It has the image's own start each rank through rank.sh.
# shellcheck source=common.sh
. /tmp/.ctk/common.sh

ctk_name=${0##*/}
need_program "$ctk_name"
choose_rank_log

# The program is the first word that is no option and no option's value. Only those options are
# listed whose values may look like a program. After a colon comes another program.
ctk_values=0 ctk_found=''
for ctk_word; do # each word goes from the front to the back
    shift
    if [ "$ctk_word" = : ]; then
        ctk_found=''
    elif [ "$ctk_values" -gt 0 ]; then
        ctk_values=$((ctk_values - 1))
    elif [ -z "$ctk_found" ]; then
        case $ctk_word in
            -*mca | -env | -genv) ctk_values=2 ;;
            -x | -*-by | -*-to | -*dir | -wd | -*file | -f | -H | -*host | -*hosts | -*launcher) ctk_values=1 ;;
            -*) ;;
            *)
                if [ "$ctk_word" = python ] || { [ ! -d "$ctk_word" ] && command -v "$ctk_word" >/dev/null; }; then
                    set -- "$@" /bin/sh /tmp/.ctk/rank.sh "$ctk_log"
                    ctk_found=yes
                fi
                ;;
        esac
    fi
    set -- "$@" "$ctk_word"
done
exec "$ctk_real" "$@"
