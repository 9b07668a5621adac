"""Which of a project's files are its code."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ctk.common import git, ignore_files, mac_files, messages, trees, userfiles
from ctk.common.errors import UsageError
from ctk.common.ignore_files import Wish

# Never code, whatever the ignore files say.
_SKIPPED_FOLDERS = {".git", "__pycache__", ".ipynb_checkpoints", "ctk-results"}
_SKIPPED_ENDINGS = (".sif", ".pyc", "ctk.lock")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")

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
    """Yield paths from `root`, except `without` and what .gitignore and .ctkignore name.

    A `!` line of a .ctkignore brings back what git ignores, also from inside an ignored folder.
    """
    left_out = tuple(f"{path.relative_to(root)}/" for path in without if root in path.parents)
    listed = _listed_by_git(root)
    names = _with_wished(root, _filtered(root, listed) if listed else _walk(root), left_out)
    names = (name for name in names if not mac_files.is_metadata(root, name))
    return (name for name in names if not f"{name}/".startswith(left_out))


def never_code(root: Path, name: str) -> str | None:
    """Return the file, or the folder of it, that is left out whatever the ignore files say."""
    parts = name.split("/")
    for path in ("/".join(parts[: end + 1]) for end in range(len(parts))):
        if _is_skipped(path.rpartition("/")[2]) or _is_environment(root / path):
            return path
    return None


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
        if prefix and any(mark in entries for mark in _ENVIRONMENT_MARKS):
            return
        lists = [prefix + name for name in (".gitignore", ".ctkignore") if name in entries]
        rules = [*rules, *(rule for name in lists for rule in _rules(root, name))]
        for name, entry in sorted(entries.items()):
            if not _is_skipped(name):
                path = prefix + name + ("/" if entry.is_dir(follow_symlinks=False) else "")
                if not _ignored(path, rules):
                    yield path, rules

    everything = trees.descend(children(("", [])), children)
    return (path for path, _ in everything if not path.endswith("/"))


def _with_wished(root: Path, names: Iterator[str], left_out: tuple[str, ...]) -> Iterator[str]:
    seen = set()
    for name in names:
        seen.add(name)
        yield name
    lists = {name for name in seen if name.endswith("/.ctkignore")} | {".ctkignore"}
    lines = {
        name.removesuffix(".ctkignore"): ignore_files.read_lines(root / name)
        for name in sorted(lists, key=len)
        if (root / name).is_file()
    }
    wishes = {folder: found for folder in lines if (found := ignore_files.wishes(lines[folder]))}
    rules = [_rule(folder, ignore_files.Patterns(lines[folder])) for folder in lines if wishes]
    for folder, wished in wishes.items():
        for name in _wished_files(root, folder, wished, rules, left_out):
            if name not in seen:
                seen.add(name)
                yield name


def _wished_files(
    root: Path, top: str, wishes: list[Wish], rules: list[Rule], left_out: tuple[str, ...]
) -> Iterator[str]:
    """Enter only the folders that may hold one, since an ignored folder may be a large dataset."""

    def children(folder: str) -> Iterator[str]:
        is_folder = not folder or folder.endswith("/")
        if (
            not is_folder
            or folder.startswith(left_out)
            or (folder and _is_environment(root / folder))
        ):
            return
        with suppress(OSError), os.scandir(root / folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                path = folder + entry.name + "/" * entry.is_dir(follow_symlinks=False)
                wanting = [wish for wish in wishes if wish.wants(path.removeprefix(top))]
                if not wanting or _is_skipped(entry.name):
                    continue
                is_on_the_way = path.endswith("/") and any(wish.is_one_file for wish in wanting)
                if is_on_the_way or not _ignored(path, rules):
                    yield path

    return (path for path in trees.descend(children(top), children) if not path.endswith("/"))


def _is_skipped(last_part: str) -> bool:
    return last_part in _SKIPPED_FOLDERS or last_part.endswith(_SKIPPED_ENDINGS)


def _is_environment(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in _ENVIRONMENT_MARKS)


def _rules(root: Path, name: str) -> list[Rule]:
    if not (root / name).is_file():
        return []
    if name.endswith(".ctkignore"):
        patterns = _checked_patterns(root / name)
    else:  # git takes any bytes
        lines = ignore_files.read_lines(root / name, errors="surrogateescape")
        patterns = ignore_files.Patterns(lines)
    return [_rule(name[: name.rfind("/") + 1], patterns)]


def _rule(folder: str, patterns: ignore_files.Patterns) -> Rule:
    return lambda path: patterns.ignores(path[len(folder) :]) if path.startswith(folder) else None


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
        if line.startswith(("./", "!./")):
            meant = shown.replace("./", "/", 1)
            messages.warn(f"{where}: as in git, '{shown}' matches nothing. Write {meant}")
    return patterns


def _ignored(name: str, rules: list[Rule]) -> bool:
    answers = (rule(name) for rule in reversed(rules))
    return next((answer for answer in answers if answer is not None), False)
