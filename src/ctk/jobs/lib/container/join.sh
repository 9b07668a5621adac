#!/bin/sh
# This is `accelerate` and `deepspeed` on PATH. join.py tells them about the job.
# shellcheck source=common.sh
. /tmp/.ctk/common.sh

ctk_name=${0##*/}
need_program "$ctk_name"
if [ "$ctk_name" = accelerate ] && [ "$1" != launch ]; then exec "$ctk_real" "$@"; fi

ctk_python=${ctk_real%/*}/python
if [ ! -x "$ctk_python" ]; then ctk_python=$(find_python); fi
# The user's script may have hidden some of the GPUs.
ctk_visible=$(echo "${CUDA_VISIBLE_DEVICES:-}" | tr , ' ' | wc -w)
if [ "$ctk_visible" -gt 0 ] && [ "$ctk_visible" -lt "$ctk_gpus" ]; then ctk_procs=$ctk_visible; fi
choose_rank_log
exec "$ctk_python" /tmp/.ctk/join.py \
    "$ctk_addresses" "$ctk_port" "$ctk_node" "$ctk_procs" "$ctk_log" "$ctk_name" "$@"
