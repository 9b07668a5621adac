# shellcheck shell=bash
# Marks the image $1 as one that only `ctk gc` may remove. runs/scripts/drop_images.sh reads this.
if [[ -e $1 ]]; then touch "$1.keep"; fi
