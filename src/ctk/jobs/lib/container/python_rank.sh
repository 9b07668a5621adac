#!/bin/sh
# This is $PYTHON_EXEC: the user's own torchrun starts it for each rank, in the place of Python.
# shellcheck source=common.sh
. /tmp/.ctk/common.sh

# Take the Python that runs torchrun, since it may belong to a virtual environment.
ctk_python=$(tr '\0' '\n' <"/proc/$PPID/cmdline" | head -n 1)
case ${ctk_python##*/} in
    python*) ;;
    *) ctk_python=$(find_python) ;;
esac
unset PYTHON_EXEC

if [ "$ctk_launcher" != own ] || [ -z "${TORCHELASTIC_RUN_ID:-}" ]; then
    share_rank
    exec "$ctk_python" "$@"
fi
choose_rank_log
exec /bin/sh /tmp/.ctk/rank.sh "$ctk_log" "$ctk_python" "$@"
