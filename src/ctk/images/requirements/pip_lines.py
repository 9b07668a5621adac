"""Reads requirements in pip's syntax, as real files have them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement

from ctk.common import userfiles
from ctk.common.errors import UsageError
from ctk.images import digests
from ctk.images.requirements.model import Requirements, name_of, without_credentials

MAX_NESTING = 20
MAX_FILES = 1000
MAX_LINES = 100_000
MAX_ENTRIES = 10_000
MAX_FILE_BYTES = 10_000_000  # with hashes, a file is far longer than anybody types
# These two leave out the hashes.
_LONGEST_REQUIREMENT = 10_000
_MAX_CHARACTERS = 1_000_000

_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[\s=]*(.*)")
_LONG_NAMES = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
}
_PASSED_ON = ("--index-url", "--extra-index-url", "--no-index", "--no-binary", "--only-binary")
_RENAMED = {"--pre": "--prerelease=allow", "--trusted-host": "--allow-insecure-host"}
_NOT_NEEDED = ("--prefer-binary", "--require-hashes", "--use-feature")
_ARCHIVES = (".whl", ".tar.gz", ".zip", ".tgz", ".tar.bz2")
# `pip freeze` lists these on some systems, and Linux can install none of them.
_NOT_FOR_LINUX = {"pkg-resources", "pywin32", "pypiwin32", "pywinpty", "windows-curses", "appnope"}


def read_file(
    requirements: Requirements,
    path: Path,
    *,
    as_constraints: bool = False,
    parents: tuple[Path, ...] = (),
) -> None:
    if userfiles.real_path(path) in parents or len(parents) > MAX_NESTING:
        raise UsageError(f"{path} includes itself, or is more than {MAX_NESTING} includes deep.")
    text = userfiles.read_text(path, max_bytes=MAX_FILE_BYTES)
    read_text(requirements, text, path, as_constraints, parents)


def read_text(
    requirements: Requirements,
    text: str,
    path: Path,
    as_constraints: bool = False,
    parents: tuple[Path, ...] = (),
) -> None:
    lines = text.split("\n", MAX_LINES)
    requirements.files_read += 1
    if requirements.files_read > MAX_FILES:
        raise UsageError(f"{path} makes more than {MAX_FILES} included files.")
    count_lines(requirements, len(lines), path)
    parents = (*parents, userfiles.real_path(path))
    pending: list[str] = []  # the parts of a line that is continued
    for number, line in enumerate([*lines, ""], start=1):
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        pending.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := " ".join(pending).strip():
                where = f"{path}, line {number}"
                add(requirements, whole, path.parent, where, as_constraints, parents)
            pending.clear()


def count_lines(requirements: Requirements, count: int, path: Path) -> None:
    requirements.lines_read += count
    if requirements.lines_read > MAX_LINES:
        raise UsageError(f"{path} makes more than {MAX_LINES} lines of requirements.")


def add(
    requirements: Requirements,
    line: str,
    folder: Path,
    where: str,
    as_constraint: bool = False,
    parents: tuple[Path, ...] = (),
) -> None:
    """Add one line. Its paths are relative to `folder`, and `where` names it in errors."""
    line = line.strip()
    if line.startswith(("–", "—")):
        raise UsageError(f"{where}: '{line[0]}' is a dash from a word processor.", "Type - or --.")
    if not (match := _OPTION.fullmatch(line)):
        _add_requirement(requirements, line, folder, where, as_constraint)
        return
    option, value = _LONG_NAMES.get(match[1], match[1]), match[2].strip("\"'")
    if option in ("--requirement", "--constraint"):
        if not userfiles.checked_path(folder / value).is_file():
            raise UsageError(f"{where}: there is no file {folder / value}.")
        as_constraints = as_constraint or option == "--constraint"
        read_file(requirements, folder / value, as_constraints=as_constraints, parents=parents)
    elif option == "--editable":
        _add_requirement(requirements, value, folder, where, as_constraint)
    elif option == "--find-links":
        location = value if "://" in value else userfiles.real_path(folder / value).as_uri()
        _path_in_url(location, where)  # refuses a broken address
        requirements.options.append(f"{option}={location}")
    elif option in _PASSED_ON or option in _RENAMED:
        option = _RENAMED.get(option, option)
        requirements.options.append(f"{option}={value}" if value else option)
    elif option not in _NOT_NEEDED:
        raise UsageError(f"{where}: pip has no option {option} for requirements files.")


def add_declared(requirements: Requirements, lines: Iterable[str], path: Path) -> None:
    """Add lines from a packaging tool's file. A folder that it names must be there."""
    for line in lines:
        if local := re.fullmatch(r"[\w.-]+\s*(\[[^\]]*\])?\s*@\s*(file:[^\s;]+)(.*)", line):
            line = f"{local[2]}{local[1] or ''}{local[3]}"  # with no name, no index stands in
        add(requirements, line, path.parent, str(path))


def _add_requirement(
    requirements: Requirements, line: str, folder: Path, where: str, constraint: bool
) -> None:
    hashes = re.findall(r"\s--hash[=\s]+(\S+)", line)
    line = re.sub(r"(?<!\s)\s+--(?:hash|config-settings|global-option)[=\s]+\S+", "", line).strip()
    line = re.sub(r"\+computecanada(?:[.\w]*)", "", line)
    line = line.replace("git+git://github.com/", "git+https://github.com/")  # GitHub ended git://
    _count_entry(requirements, line, where)
    named = re.fullmatch(r"([\w.\[\], \t-]+)@(.*)", line, re.DOTALL)
    name, location = (named[1].strip(), named[2].strip()) if named else (None, line)
    if location.startswith((".", "/", "~", "file:")) or _is_relative_path(location):
        line = _local(requirements, name, location, folder, where)
    elif "://" not in location or name:
        _check(line, where)
    elif egg := re.search(r"[#&]egg=([\w.-]+)", line):
        line = f"{egg[1]} @ {line}"
    if line and name_of(line) not in _NOT_FOR_LINUX:
        (requirements.constraints if constraint else requirements.pip).append(line)
        if not constraint:
            requirements.mention(line)
        if hashes:
            requirements.hashes.setdefault(name_of(line), []).extend(hashes)


def _count_entry(requirements: Requirements, line: str, where: str) -> None:
    if len(line) > _LONGEST_REQUIREMENT:
        raise UsageError(f"{where}: this is too long for a requirement.", "Write one on each line.")
    requirements.entries_read += 1
    requirements.characters_read += len(line)
    if requirements.entries_read > MAX_ENTRIES or requirements.characters_read > _MAX_CHARACTERS:
        raise UsageError(
            f"{where}: this makes more than {MAX_ENTRIES:,} requirements, or more than "
            f"{_MAX_CHARACTERS:,} characters of them.",
            "Check that this is the file you meant.",
        )


def _is_relative_path(text: str) -> bool:
    first = text.partition(";")[0].strip()
    return "://" not in first and ("/" in first or first.endswith(_ARCHIVES))


def _local(
    requirements: Requirements, name: str | None, location: str, folder: Path, where: str
) -> str:
    """Return the requirement to pass on for a file or folder, or '' if there is none."""
    location, semicolon, marker = location.partition(";")
    location, bracket, extras = location.strip().partition("[")
    if location.startswith("file:"):
        location = _path_in_url(location, where)
    path = userfiles.real_path(userfiles.locate(location, folder))
    if path.is_file():
        requirements.contents.append(digests.of_file(path))
        prefix = f"{name} @ " if name else ""
        return f"{prefix}{path.as_uri()}{bracket}{extras} {semicolon}{marker}".strip()
    if path.is_dir():
        from ctk.images.requirements import own_code

        own_code.add(
            requirements, path, bracket + extras or "".join((name or "").partition("[")[1:])
        )
        return ""
    if not name:
        raise UsageError(f"{where}: there is no file or folder {path}.")
    _check(name, where)
    # In a conda environment, `pip freeze` gives the folder in which each package was once built.
    requirements.notes.append(f"{where}: {location} is not here, so {name} comes from the index.")
    return name


def _path_in_url(url: str, where: str) -> str:
    try:
        return unquote(urlsplit(url).path)
    except ValueError:
        raise UsageError(f"{where}: this is not a valid address.") from None


def _check(line: str, where: str) -> None:
    try:
        if (not line.isprintable() and "\t" not in line) or "\n" in line:
            raise InvalidRequirement
        Requirement(line)
    except (ValueError, RecursionError):
        advice = "Write it as pip reads it, such as numpy>=2.0."
        if conda_style := re.fullmatch(r"([\w.-]+)(?:=|\s+)(\d[\w.]*)(?:=.*)?", line):
            advice = f"Write {conda_style[1]}=={conda_style[2]}."
        shown = without_credentials(line)[:200]
        raise UsageError(f"{where}: {shown!r} is not a requirement.", advice) from None
