#!/bin/sh
# note_use.sh FOLDER
#
# Keeps an allocation from its release while somebody types in a terminal or saves files. Neither
# takes enough CPU for jobs/lib/visitor.sh to notice. shell.sh links each terminal into FOLDER.
SECONDS_BETWEEN_LOOKS=30
last_typed_at=''

while touch "$1/looked" && sleep "$SECONDS_BETWEEN_LOOKS"; do
    typed_at=$(stat -L -c %X "$1"/terminal.*)
    saved=$(find /workspace -newer "$1/looked" | head -n 1)
    if [ -n "$saved" ] || [ "$typed_at" != "$last_typed_at" ]; then date +%s >/.ctk/visited; fi
    last_typed_at=$typed_at
done
