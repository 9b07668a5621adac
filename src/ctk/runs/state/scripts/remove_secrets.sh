# shellcheck shell=bash
# For a run that could not do it itself, such as an array or one cancelled while it waited.
rm -f "$1/secrets"
