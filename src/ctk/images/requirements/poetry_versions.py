"""Translates Poetry's version constraints, such as ^1.2 and ~1.2, into PEP 440 and PEP 508."""

from __future__ import annotations

import re

from packaging.version import Version

_CLAUSE = re.compile(r"(\^|~=|~|===|==|!=|<=|>=|<|>|=)?\s*v?([\w.*+!-]+)[\s,]*")


def specifier(constraint: str) -> str:
    """Return a PEP 440 specifier, or raise ValueError.

    PEP 440 has no `||`, so alternatives become the one range that holds them all.
    """
    alternatives = _alternatives(constraint)
    if len(alternatives) == 1:
        return ",".join(operator + version for operator, version in alternatives[0])
    lowest = [_lower_bound(clauses) for clauses in alternatives]
    highest = [_upper_bound(clauses) for clauses in alternatives]
    bounds = []
    if all(lowest):
        bounds.append(f">={min(filter(None, lowest))}")
    if all(highest):
        version, operator = max(filter(None, highest))
        bounds.append(f"{operator}{version}")
    return ",".join(bounds)


def python_marker(constraint: str) -> str:
    """Return the marker that holds for these versions of Python."""

    def condition(operator: str, version: str) -> str:
        is_minor = version.count(".") < 2
        return f'{"python_version" if is_minor else "python_full_version"} {operator} "{version}"'

    alternatives = _alternatives(constraint)
    if not all(alternatives):
        return ""
    return " or ".join(" and ".join(condition(*it) for it in clauses) for clauses in alternatives)


def _alternatives(constraint: str) -> list[list[tuple[str, str]]]:
    return [_clauses(text.strip(" ()")) for text in re.split(r"\|\|?", constraint)]


def _clauses(text: str) -> list[tuple[str, str]]:
    if _CLAUSE.sub("", text):
        raise ValueError(text)
    clauses = []
    for operator, written in _CLAUSE.findall(text):
        version = re.sub(r"(\.[*xX])+$", ".*", written)
        if version in ("*", "*.*"):
            continue
        if operator in ("", "=", "==", "===", "!="):
            Version(version.removesuffix(".*"))
            clauses.append((operator if len(operator) > 1 else "==", version))
            continue
        start = Version(version.removesuffix(".*"))  # a range takes no local part, such as +cu118
        if operator in ("^", "~", "~="):
            clauses += [(">=", start.public), ("<", _end(operator, start.release))]
        else:
            clauses.append((operator, start.public))
    return clauses


def _end(operator: str, release: tuple[int, ...]) -> str:
    """Return the first version that the operator no longer allows."""
    if operator == "^":
        place = next((index for index, number in enumerate(release) if number), len(release) - 1)
    elif operator == "~":
        place = min(1, len(release) - 1)
    else:
        place = max(0, len(release) - 2)
    return ".".join(map(str, [*release[:place], release[place] + 1]))


def _lower_bound(clauses: list[tuple[str, str]]) -> Version | None:
    starts = (version for operator, version in clauses if operator in (">=", ">", "=="))
    return max((_public(version) for version in starts), default=None)


def _upper_bound(clauses: list[tuple[str, str]]) -> tuple[Version, str] | None:
    ends = []
    for operator, version in clauses:
        if operator == "==" and version.endswith(".*"):
            ends.append((Version(_end("~=", (*_public(version).release, 0))), "<"))
        elif operator in ("<", "<=", "=="):
            ends.append((_public(version), "<" if operator == "<" else "<="))
    return min(ends, default=None)


def _public(version: str) -> Version:
    return Version(version.removesuffix(".*").partition("+")[0])
