"""The names under which images are stored."""

from __future__ import annotations

import re

from ctk.images import built_ins

URI = re.compile(r"(?:docker|oras)://|(?:docker-daemon|oci-archive):")


def for_uri(uri: str) -> str:
    """Return the last part of the address with its tag, such as python-3.12."""
    last_part = uri.partition(":")[2].rpartition("/")[2]
    return usable(re.sub(r"@sha256:(\w{12})\w+", r"-\1", last_part), "latest")


def usable(text: str, suffix: str) -> str:
    """Make a name from `text`. A built-in recipe's name gets `suffix`, as it means the recipe."""
    name = re.sub(r"[^\w.-]+", "-", text).strip("-.") or suffix
    return f"{name}-{suffix}" if name in built_ins.names() else name
