#!/bin/sh
# This is `uv` on PATH, for a command that has `uv run`. The image already holds the project's
# packages, so without a uv of its own it just runs the command.
# shellcheck source=common.sh
. /tmp/.ctk/common.sh

if ctk_real=$(real_program uv); then
    # uv puts its environment first on PATH, where it would hide ctk's accelerate and the like.
    for ctk_word; do # each word goes from the front to the back
        shift
        case ${ctk_found:-}$ctk_word in
            accelerate | deepspeed | mpirun | mpiexec)
                if [ -e "/tmp/.ctk/bin/$ctk_word" ]; then ctk_word=/tmp/.ctk/bin/$ctk_word ctk_found=yes; fi
                ;;
            --with | --extra | --group | --package) ctk_found=value ;;
            value*) ctk_found='' ;;
            pip | add | tool | python | *.py) ctk_found=yes ;;
        esac
        set -- "$@" "$ctk_word"
    done
    exec "$ctk_real" "$@"
fi

if [ "$1" != run ]; then
    say "skipping 'uv $1': the image already holds the project's packages"
    [ "$1" = sync ]
    exit
fi
shift
while [ $# -gt 0 ]; do
    case $1 in
        -m | --module) shift && exec "$(find_python)" -m "$@" ;;
        --directory) cd "$2" && shift 2 || exit ;;
        --directory=*) cd "${1#*=}" && shift || exit ;;
        --env-file*) say "uv's --env-file needs uv in the image; use ctk's --env-file" && exit 2 ;;
        --extra | --no-extra | --group | --no-group | --only-group | --with* | --package | --project | \
            --python | -p | --index | --index-url | --cache-dir)
            case $1 in *=*) shift ;; *) shift 2 ;; esac
            ;;
        -*) shift ;;
        *.py) exec "$(find_python)" "$@" ;;
        *) exec "$@" ;;
    esac
done
