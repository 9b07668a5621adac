"""Looks things up in failures.toml."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path
from typing import Any

from ctk.common import userfiles
from ctk.images.requirements import packages


def needs_a_job(message: str, *, has_gpus: bool) -> bool:
    patterns = _table()["needs_a_job"] + ([_table()["from_the_driver"]] if has_gpus else [])
    return any(re.search(pattern, message) for pattern in patterns)


def clash(message: str) -> dict[str, str] | None:
    return next((each for each in _table()["clash"] if re.search(each["error"], message)), None)


def pin_for(dropped_name: str) -> str | None:
    pins: dict[str, str] = _table()["dropped"]
    return pins.get(dropped_name)


def debian_package(library: str) -> str | None:
    by_library: dict[str, str] = _table()["libraries"]
    return by_library.get(library.partition(".")[0])


def advice_for_module(module: str) -> str:
    requirement, is_known = packages.providing(module)
    if pin := pin_for(module):
        return f'Add "{pin}" to `pip` in ctk.toml, or to your requirements.'
    if "." in module:
        return (
            "If it is your own, check that no ignore rule hides it. If not, add its package, or "
            "pin the version that the code was written for."
        )
    if is_known:
        return f'Add "{requirement}" to `pip` in ctk.toml, or to your requirements.'
    return (
        "Add its package to `pip` in ctk.toml or to your requirements. If it is your own, check "
        "that it is not ignored."
    )


def advice_for_library(library: str) -> str:
    if package := debian_package(library):
        return f'Add "{package}" to `apt` in ctk.toml.'
    if re.match(
        r"lib(cu(dart|blas|dnn|fft|pti|rand|solver|sparse|file)\w*|nv[A-Za-z]+|nccl|npp\w+)\b",
        library,
    ):
        return "It is a part of CUDA: pin a version of the package that is made for the image's."
    return f"`apt-file search {library}` names its Debian package: add that to `apt` in ctk.toml."


@cache
def _table() -> dict[str, Any]:
    return userfiles.read_toml(Path(__file__).with_name("failures.toml"))
