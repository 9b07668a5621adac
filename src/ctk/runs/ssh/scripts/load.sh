#!/bin/sh
# Starts the OpenSSH program that this file is named after, with the glibc that came with it.
# The image's own may be too old, or be musl.
unset LD_PRELOAD
exec /.ctk-ssh/lib/loader --library-path /.ctk-ssh/lib "/.ctk-ssh/programs/${0##*/}" "$@"
