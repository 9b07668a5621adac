"""Which of a project's files are its code."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from ctk.common import git, ignore_files, mac_files, messages, trees, userfiles
from ctk.common.errors import UsageError

# Never code, whatever the ignore files say.
_SKIPPED_FOLDERS = {".git", "__pycache__", ".ipynb_checkpoints", "ctk-results"}
_SKIPPED_ENDINGS = (".sif", ".pyc", "ctk.lock")

Rule = Callable[[str], bool | None]  # ignored, taken back, or not mentioned


class IgnoringRule(NamedTuple):
    """The line that keeps a file from being sent, and a line that would take it back."""

    file: str
    line: int
    pattern: str
    ignored: str  # the file, or the outermost folder of it that the line names
    file_to_edit: str
    exception: str


def code_files(root: Path, *, without: Collection[Path] = ()) -> Iterator[str]:
    """Yield paths from `root`, except `without` and what .gitignore and .ctkignore name."""
    left_out = tuple(f"{path.relative_to(root)}/" for path in without if root in path.parents)
    listed = _listed_by_git(root)
    names = _filtered(root, listed) if listed else _walk(root)
    names = (name for name in names if not mac_files.is_metadata(root, name))
    return (name for name in names if not f"{name}/".startswith(left_out))


def ignoring_rule(root: Path, name: str) -> IgnoringRule | None:
    """Find why `code_files` leaves out a file, if an ignore rule is the reason."""
    parts = name.split("/")
    folders = ["".join(f"{part}/" for part in parts[:count]) for count in range(len(parts))]
    for depth, path in enumerate([*folders[1:], name], start=1):
        above = folders[:depth]
        found = _last_match(root, path, above, ".ctkignore") or _match_by_git(root, path, above)
        if found and not found[2].startswith("!"):
            file, line, pattern = found
            # The project's own list overrules git's other ones, such as the user's.
            lists = [each + kind for each in above for kind in (".gitignore", ".ctkignore")]
            to_edit = file if file in lists else ".gitignore"
            wanted = path[to_edit.rfind("/") + 1 :]
            if pattern.endswith("*") and path.endswith(".py"):  # its neighbours are ignored too
                wanted = wanted[: wanted.rfind("/") + 1] + "*.py"
            return IgnoringRule(file, line, pattern, path.rstrip("/"), to_edit, f"!/{wanted}")
    return None


def _match_by_git(root: Path, path: str, folders: list[str]) -> tuple[str, int, str] | None:
    """Ask the nearest repository, which may be a submodule. Without one, read the files."""
    inner = next((each for each in reversed(folders) if (root / each / ".git").exists()), "")
    if (prefix := git.output(root / inner, "rev-parse", "--show-prefix")) is None:
        return _last_match(root, path, folders, ".gitignore")
    asked = f"./{path.removeprefix(inner).rstrip('/')}"
    answer = git.line(root / inner, "-c", "core.quotePath=off", "check-ignore", "-v", asked)
    if not (found := re.match(r"(.*?):(\d+):(.*)\t", answer)):
        return None
    # git names the file from the top of its repository.
    file = (
        found[1] if found[1].startswith("/") else os.path.relpath(found[1], prefix.strip() or ".")
    )
    return file if file.startswith("/") else inner + file, int(found[2]), found[3]


def _last_match(
    root: Path, path: str, folders: list[str], kind: str
) -> tuple[str, int, str] | None:
    for folder in reversed(folders):
        if (root / folder / kind).is_file():
            lines = ignore_files.read_lines(root / folder / kind, errors="surrogateescape")
            for number, line in reversed(list(enumerate(lines, start=1))):
                if ignore_files.Patterns([line]).ignores(path.removeprefix(folder)) is not None:
                    return folder + kind, number, line.strip()
    return None


def _listed_by_git(root: Path) -> list[str]:
    """Ask git for the files, since it also reads the user's and the repository's ignore lists."""
    output = git.output(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard") or ""
    names = []
    for name in dict.fromkeys(output.split("\0")[:-1]):
        name = name.rstrip("/")
        path = f"{root}/{name}"
        if os.path.isdir(path) and not os.path.islink(path):  # noqa: PTH112, PTH114  # for speed
            if (root / name / ".git").exists():  # a submodule, or a clone within the project
                names += [f"{name}/{inner}" for inner in _listed_by_git(root / name)]
        else:
            names.append(name)
    return names


def _filtered(root: Path, names: list[str]) -> Iterator[str]:
    environments = tuple(n.removesuffix("pyvenv.cfg") for n in names if n.endswith("/pyvenv.cfg"))
    lists = {name for name in names if name.endswith("/.ctkignore")} | {".ctkignore"}
    rules = [rule for name in sorted(lists, key=len) for rule in _rules(root, name)]
    for name in names:
        skipped = name.endswith(_SKIPPED_ENDINGS) or name.startswith(environments)
        if not (skipped or _SKIPPED_FOLDERS.intersection(name.split("/")) or _ignored(name, rules)):
            yield name


def _walk(root: Path) -> Iterator[str]:
    """Yield the files of a project that git does not know. Here a folder's name ends in '/'."""

    def children(parent: tuple[str, list[Rule]]) -> Iterator[tuple[str, list[Rule]]]:
        prefix, rules = parent
        if prefix and not prefix.endswith("/"):
            return
        with os.scandir(userfiles.checked_path(root / prefix)) as found:
            entries = {entry.name: entry for entry in found}
        if prefix and ("pyvenv.cfg" in entries or "conda-meta" in entries):
            return
        lists = [prefix + name for name in (".gitignore", ".ctkignore") if name in entries]
        rules = [*rules, *(rule for name in lists for rule in _rules(root, name))]
        for name, entry in sorted(entries.items()):
            if name not in _SKIPPED_FOLDERS and not name.endswith(_SKIPPED_ENDINGS):
                path = prefix + name + ("/" if entry.is_dir(follow_symlinks=False) else "")
                if not _ignored(path, rules):
                    yield path, rules

    everything = trees.descend(children(("", [])), children)
    return (path for path, _ in everything if not path.endswith("/"))


def _rules(root: Path, name: str) -> list[Rule]:
    if not (root / name).is_file():
        return []
    if name.endswith(".ctkignore"):
        patterns = _checked_patterns(root / name)
    else:  # git takes any bytes
        lines = ignore_files.read_lines(root / name, errors="surrogateescape")
        patterns = ignore_files.Patterns(lines)
    folder = name[: name.rfind("/") + 1]
    return [lambda path: patterns.ignores(path[len(folder) :]) if path.startswith(folder) else None]


def _checked_patterns(path: Path) -> ignore_files.Patterns:
    """Read a .ctkignore, in which a line that does nothing would let data be sent unnoticed."""
    lines = ignore_files.read_lines(path)
    patterns = ignore_files.Patterns(lines)
    for number, line in enumerate(lines, start=1):
        shown = userfiles.excerpt(line.strip())
        where, with_slashes = f"{path}, line {number}", shown.replace("\\", "/")
        advice = f"Folders are separated by '/', also on Windows: write {with_slashes}"
        if number in patterns.invalid[:1]:
            raise UsageError(
                f"{where}: '{shown}' is not a pattern.",
                advice if "\\" in line else "Write it as in a .gitignore, or remove the line.",
            )
        if not line.startswith("#") and re.search(r"\\[\w*]", line):
            messages.warn(f"{where}: the backslash in '{shown}' does not name a folder. {advice}")
    return patterns


def _ignored(name: str, rules: list[Rule]) -> bool:
    answers = (rule(name) for rule in reversed(rules))
    return next((answer for answer in answers if answer is not None), False)
