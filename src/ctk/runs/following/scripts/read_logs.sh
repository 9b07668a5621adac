# shellcheck shell=bash
# Prints what is new in some of a run's files. On stdin is a line `NAME OFFSET [END]` for each file.
# The first line changes whenever an attempt starts or ends: it is time to ask Slurm.
#
# Each file's bytes follow a heading like those of `head -v`, so one head can print many files.
# No heading promises a number of bytes, since a file may shrink while it is read.
run=$1
here=$2 # a spelling of `./` that is in no log, so that no log's text passes for a heading
FILES_AT_ONCE=500
shopt -s nullglob

count_notes() {
    printf '%s\n' attempts/*/job tasks/*/attempts/*/job cancelle[d] | xargs -r cat 2>/dev/null | wc -l
}

# Prints `NAME OFFSET SIZE [END]` for each file with new bytes. One that has shrunk is read from its start.
find_changes() {
    {
        printf '%s\n' "$wanted"
        printf '%s\n' "$wanted" | cut -d ' ' -f 1 | xargs -r stat -Lc '%n size %s' 2>/dev/null
        true # a task that has not started has no log
    } | awk '$2 != "size" { offset[$1] = $2; end[$1] = $3; next }
        end[$1] != "" && $3 > end[$1] { $3 = end[$1] }
        $3 > 0 && $3 != offset[$1] { print $1, ($3 > offset[$1] ? offset[$1] : 0), $3, end[$1] }'
}

print_changes() {
    local name offset size end whole=() largest=0
    while read -r name offset size end; do
        if ((offset == 0)) && [[ ! $end ]]; then
            whole+=("$here$name")
            if ((size > largest)); then largest=$size; fi
            if ((${#whole[@]} == FILES_AT_ONCE)); then print_whole_files || return; fi
        else
            print_whole_files || return
            printf '\n==> %s <==\n' "$here$name $offset"
            dd status=none bs=1M iflag=skip_bytes,count_bytes \
                if="$name" skip="$offset" count=$((size - offset)) || return
        fi
    done
    print_whole_files
}

# Empties $whole. The limit ends the reading of a log that grows faster than it is sent.
print_whole_files() {
    if ((${#whole[@]} == 0)); then return 0; fi
    echo # head puts a newline ahead of each heading but its first
    head -v -c "$largest" "${whole[@]}" || return
    whole=() largest=0
}

wanted=$(cat)
cd "$run" 2>/dev/null || { echo gone && exit; }
echo "notes $(count_notes)"
find_changes | print_changes && printf '\n==> %s <==\n' "$here"
