"""Which of a project's files are its code."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from ctk.common import git, userfiles

# Never code, whatever the ignore files say.
_SKIPPED_FOLDERS = {".git", "__pycache__", ".ipynb_checkpoints", "ctk-results"}
_SKIPPED_ENDINGS = (".sif", ".pyc", "ctk.lock")

Rule = Callable[[str], bool | None]  # ignored, taken back, or not mentioned


def code_files(root: Path, *, without: Collection[Path] = ()) -> Iterator[str]:
    """Yield paths from `root`, except `without` and what .gitignore and .ctkignore name."""
    left_out = tuple(f"{path.relative_to(root)}/" for path in without if root in path.parents)
    listed = _listed_by_git(root)
    names = _filtered(root, listed) if listed else _walk(root, "", [])
    return (name for name in names if not f"{name}/".startswith(left_out))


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


def _walk(root: Path, prefix: str, rules: list[Rule]) -> Iterator[str]:
    rules = [*rules, *_rules(root, f"{prefix}.gitignore"), *_rules(root, f"{prefix}.ctkignore")]
    with os.scandir(root / prefix) as found:
        entries = sorted(found, key=lambda entry: entry.name)
    if prefix and any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries):
        return
    for entry in entries:
        name = prefix + entry.name
        if entry.name in _SKIPPED_FOLDERS or name.endswith(_SKIPPED_ENDINGS):
            continue
        if not entry.is_dir(follow_symlinks=False):
            if not _ignored(name, rules):
                yield name
        elif not _ignored(f"{name}/", rules):
            yield from _walk(root, f"{name}/", rules)


def _rules(root: Path, name: str) -> list[Rule]:
    if not (root / name).is_file():
        return []
    from pathspec import GitIgnoreSpec

    patterns = GitIgnoreSpec.from_lines(userfiles.read_text(root / name).split("\n"))
    folder = name[: name.rfind("/") + 1]

    def rule(path: str) -> bool | None:
        return patterns.check_file(path[len(folder) :]).include if path.startswith(folder) else None

    return [rule]


def _ignored(name: str, rules: list[Rule]) -> bool:
    answers = (rule(name) for rule in reversed(rules))
    return next((answer for answer in answers if answer is not None), False)
