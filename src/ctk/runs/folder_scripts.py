"""Scripts that use the functions of scripts/_run_folder.sh."""

from __future__ import annotations

import dataclasses

from ctk.clusters.host import Script, script


def folder_script(module_file: str, name: str, *includes: str) -> Script:
    """The script of this name in the scripts/ folder beside a module. `includes` are from here."""
    functions = tuple(script(__file__, each).path for each in ("_run_folder", *includes))
    return dataclasses.replace(script(module_file, name), includes=functions)
