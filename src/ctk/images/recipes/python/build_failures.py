"""Reads from uv's output why a package could not be built, where ctk can do something about it."""

from __future__ import annotations

import re

from ctk.common.errors import CtkError

# A build that declares torch would get the latest from PyPI, and be compiled for that one. This
# constraint makes it fail at once instead, and ctk then builds it beside the image's torch.
NO_OTHER_TORCH = "torch<0"

# Old packages do not say which build tools they were written for. By what they fail with:
_OLDER_TOOLS = {
    "No module named 'pkg_resources'": ["setuptools<81"],
    "cannot import name 'packaging' from 'pkg_resources'": ["setuptools<70"],
    "'extras_require' must be a dictionary": ["setuptools<66", "wheel<0.39"],
    "use_2to3 is invalid": ["setuptools<58"],
    "cython_sources": ["cython<3"],
}


class NeedsBuild(Exception):
    """uv had to run a package's own code, which it may not do on the host."""

    def __init__(self, package: str = "") -> None:
        self.package = package


class NeedsPackages(CtkError):
    """A package's build imports another, so it has to be built beside the image's packages."""

    def __init__(self, cause: str, package: str, module: str) -> None:
        super().__init__(cause)
        self.package, self.module = package, module


def failed_package(output: str) -> str:
    """Return it as uv writes it: 'name==1.0', 'name @ URL' or, for a bare URL, ''."""
    found = re.search(r"Failed to (?:download and )?build:?\s+`([^`]+)`", output)
    return " ".join(found[1].split()) if found else ""


def missing_module(output: str) -> str | None:
    if re.search(rf"(?s)No solution found.*\b{NO_OTHER_TORCH}\b", output):
        return "torch"
    if found := re.findall(r"No module named '(\w+)", output):
        return str(found[-1])
    # Some catch the ImportError, and say it in their own words.
    return (
        "torch" if re.search(r"(?i)(import|install|find|requires?) (py)?torch\b", output) else None
    )


def older_tools(output: str) -> list[str]:
    text = " ".join(output.split())
    return [tool for sign, tools in _OLDER_TOOLS.items() if sign in text for tool in tools]
