#!/bin/sh
# This is `scontrol` on PATH, for a script that asks Slurm where the first node is.
case "$1 ${2:-}" in
    'show hostname' | 'show hostnames') echo localhost ;;
    *) echo "scontrol: error: this run has no Slurm" >&2 && exit 1 ;;
esac
