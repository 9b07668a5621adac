"""Finds PyTorch's builds for other CUDA versions, which are on its own index and not on PyPI."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from html import unescape
from itertools import repeat
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from ctk.common import messages
from ctk.common.errors import Unreachable
from ctk.images import gpus
from ctk.images.recipes import torch_family
from ctk.images.recipes.indexes import Indexes
from ctk.images.recipes.lock import PipPin
from ctk.images.recipes.plan import BuildPlan
from ctk.images.requirements.model import without_credentials

DEFAULT_INDEX = "https://download.pytorch.org/whl"
CHECK_THE_INDEX = "check that PyTorch's index can be reached (CTK_TORCH_INDEX names a mirror of it)"

_SECONDS_TO_ANSWER = 15
_NO_SUCH_PAGE = (403, 404)  # the index is a storage bucket, which answers 403


@dataclass(frozen=True)
class Wheel:
    """One that suits the image."""

    name: str
    version: Version
    index: str | None  # as in a pin; None for a folder or page of the user's own
    hash: str | None


def suitable(link: str, index: str | None, *, python: str, arch: str) -> Wheel | None:
    """Return the wheel behind a link, if it is for this minor version of Python and this CPU."""
    address = urlsplit(link)
    try:
        name, version, _, tags = parse_wheel_filename(unquote(address.path).rpartition("/")[2])
    except InvalidWheelFilename:
        return None
    abi = f"cp{python.replace('.', '')}"
    for tag in tags:
        is_for_cpu = tag.platform == "any" or re.fullmatch(f"(many)?linux.*_{arch}", tag.platform)
        is_not_newer = gpus.numbers(tag.interpreter) <= gpus.numbers(abi)
        if is_for_cpu and (tag.abi == abi or (tag.abi in ("abi3", "none") and is_not_newer)):
            digest = address.fragment.replace("=", ":")
            return Wheel(name, version, index, digest if digest.startswith("sha256:") else None)
    return None


def page(plan: BuildPlan, index: str, name: str, *, mirror: bool = True) -> str | None:
    """Return where one package's files are listed.

    The index's old copies of others play no part.
    """
    if "://" in index:
        return f"{index}/{name}/"
    default = "none" if "--no-index" in plan.requirements.options else DEFAULT_INDEX
    root = (os.environ.get("CTK_TORCH_INDEX") if mirror else None) or default
    return None if root == "none" else f"{root.rstrip('/')}/{index}/{name}/"


def links_for(
    plan: BuildPlan, wheels: Iterable[Wheel | PipPin], *, mirror: bool = True
) -> list[str]:
    """Return the options with which uv finds these."""
    pages = {page(plan, wheel.index, wheel.name, mirror=mirror) for wheel in wheels if wheel.index}
    return sorted(f"--find-links={address}" for address in pages if address)


def with_index(pin: PipPin) -> PipPin:
    """Fill in a pin's index from the tag in its version, if the lock names none."""
    tag = torch_family.tag_of(pin) if pin.name in torch_family.MEMBERS and not pin.url else ""
    return pin if pin.index or not tag else pin.model_copy(update={"index": tag})


def look_for(
    plan: BuildPlan,
    indexes: Indexes,
    build: str,
    *,
    python: str,
    names: Sequence[str] = torch_family.MEMBERS,
) -> list[Wheel]:
    """Find the wheels of a build, such as cu126, on its index and in the user's find-links."""

    def wheels_at(location: str, index: str | None) -> list[Wheel]:
        arch = plan.request.target.arch
        found = (
            suitable(link, index, python=python, arch=arch) for link in _links(location, indexes)
        )
        tags = (build.rpartition("/")[2], *([None] if index else []))
        return [
            wheel
            for wheel in found
            if wheel and wheel.name in names and wheel.version.local in tags
        ]

    def wheels_if_reachable(location: str, index: str | None) -> list[Wheel]:
        try:
            return wheels_at(location, index)
        except Unreachable as error:
            messages.say_once(f"Going on without a list of PyTorch's builds: {error.cause}")
            return []

    options = [*indexes.options, *plan.requirements.options]
    own = indexes.variables.get("UV_FIND_LINKS", "").split(",")
    own += [option.partition("=")[2] for option in options if option.startswith("--find-links=")]
    wheels = [
        wheel for location in own if location for wheel in wheels_if_reachable(location, None)
    ]
    pages = [address for name in names if (address := page(plan, build, name))]
    if not pages or ("--no-index" in options and pages[0].startswith(DEFAULT_INDEX)):
        return wheels
    # An index may be out of reach altogether. But once it has answered, a page that fails must not
    # pass for a package that has no such build.
    if listed := wheels_if_reachable(pages[0], build):
        with ThreadPoolExecutor() as pool:
            listed += [
                wheel for each in pool.map(wheels_at, pages[1:], repeat(build)) for wheel in each
            ]
    return [*wheels, *listed]


def _links(location: str, indexes: Indexes) -> list[str]:
    """Return a page's links, or a folder's names."""
    if location.startswith("http"):
        text = _download(location, indexes)
    elif (path := Path(unquote(urlsplit(location).path))).is_dir():
        return [file.name for file in path.iterdir()]
    else:
        text = path.read_text(errors="replace") if path.is_file() else ""
    return [unescape(link) for link in re.findall(r"""href=["']([^"']+)""", text)]


def _download(url: str, indexes: Indexes) -> str:
    import requests

    from ctk.common import web

    try:
        with web.session() as session:
            reply = session.get(url, timeout=_SECONDS_TO_ANSWER, **indexes.for_requests())
        if reply.ok or reply.status_code in _NO_SUCH_PAGE:
            return reply.text if reply.ok else ""
        reason = f"HTTP {reply.status_code}"
    except requests.RequestException as error:
        reason = type(error).__name__
    cause = f"cannot read {without_credentials(url)} ({reason})."
    raise Unreachable(cause, f"Try again later, or {CHECK_THE_INDEX}.")
