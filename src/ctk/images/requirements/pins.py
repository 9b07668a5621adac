"""Keeps the versions of another tool's lock.

The project's own file says which packages are needed, and the lock only limits their versions.
So an unchosen group costs nothing, a stale lock loses no package, and a lock from a Mac still
gets what Linux needs.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from ctk.common import messages, stored, userfiles
from ctk.images.requirements import declared, summaries
from ctk.images.requirements.model import CUDA_LIBRARIES, Requirements, extras_in, name_of

_EXTRA_MARKER = re.compile(r"""extra\s*(==|!=)\s*["']([^"']*)["']""")


class Package(stored.Record):
    name: str
    version: str = ""  # none, unless it comes from an index
    commit: str = ""  # ' @ git+URL@COMMIT'
    marker: str = ""
    needs: dict[str, list[str]] = {}  # name[extras], by the extra that adds them, or by ''


class Lock(stored.Record):
    packages: list[Package]

    @cached_property
    def by_name(self) -> dict[str, list[Package]]:
        """A lock can have one version of a package for each Python or machine."""
        found: dict[str, list[Package]] = {}
        for package in self.packages:
            found.setdefault(package.name, []).append(package)
        return found

    def reached(self, lines: Iterable[str]) -> set[str]:
        """Return the locked packages that these requirements need, directly or not."""
        pending, seen = list(lines), set()
        for line in pending:
            name = name_of(line)
            for extra in ("", *extras_in(line)):
                if name in self.by_name and (name, extra) not in seen:
                    seen.add((name, extra))
                    for package in self.by_name[name]:
                        pending += package.needs.get(extra, [])
        return {name for name, _ in seen}

    def allowed(self, line: str) -> list[Package]:
        """List the locked packages that satisfy a requirement."""
        packages = self.by_name.get(name_of(line), [])
        try:
            wanted = Requirement(line).specifier
            return [it for it in packages if not it.version or wanted.contains(it.version, True)]
        except (ValueError, RecursionError):  # uv judges it
            return packages

    def unmet(self, lines: Iterable[str]) -> list[str]:
        """List what the lock does not satisfy. It may rightly lack a line for another machine."""
        return [
            line for line in lines if name_of(line) and ";" not in line and not self.allowed(line)
        ]


def read_toml_lock(path: Path, tool: str, package: Callable[[dict[str, Any]], Package]) -> Lock:
    """Read a lock that has a [[package]] table for each package, which `package` converts."""
    text = summaries.read_lock(path)

    def summarize() -> Lock:
        table = userfiles.parse_toml(text, where=str(path))
        problem = f"{path} is not a lock that {tool} wrote."
        with summaries.trusting_shape(problem, f"Run `{tool.lower()} lock` again."):
            return Lock(packages=list(map(package, table.get("package", []))))

    return summaries.cached(Lock, f"{tool} {text}", summarize)


def keep(
    requirements: Requirements,
    lock: Lock,
    lines: list[str],
    *,
    extras: Collection[str] = (),
    also: Iterable[str] = (),
) -> list[str]:
    """Limit what `lines` and `also` need to its locked versions. Return the lines to install."""
    changed = {name_of(line) for line in lock.unmet(lines)}
    reached = lock.reached(line for line in (*lines, *also) if name_of(line) not in changed)
    reached -= changed
    requirements.mentioned |= reached
    requirements.pinned |= reached
    direct = set(map(name_of, lines))
    kept = [_with_commit(lock, line) for line in lines]
    for name in sorted(reached):
        if "torch" in reached and name not in direct and CUDA_LIBRARIES.fullmatch(name):
            continue
        if any("@" in line for line in kept if name_of(line) == name):
            continue
        for pin in _pins(lock, name, lines, extras):
            # The search for a build of PyTorch looks at requirements, and not at constraints.
            (kept if name == "torch" else requirements.constraints).append(pin)
    return kept


def warn_if_stale(requirements: Requirements, path: Path, unmet: list[str], command: str) -> None:
    if not unmet:
        return
    names = messages.abbreviated(list(dict.fromkeys(map(name_of, unmet))))
    requirements.warn(
        f"{requirements.relative(path)} is stale: it has no fitting version of {names}. "
        f"ctk resolves that anew, and keeps the other versions. Run `{command}`."
    )


def _with_commit(lock: Lock, line: str) -> str:
    commits = [package.commit for package in lock.by_name.get(name_of(line), []) if package.commit]
    return declared.relocated(line, commits[0]) if len(commits) == 1 and "git+" in line else line


def _pins(lock: Lock, name: str, lines: list[str], extras: Collection[str]) -> list[str]:
    packages = [package for package in lock.by_name[name] if _is_version(package.version)]
    versions = {package.version for package in packages}
    if len(versions) <= 1:
        return [f"{name}=={version}" for version in versions]
    markers = {package.marker for package in packages}
    if "" not in markers and len(markers) >= len(versions):
        return [f"{name}=={it.version} ; {_with_extras(it.marker, extras)}" for it in packages]
    # Before version 2.1, a poetry.lock does not say where each version holds. The project may.
    ordered = sorted(Version(Version(version).public) for version in versions)
    pins = [f"{name}>={ordered[0]},<={ordered[-1]}"]
    for line in lines:
        if name_of(line) == name and ";" in line:
            fitting = {package.version for package in lock.allowed(line)} & versions
            if len(fitting) == 1:
                pins.append(f"{name}=={fitting.pop()} ;{line.partition(';')[2]}")
    return pins


def without_extra_markers(lines: Iterable[str], extras: Collection[str]) -> list[str]:
    return [_with_extras(line, extras) for line in lines]


def _with_extras(marker: str, extras: Collection[str]) -> str:
    """Replace each test of an extra by its result, since the resolver knows of no extras."""

    def result(test: re.Match[str]) -> str:
        holds = (canonicalize_name(test[2]) in extras) == (test[1] == "==")
        return 'os_name == "posix"' if holds else 'os_name != "posix"'

    return _EXTRA_MARKER.sub(result, marker)


def _is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True
