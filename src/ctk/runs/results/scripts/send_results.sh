# shellcheck shell=bash
# Writes parts of the files in the folder $1. On stdin, each ended by NUL, are $2 requests for the
# end of a file, as `START LENGTH NAME`, and then the names of files to write whole, in a tar file.
# A running job may change or remove them meanwhile. Bytes that cannot be read are sent as zeros,
# so that the other files still arrive, and the script then fails.
cd "$1" || exit

send_ends() {
    local count request start length name
    for ((count = 0; count < $1; count++)); do
        IFS= read -rd '' request
        start=${request%% *} request=${request#* }
        length=${request%% *} name=${request#* }
        {
            dd if="$name" iflag=skip_bytes,count_bytes skip="$start" count="$length" bs=1M \
                status=none || echo "$name could not be read." >&2
            cat /dev/zero 2>/dev/null
        } | head -c "$length"
    done
}

send_whole_files() {
    tar -cf - --null --no-unquote --no-recursion --hard-dereference --ignore-failed-read -T -
}

# What is left out of the tar file, or has a new time, ctk finds out by itself.
HARMLESS='^tar: .*(: Cannot (stat|open): |file changed as|File removed before)'
{ errors=$({ send_ends "$2"; send_whole_files; } 2>&1 >&3 | grep -Ev "$HARMLESS"); } 3>&1
if [[ $errors ]]; then fail "$errors"; fi
