"""Asks spython for the labels, help and runscript of a SIF.

spython runs in a process of its own. It starts whatever is called `singularity` on PATH, with the
environment of its process and no time limit, and it ends that process on some errors.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

from ctk.common import process
from ctk.common.errors import CtkError
from ctk.images import apptainer, build_folder

_SECONDS_TO_ANSWER = 120  # without FUSE, Apptainer first unpacks the image
_ASK_SPYTHON = """\
import json, sys
from spython.main import Client
reply = Client.inspect(sys.argv[1], quiet=True)
if "attributes" not in reply:
    sys.exit("".join(reply["message"]))
json.dump(reply["attributes"], sys.stdout)
"""


def read(image: Path) -> dict[str, Any]:
    """Return `labels`, `help` and `runscript`. Raises CtkError if Apptainer cannot tell."""
    program = apptainer.find()
    if not program:
        raise CtkError("this machine has no Apptainer.")
    with build_folder.private() as scratch:
        (scratch / "singularity").symlink_to(program.executable)  # not every package has this name
        env = program.inspect_environ(scratch)
        env["PATH"] = f"{scratch}:{env['PATH']}"
        command = [sys.executable, "-c", _ASK_SPYTHON, str(image)]
        # In `scratch`, so that Python imports nothing from the user's working directory.
        result = process.run(
            command, what="Apptainer", env=env, cwd=scratch, check=False, timeout=_SECONDS_TO_ANSWER
        )
    if not result.ok:
        raise CtkError(f"Apptainer failed:\n{process.last_lines(result.stderr, 5)}")
    attributes = json.loads(result.stdout)
    return {
        "labels": attributes["labels"],
        "help": attributes.get("helpfile", ""),
        "runscript": attributes.get("runscript", ""),
    }
