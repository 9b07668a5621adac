"""Remembers which files on this machine are copies of a run's results."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from ctk.common import stored
from ctk.common.project import project_key
from ctk.runs.records import RunRecord
from ctk.runs.results.listing import Stamp

RESULTS_FOLDER = "ctk-results"
_FILE = "fetched.jsonl"


class Ledger:
    """One line of JSON for each folder fetched to, each copy, and each link that was left out.

    A line that is missing or damaged only makes a result count as not fetched.
    """

    def __init__(self, record: RunRecord, project: Path | None) -> None:
        """`project` is where the run's project is now. Copies inside it have moved with it."""
        self._record, self._project, self._path = record, project, record.folder / _FILE
        self._origins: dict[tuple[str, str, Stamp], Stamp] = {}  # by folder, name and own stamp
        self._reported_links: set[tuple[str, str]] = set()
        self._projects: dict[str, str | None] = {}  # by folder: where the project was at the time
        for line in _read(self._path).splitlines():
            with suppress(ValueError, RecursionError):
                self._take(json.loads(line))
        # Each place where copies may be, with the names under which the lines know it.
        self._folders = {Path(folder): [folder] for folder in self._projects}
        for folder in self._projects:
            if moved := self._after_move(folder):
                self._folders.setdefault(moved, []).append(folder)

    @staticmethod
    def mentions(record_folder: Path, folder: Path) -> bool:
        """Say, without parsing it, whether a record's ledger may know of copies in the folder."""
        return json.dumps(f"{folder}/").removesuffix('"').encode() in _read(record_folder / _FILE)

    @property
    def folders(self) -> list[Path]:
        return list(self._folders)

    def origin_of(self, folder: Path, name: str) -> Stamp | None:
        """Return the stamp of the cluster's file that this one is an unchanged copy of."""
        if here := stamp_of(folder / name):
            for known_as in self._folders.get(folder, ()):
                if origin := self._origins.get((known_as, name, here)):
                    return origin
        return None

    def has_copy(self, name: str, there: Stamp) -> bool:
        return any(self.origin_of(folder, name) == there for folder in self._folders)

    def copies(self, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, Path]]:
        """Yield the name and the place of each result's longest unchanged copy."""
        for name in filter(is_wanted, {name for _, name, _ in self._origins}):
            origins = ((self.origin_of(folder, name), folder) for folder in self._folders)
            found = [(origin.size, folder / name) for origin, folder in origins if origin]
            if found and not (path := max(found)[1]).is_symlink():
                yield name, path

    def was_reported(self, name: str, target: str) -> bool:
        return (name, target) in self._reported_links

    def add_folder(self, folder: Path) -> None:
        project = str(self._project) if self._project else None
        if str(folder) not in self._projects or self._projects[str(folder)] != project:
            self._add(folder=str(folder), project=project)
            self._folders.setdefault(folder, []).append(str(folder))

    def add_copy(self, folder: Path, name: str, *, here: Stamp, there: Stamp) -> None:
        self._add(name=name, path=str(folder / name), here=here, there=there)

    def add_reported_link(self, name: str, target: str) -> None:
        if not self.was_reported(name, target):
            self._add(name=name, leads_to=target)

    def _add(self, **fields: object) -> None:
        line = {"format": stored.FORMAT, **fields}
        with self._path.open("a") as file:
            file.write(f"\n{json.dumps(line)}")  # the last line may have been cut short
        self._take(line)

    def _take(self, line: object) -> None:
        match line:
            case {
                "name": str(name),
                "path": str(path),
                "here": [int(size), int(mtime_ns)],
                "there": [int(size_there), int(mtime_ns_there)],
            }:
                folder = path.removesuffix(f"/{name}")
                self._projects.setdefault(folder, None)
                self._origins[folder, name, Stamp(size, mtime_ns)] = Stamp(
                    size_there, mtime_ns_there
                )
            case {"folder": str(folder), "project": str() | None as project}:
                self._projects[folder] = project
            case {"name": str(name), "leads_to": str(target)}:
                self._reported_links.add((name, target))

    def _after_move(self, folder: str) -> Path | None:
        path = Path(folder)
        earlier = self._projects[folder] or self._project_around(path)
        if self._project and earlier and path.is_relative_to(earlier):
            return self._project / path.relative_to(earlier)
        return None

    def _project_around(self, folder: Path) -> Path | None:
        """Find where the project was, for lines from the first release, which did not note it."""
        if folder.parts[-2:] == (RESULTS_FOLDER, self._record.run.id):
            return folder.parents[1]
        around = (folder, *folder.parents)
        return next((path for path in around if project_key(path) == self._record.project), None)


def stamp_of(path: Path) -> Stamp | None:
    """Return the stamp of a file or a link on this machine, if there is one."""
    try:
        status = os.lstat(path)
    except (OSError, ValueError):  # a damaged line can give a path that no file may have
        return None
    return Stamp(status.st_size, status.st_mtime_ns)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
