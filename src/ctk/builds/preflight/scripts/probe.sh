#!/bin/sh
# probe.sh PYTHON PROGRAM...
#
# Runs in the image, which may have no bash and no Python. It says where each program is, and then
# lets probe.py answer request.json. The image may print lines of its own, so answers have a mark.
python=$1
shift
echo
echo "ctk-probe folder $PWD"
echo "ctk-probe path $PATH"
for program; do
    if found=$(command -v "$program"); then echo "ctk-probe program $program $found"; fi
done
if [ "$python" = python ] && ! command -v python >/dev/null; then python=python3; fi # as in a job
if found=$(command -v "$python"); then
    echo "ctk-probe python $found"
    "$python" "${0%/*}/probe.py" "${0%/*}/request.json"
fi
exit 0
