# shellcheck shell=bash
# Finds where the last lines of some logs start, so that nothing before them has to be sent.
# On stdin is a line for each task, with the files that make up its log, the newest first.
#
#   start NAME OFFSET    for each file that exists
#   end NAME OFFSET      the wanted attempt ends there
#   inside NAME          the wanted attempt has begun, so the start is in it
#   cut                  some lines had more than the most bytes
run=$1 count=$2 most_bytes=$3
attempt=$4 # or empty for all

# Narrows $first and $last to the attempt. Its header is in the middle of a line if the attempt
# before was killed. grep holds a whole line in memory, so tr cuts progress bars into short ones.
find_attempt() {
    local offset number size=$last
    first=$size
    while IFS=': ' read -r offset _ _ _ number _; do
        if ((first == size)); then
            if [[ $number == "$attempt" ]]; then first=$offset && echo "inside $1"; fi
        elif [[ $number != "$attempt" ]]; then
            last=$offset && echo "end $1 $last"
            return
        fi
    done < <(head -c "$size" "$1" | tr -c 'a-z0-9 :=' '\n' | grep -abo 'ctk: === attempt [0-9]* of run ')
}

# bytes_of FILE FROM TO
bytes_of() { dd status=none bs=64K iflag=skip_bytes,count_bytes if="$1" skip="$2" count=$(($3 - $2)); }

find_tail() {
    local name first last from start lines_left=$count
    for name; do
        last=$(stat -Lc %s "$name" 2>/dev/null) || continue
        first=0
        if [[ $attempt ]]; then find_attempt "$name"; fi
        from=$((last - first > most_bytes ? last - most_bytes : first))
        start=$last
        if ((lines_left > 0)); then
            start=$((last - $(bytes_of "$name" "$from" "$last" | tail -n "$lines_left" | wc -c)))
        fi
        echo "start $name $start"
        if ((start == from && from > first)); then echo cut; fi
        if ((start > first)); then
            lines_left=0
        elif (($# > 1)); then
            lines_left=$((lines_left - $(bytes_of "$name" "$first" "$last" | grep -ac '')))
        fi
    done
}

wanted=$(cat)
cd "$run" 2>/dev/null || exit 0 # read_logs.sh reports that
while read -ra names; do find_tail "${names[@]}"; done <<<"$wanted"
exit 0
