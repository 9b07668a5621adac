# shellcheck shell=bash
# For each `LENGTH NAME` on stdin, prints a line with the digest of the start of that file in the
# folder $1. The line is empty if the file cannot be read.
cd "$1" || exit
while IFS= read -rd '' request; do
    digest=$(head -c "${request%% *}" -- "${request#* }" 2>/dev/null | digest_of_input) || digest=
    echo "$digest"
done
