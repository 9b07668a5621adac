"""Reads pixi.lock, which lists every package of each environment on each platform."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from ctk.common import stored
from ctk.common.errors import UsageError
from ctk.images.requirements import declared, summaries
from ctk.images.requirements.conda import specs
from ctk.images.requirements.conda.specs import Spec
from ctk.images.requirements.pins import Lock, Package

_OLDEST_FORMAT = 4  # the first with environments


class Locked(Lock):
    """One environment on one platform. Its `packages` are those from PyPI, git or folders."""

    conda: list[Spec]


class _Summary(stored.Record):
    environments: dict[str, dict[str, Locked]]  # by canonical name, then by platform


def read(path: Path) -> dict[str, dict[str, Locked]]:
    text = summaries.read_lock(path)
    return summaries.cached(_Summary, text, lambda: _summarize(text, path)).environments


def satisfies(locked: Spec, wanted: Spec) -> bool:
    if not wanted.version:
        return True

    def judge() -> _Verdict:
        from rattler import Version, VersionSpec

        try:
            return _Verdict(holds=VersionSpec(wanted.version).matches(Version(locked.version[2:])))
        except Exception:  # a damaged version; rattler's exceptions share no narrower base
            return _Verdict(holds=False)

    return summaries.cached(_Verdict, f"{locked.version} {wanted.version}", judge).holds


class _Verdict(stored.Record):
    holds: bool


def _summarize(text: str, path: Path) -> _Summary:
    document = summaries.parse_yaml(text, path)
    problem = f"{path} is not a lock that pixi wrote."
    with summaries.trusting_shape(problem, "Run `pixi lock` again."):
        if int(document["version"]) < _OLDEST_FORMAT:
            raise UsageError(f"{path} is from a pixi before 0.13.", "Run `pixi lock` again.")
        details = {
            entry.get("pypi") or entry.get("url") or entry.get("path"): entry
            for entry in document.get("packages", [])
        }
        subdirs = {it["name"]: it.get("subdir", it["name"]) for it in document.get("platforms", [])}
        return _Summary(
            environments={
                canonicalize_name(name): {
                    subdirs.get(platform, platform): _locked(entries, details)
                    for platform, entries in (environment.get("packages") or {}).items()
                }
                for name, environment in document["environments"].items()
            }
        )


def _locked(entries: list[dict[str, str]], details: dict[str, Any]) -> Locked:
    conda = (specs.from_url(entry.get("conda", "")) for entry in entries)
    return Locked(
        conda=[spec for spec in conda if spec],
        packages=[_package(it["pypi"], details[it["pypi"]]) for it in entries if "pypi" in it],
    )


def _package(place: str, entry: dict[str, Any]) -> Package:
    commit = ""
    if git := re.fullmatch(r"(git\+[^?#]+?)(?:\?([^#]*))?[#@]([0-9a-f]{40})", place):
        part = re.search(r"subdirectory=([^&]+)", git[2] or "")
        table = {"git": git[1], "rev": git[3], "subdirectory": part and part[1]}
        commit = declared.location(table, Path())
    return Package(
        name=canonicalize_name(entry["name"]),
        version=entry.get("version", "") if place.startswith("http") else "",
        commit=commit,
    )
