# shellcheck shell=bash
# For `ctk doctor`: what each node has written in the attempt's folder $1, outside the container.
cd "$1" 2>/dev/null || exit 0
for file in gpus.* commands.*; do
    if [[ -e $file ]]; then echo "step ${file#*.}"; fi
done
for file in gpus.*; do
    if [[ ! -e $file ]]; then continue; fi
    while IFS= read -r line; do echo "gpu ${file#*.} $line"; done <"$file"
done
