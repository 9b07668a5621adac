#!/bin/sh
# This is `python` on PATH, since some images have only python3.
IFS=:
for ctk_folder in $PATH; do
    if [ "$ctk_folder" != /tmp/.ctk/bin ] && [ -x "$ctk_folder/python" ]; then exec "$ctk_folder/python" "$@"; fi
done
exec python3 "$@"
