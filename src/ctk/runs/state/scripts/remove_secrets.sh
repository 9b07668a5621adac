# shellcheck shell=bash
# Removes the secrets file $1 of a run that could not do so itself: an array, or a job that was
# cancelled while it waited.
rm -f "$1"
