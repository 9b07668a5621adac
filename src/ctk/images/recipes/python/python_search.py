"""Finds the version of Python that a recipe's packages have wheels for, without installing any."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from ctk.common import userfiles
from ctk.common.errors import CtkError
from ctk.images.recipes.python import uv
from ctk.images.recipes.python.build_failures import NeedsBuild
from ctk.images.recipes.python.wheelhouses import Wheelhouses
from ctk.images.recipes.state import BuildState
from ctk.images.requirements import markers
from ctk.images.requirements.model import name_of

# For each release that the requirements come to, whether it has a wheel. None if they fail.
_Offer = dict[tuple[str, str], bool] | None


class AnotherSuitsBetter(Exception):
    """A package would have to be built for this Python, and another has its wheel."""


@dataclass
class PythonSearch:
    state: BuildState
    glibc: str
    options: list[str]  # where packages come from
    remaining: list[str]  # versions, the preferred first
    _lines: list[str] = field(default_factory=list)
    _offers: dict[str, _Offer] = field(default_factory=dict)

    def consider(self, lines: Iterable[str]) -> None:
        """Let these requirements count from now on."""
        # PyTorch's index has a build for the same Pythons as PyPI has the release for.
        named = (re.sub(r"\+[\w.]+", "", line) for line in lines if "@" not in line)
        if new := [line for line in named if name_of(line) and line not in self._lines]:
            self._lines += new
            self._offers.clear()

    def best(self) -> str:
        """Return the first version that lacks the fewest of the wheels that others have."""
        first, *others = self.remaining
        if not others or ((offer := self._offer(first)) is not None and all(offer.values())):
            return first
        with ThreadPoolExecutor() as pool:
            offers = dict(zip(self.remaining, pool.map(self._offer, self.remaining), strict=True))
        with_wheel = {it for offer in offers.values() for it, has in (offer or {}).items() if has}

        def lacking(python: str) -> float:
            offer = offers[python]
            return math.inf if offer is None else sum(not offer[it] for it in with_wheel & {*offer})

        return min(self.remaining, key=lacking)

    def require_best(self, python: str, to_build: Sequence[str]) -> None:
        """Raise AnotherSuitsBetter unless it is right to build these for `python`."""
        self.consider(to_build)
        if to_build and self.best() != python:
            raise AnotherSuitsBetter

    def _offer(self, python: str) -> _Offer:
        if python not in self._offers:
            self._offers[python] = self._ask_uv(python) if self._lines else {}
        return self._offers[python]

    def _ask_uv(self, python: str) -> _Offer:
        """Without dependencies, uv reads only the indexes' lists of files."""
        folder = self.state.layers.new_folder()
        lines = markers.applying(self._lines, python, self.state.layers.arch)
        (wanted := folder / "in.txt").write_text("\n".join(lines), encoding="utf-8")
        found = folder / "pylock.toml"
        options = Wheelhouses(self.options, folder).options
        arguments = ["compile", str(wanted), "--no-deps", "--quiet", f"--output-file={found}"]
        try:
            uv.on_host(self.state, [*arguments, *options], f"{python}.99", self.glibc, what="uv")
        except (CtkError, NeedsBuild):  # resolving for real says what is wrong
            return None
        table = userfiles.read_toml(found, max_bytes=userfiles.MAX_GENERATED_BYTES)
        return {(it["name"], it.get("version")): "wheels" in it for it in table.get("packages", [])}
