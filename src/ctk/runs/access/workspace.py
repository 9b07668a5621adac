"""Compares a session's workspace with its project, and sends the difference.

What is sent follows the rules of a snapshot, but makes no layer: nothing else would ever use it.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
import shutil
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import IO

from ctk.clusters import transfer
from ctk.clusters.cluster import Cluster
from ctk.clusters.host import script
from ctk.common import file_changes, locks, stored
from ctk.common.project import CONFIG_NAME, Project
from ctk.jobs import combining, datasets, places, snapshot
from ctk.jobs.experiment import Experiment
from ctk.runs.records import RunRecord

_APPLY = script(__file__, "apply_edits")
_RULE_FILES = (".gitignore", ".ctkignore", CONFIG_NAME)
_SECONDS_TO_SAVE = 0.2
# These stay as they were submitted: the job's small repository, and the temporary files of Vim,
# Emacs and JetBrains, which change while the user types and may be copies of an env file.
_NOT_FOLLOWED = re.compile(r"^\.git/|(~|___jb_\w+___)$|(^|/)(\.[^/]*\.sw[a-p]|\.#[^/]*|#[^/]*#)$")

_Seen = dict[str, tuple[int, int, str]]  # each file's size, time of the last change, and version


class _Start(stored.Record):
    """What takes long to read, so it is stored once. apply_edits.sh describes versions."""

    submitted: dict[str, str]  # the version of each file in the run's layers
    seen: _Seen  # the project's files at the first comparison
    seen_ns: int


class _Sent(stored.Record):
    submission: int  # each unpacks the layers anew
    # What has replaced the submitted version. "" is no file. After a lost reply it may be several.
    versions: dict[str, list[str]] = {}


class Absent(Exception):
    """The job has not unpacked its code yet, or has ended."""


class Workspace:
    def __init__(
        self, record: RunRecord, cluster: Cluster, experiment: Experiment | None = None
    ) -> None:
        """`experiment` replaces the record's own, where the project has moved."""
        self._record, self._cluster = record, cluster
        self._experiment = experiment or record.job().experiment
        self.roots = [self._experiment.project_root, *self._experiment.packages_beside.values()]
        self._found: dict[str, os.stat_result] = {}
        self._origins: dict[str, snapshot.Origin] = {}
        self._seen: _Seen = {}
        self._seen_ns = 0
        self._refused: dict[str, object] = {}  # with how each was seen, so that a save tries again

    @property
    def project_files(self) -> Iterable[str]:
        """The paths on this machine that the last `update` took for code."""
        return map(self._path, self._found)

    @property
    def kept(self) -> list[str]:
        """The files that do not follow the project, because they were changed in the workspace."""
        return sorted(self._refused)

    def differences(self) -> list[str]:
        """The files that were changed, added or removed since the run was submitted."""
        self._look()
        then, now = self._submitted, {name: version for name, (*_, version) in self._seen.items()}
        return sorted(name for name in then | now if then.get(name) != now.get(name))

    def update(self, *, may_ask: bool) -> None:
        """Send what differs. If nothing does, this makes no call to the cluster."""
        with locks.exclusive(self._record.folder / "edits.lock"):
            self._look()
            there = {name: [version] for name, version in self._submitted.items()}
            sent = self._load_sent()
            there |= sent.versions
            changes = {
                name: "" for name, old in there.items() if name not in self._seen and any(old)
            }
            changes |= {
                name: new for name, (*_, new) in self._seen.items() if there.get(name) != [new]
            }
            self._refused = {name: it for name, it in self._refused.items() if name in changes}
            if self._refused == {name: self._seen.get(name) for name in changes}:
                return
            self._cluster.host.connect(may_ask=may_ask)
            with tempfile.TemporaryFile() as packed:
                changes = self._pack(packed, changes, there)
                if changes:
                    self._send(packed, changes, there, sent)

    def wait_until_present(self, check_stop: Callable[[], None]) -> None:
        """Wait in one call, which asks Slurm nothing. `check_stop` may raise to end it."""
        self._cluster.host.connect(may_ask=False)
        with self._cluster.host.stream(_APPLY, "wait", self._record.run.folder) as lines:
            for _ in lines:
                check_stop()

    def _look(self) -> None:
        """Find the version of each of the project's files."""
        submitted, started_ns = self._submitted, time.time_ns()
        self._survey()
        seen = {}
        for name, status in self._found.items():
            stamp, last = (
                (status.st_size, file_changes.last_change_ns(status)),
                self._seen.get(name),
            )
            is_settled = file_changes.had_settled(status, read_at_ns=self._seen_ns)
            if last and last[:2] == stamp and is_settled:
                seen[name] = last
            elif read := self._read(name):
                seen[name] = (*stamp, _version(*read))
            else:  # it is being saved, so the next look will read it
                seen[name] = (0, 0, last[2] if last else submitted.get(name, ""))
        is_first = not self._seen_ns
        self._seen, self._seen_ns = {name: it for name, it in seen.items() if it[2]}, started_ns
        if is_first:
            start = _Start.model_construct(submitted=submitted, seen=self._seen, seen_ns=started_ns)
            _save(self._record.folder / "code.json", start)

    def _survey(self) -> None:
        """List the code. A half-saved ignore file must not let data or secrets pass for code."""
        experiment, cluster = self._experiment, self._cluster.name
        flags = combining.from_record(experiment.flags)
        while True:
            since = time.time() - _SECONDS_TO_SAVE
            data, env_files = set(), set()
            for project in (experiment.project, Project.find(experiment.project_root)):
                for name in {cluster, *project.config.clusters}:
                    env_files |= set(map(Path, combining.combine(flags, project, name).env_file))
                options = combining.combine(flags, project, cluster)
                locations = datasets.locations(options, project, cluster).values()
                data |= {Path(location.path) for location in locations}
                data |= set(places.in_project(options.data | options.stage, project.root))
            # An env file is left out by its name too, since saving it may give it a new inode.
            found, self._origins = snapshot.survey(
                experiment.project_root, data | env_files, env_files, experiment.packages_beside
            )
            self._found = {name: it for name, it in found.items() if not _NOT_FOLLOWED.search(name)}
            rules = (status for name, status in self._found.items() if name.endswith(_RULE_FILES))
            if not any(since < status.st_ctime <= time.time() for status in rules):
                return
            time.sleep(_SECONDS_TO_SAVE)

    def _read(self, name: str) -> tuple[tarfile.TarInfo, bytes] | None:
        """Read a file as a snapshot would hold it, unless it has changed since it was listed."""
        read, listed = [], self._found[name]

        def keep(member: tarfile.TarInfo, file: IO[bytes] | None) -> None:
            read.append((member, file.read() if file else b""))

        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            snapshot.add_member(keep, self._origins[name], name, listed)
            now = os.stat(self._path(name), follow_symlinks=not read[0][0].issym())  # noqa: PTH116
            if (now.st_size, now.st_ctime_ns) == (listed.st_size, listed.st_ctime_ns):
                return read[0]
        return None

    def _path(self, name: str) -> str:
        root, prefix = self._origins[name]
        return f"{root}/{name.removeprefix(prefix)}"

    def _pack(
        self, packed: IO[bytes], changes: dict[str, str], there: dict[str, list[str]]
    ) -> dict[str, str]:
        """Write the input of apply_edits.sh, and return the changes that it holds."""
        held = {}
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
            # Removals come first, since a file may take a folder's place.
            for name in sorted(
                changes, key=lambda name: (bool(changes[name]), os.path.split(name))
            ):
                if not changes[name]:
                    held[name] = ""
                elif read := self._read(name):
                    held[name], (member, content) = _version(*read), read
                    member.name = f"files/{name}"
                    archive.addfile(member, io.BytesIO(content))
            plan = (
                f"{name}\0{new}\0{' '.join(there.get(name, []))} {new[1:]}\0"
                for name, new in held.items()
            )
            transfer.add(archive, "plan", os.fsencode("".join(plan)))
        packed.seek(0)
        return held

    def _send(
        self, packed: IO[bytes], changes: dict[str, str], there: dict[str, list[str]], sent: _Sent
    ) -> None:
        def save(versions: dict[str, list[str]]) -> None:
            updated = _Sent(submission=sent.submission, versions=sent.versions | versions)
            _save(self._record.folder / "edits.json", updated)

        # If the reply is lost, the workspace may have either version.
        save({name: sorted({*there.get(name, [""]), new}) for name, new in changes.items()})
        feed = partial(shutil.copyfileobj, packed)
        reply = self._cluster.host.call(_APPLY, "apply", self._record.run.folder, feed=feed)
        *kept, outcome = reply.split("\0")
        if outcome != "done":
            save({})
            raise Absent
        self._refused = {name: self._seen.get(name) for name in kept}
        save({name: [new] for name, new in changes.items() if name not in self._refused})

    def _load_sent(self) -> _Sent:
        with suppress(FileNotFoundError, stored.Unreadable):
            sent = stored.load(_Sent, self._record.folder / "edits.json")
            if sent.submission == self._record.submission:
                return sent
        return _Sent(submission=self._record.submission)

    @cached_property
    def _submitted(self) -> dict[str, str]:
        with suppress(FileNotFoundError, stored.Unreadable):
            start = stored.load(_Start, self._record.folder / "code.json")
            self._seen, self._seen_ns = start.seen, start.seen_ns
            return start.submitted
        versions = {}
        for layer in self._experiment.code_layers:
            # Without a layer its files are unknown, and so are never replaced.
            with suppress(FileNotFoundError), tarfile.open(snapshot.layer_path(layer)) as archive:
                for member in archive:
                    file = archive.extractfile(member) if member.isfile() else None
                    versions[member.name] = _version(member, file.read() if file else b"")
        return {name: it for name, it in versions.items() if not _NOT_FOLLOWED.search(name)}


def _save(path: Path, record: stored.Record) -> None:
    """Unlike `stored.save`, this keeps a key that is not UTF-8, as a file's name may be."""
    stored.write_atomically(path, json.dumps({"format": stored.FORMAT, **dict(record)}).encode())


def _version(member: tarfile.TarInfo, content: bytes) -> str:
    if member.issym():
        return "l" + hashlib.sha256(os.fsencode(member.linkname)).hexdigest()
    return ("x" if member.mode & 0o100 else "f") + hashlib.sha256(content).hexdigest()
