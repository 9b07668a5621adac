# shellcheck shell=bash
# Finds TensorBoard's event files. On stdin is `SINCE FOLDER`, ended by NUL, for each run. A task is
# searched only if it is running, or has started or ended after the time SINCE.
# Each item of the answer is `KIND DETAILS`, NUL. search.py reads them.
shopt -s nullglob

# The start and the end of an attempt both change the task's folder: code.sha256 comes and goes.
changed_tasks() {
    find . tasks/*/ -maxdepth 0 -newermt "@$1" -print0
    local marker
    for marker in {.,tasks/*}/code.sha25[6]; do printf '%s\0' "${marker%/*}"; done
}

search_run() {
    local task time places=()
    while IFS= read -rd '' task; do
        if [[ -e $task/code.sha256 ]]; then
            time=
            read -r time <"$task/code.time"
            printf 'running %s %s\0' "${time:-0}" "$task"
        fi
        places+=("$task"/{output[s],workspac[e]})
    done < <(changed_tasks "$1" | sed -z 's|/$||' | sort -zu)
    if ((${#places[@]} == 0)); then return; fi
    # The name is tested first, so that find need not ask the file server about any other file.
    # shellcheck disable=SC2016
    printf '%s\0' "${places[@]}" |
        xargs -0 sh -c 'find "$@" -name "*tfevents*" -type f -printf "file %s %Ts %p\0"' sh
}

while IFS= read -rd '' request; do
    printf 'now %(%s)T\0' -1
    if cd "${request#* }"; then search_run "${request%% *}"; else printf 'gone \0'; fi
    printf 'end \0'
done 2>/dev/null
