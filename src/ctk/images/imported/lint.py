"""Warns about what works under Docker and breaks under Apptainer, judged by the image itself."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ctk.common import messages

# Where `check` looks, from the image's root.
FOLDERS = ("root", "home", "tmp", "var/tmp", "workspace", "outputs")

_IN_A_HOME = re.compile(r"/(?:root|home/[^/]+)/(?:\.cache/|\.local/(?:share/)?)?[^/]+")
# What shells and package managers leave behind, and no program misses.
_LEFTOVER = re.compile(
    r"/\.(cache/(pip|uv|conda|pypoetry|fontconfig)|conda|config|gnupg|ssh|npm|launchpadlib"
    r"|\w*rc|\w*profile|bash_\w+|wget-hsts|gitconfig|\w*_history)$"
)
_MOST_NAMED = 4


def check(files: Iterable[str], settings: Mapping[str, Any]) -> None:
    """Warn about each finding.

    `files` are absolute paths under FOLDERS; `settings` is the `config` of an OCI image.
    """
    for warning in _findings(sorted(files), settings):
        messages.warn(warning)


def _findings(files: list[str], settings: Mapping[str, Any]) -> Iterator[str]:
    in_homes = [match[0] for path in files if (match := _IN_A_HOME.match(path))]
    if installed := [path for path in in_homes if not _LEFTOVER.search(path)]:
        yield (
            f"the image keeps files in a home folder ({_abbreviate(installed)}). "
            "Apptainer runs as you, with another HOME, so programs will not look there. "
            "Install under /opt instead."
        )
    if hidden := _entries_of(files, "/tmp", "/var/tmp"):
        yield (
            f"the image keeps files in a temporary folder ({_abbreviate(hidden)}), which the "
            "node's own hides. Move them to /opt if they are needed."
        )
    if hidden := _entries_of(files, "/workspace", "/outputs"):
        yield (
            f"a job's code and outputs are mounted over files of the image "
            f"({_abbreviate(hidden)}). Move them to /opt if they are needed."
        )
    if (user := settings.get("User") or "root").split(":")[0] not in ("root", "0"):
        yield f"Apptainer ignores USER {user}: the image runs as you."
    if any(entry.startswith("HOME=") for entry in settings.get("Env") or []):
        yield "Apptainer ignores ENV HOME. Point each program at its folder with its own variable."


def _entries_of(files: list[str], *folders: str) -> list[str]:
    entry = re.compile(f"(?:{'|'.join(folders)})/[^/]+")
    return [match[0] for path in files if (match := entry.match(path))]


def _abbreviate(paths: list[str]) -> str:
    return messages.first_of(list(dict.fromkeys(paths)), _MOST_NAMED)
