"""The folder that a run is fetched to. Nothing of the user's own in it is ever changed."""

from __future__ import annotations

import errno
import hashlib
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from ctk.common import mac_files, messages, trees
from ctk.common.files import BLOCK_BYTES
from ctk.runs.results.ledger import Ledger, stamp_of
from ctk.runs.results.listing import Stamp

OWN_FILE = "a file of your own is there"
_MOST_WARNINGS = 20


class Destination:
    def __init__(
        self, path: Path, run_id: str, ledger: Ledger, names: Iterable[str], left: Iterable[str]
    ) -> None:
        """`names` are those of all the run's files and links, and `left` those not wanted now."""
        self.path, self.ledger = path, ledger
        self.written: list[str] = []
        self.skipped: list[str] = []
        self._partials = path / f".ctk-{run_id}.parts"
        self._old_partial = f".ctk-{run_id}.part"  # the first release left one beside its file
        self._partials_left = {self.partial(name).stem for name in left}  # for a later fetch
        self._usable_folders = {"."}
        self._similar_names: dict[str, list[str]] = {}
        for name in names:
            self._similar_names.setdefault(mac_files.folded(name), []).append(name)

    def origin_of(self, name: str) -> Stamp | None:
        return self.ledger.origin_of(self.path, name)

    def skip(self, name: str, why: str) -> None:
        self.skipped.append(name)
        show = messages.warn if len(self.skipped) <= _MOST_WARNINGS else messages.detail
        show(f"not fetching {printable(name)}: {why}.")
        if len(self.skipped) == _MOST_WARNINGS + 1:
            messages.warn("more results are not fetched. --json lists them all.")

    def skip_as_taken(self, name: str) -> None:
        twin = self.twin_of(name)
        self.skip(name, f"this disk cannot tell it from {printable(twin)}" if twin else OWN_FILE)

    @contextmanager
    def skipping_on_error(self, name: str) -> Iterator[None]:
        """Let one name that this disk refuses, as Windows does many, not hold up the others."""
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            self.skip(name, f"it cannot be written here ({error.strerror})")

    def twin_of(self, name: str) -> str | None:
        """Return another result whose copy this name leads to, as it may on macOS or Windows."""
        for other in self._similar_names.get(mac_files.folded(name), ()):
            if other != name and self.origin_of(other):
                with suppress(OSError):
                    if os.path.samestat((self.path / name).lstat(), (self.path / other).lstat()):
                        return other
        return None

    def make_way(self, name: str) -> bool:
        """Make sure that only real folders lead to `name`, and that it is no folder itself."""
        path = self.path / name
        if not self.make_folder(str(PurePosixPath(name).parent)):
            return False
        if path.is_dir() and not path.is_symlink():
            entries = trees.entries_under(path)
            inside = [Path(entry) for entry in entries if not entry.is_dir(follow_symlinks=False)]
            if not all(self.origin_of(str(item.relative_to(self.path))) for item in inside):
                return False
            if inside:
                self.set_aside(name)
            else:
                shutil.rmtree(path)
        return True

    def make_folder(self, name: str) -> bool:
        if name in self._usable_folders:
            return True
        path = self.path / name
        if not self.make_folder(str(PurePosixPath(name).parent)):
            return False
        if path.is_symlink() or (path.exists() and not path.is_dir()):
            if not self.origin_of(name):
                return False
            self.set_aside(name)
        path.mkdir(exist_ok=True)
        (path / self._old_partial).unlink(missing_ok=True)
        self._usable_folders.add(name)
        return True

    def set_aside(self, name: str) -> None:
        """Keep a copy under another name, since what takes its place is no newer version of it."""
        path = self.path / name
        if path.is_symlink():
            path.unlink()
            return
        choices = (path.with_name(f"{path.name}.earlier{number}") for number in itertools.count(1))
        aside = path.rename(next(choice for choice in choices if not os.path.lexists(choice)))
        messages.say(f"The earlier copy of {printable(name)} is now {printable(aside.name)}.")

    def partial(self, name: str, offset: int = 0) -> Path:
        """Return where the bytes of a file from `offset` on are kept until they are checked."""
        return self._partials / f"{hashlib.sha256(os.fsencode(name)).hexdigest()[:32]}.{offset}"

    def keep_only_partials(self, wanted: set[Path]) -> None:
        self._partials.mkdir(exist_ok=True)
        self._remove_from(self._partials, spared=wanted)

    def remove_partials(self) -> None:
        """Remove them here, and wherever else a fetch of this run was once interrupted."""
        (self.path / self._old_partial).unlink(missing_ok=True)
        for folder in self.ledger.folders:
            partials = folder / self._partials.name
            with suppress(OSError, ValueError):
                if not partials.is_symlink():
                    self._remove_from(partials, spared=set())
                    partials.rmdir()

    def adopt(self, name: str, origin: Stamp) -> None:
        """Note that the file which is there is a true copy."""
        self._note(name, self.path / name, origin)

    def replace(self, name: str, partial: Path, origin: Stamp) -> None:
        # With the note made first, there is no moment at which the copy passes for the user's.
        self._note(name, partial, origin)
        partial.replace(self.path / name)
        self.written.append(name)

    def append(self, name: str, partial: Path, origin: Stamp) -> None:
        """Add a checked end to the copy. If this is killed, the copy is still a true start."""
        path = self.path / name
        before = path.stat()
        # A second hard link is often a backup, which must not grow with the copy.
        if before.st_nlink > 1 or not os.access(path, os.W_OK):
            whole = shutil.copyfile(path, self.partial(name))
            _append(whole, partial, origin.mtime_ns)
            shutil.copymode(path, whole)
            self.replace(name, whole, origin)
            return
        try:
            _append(path, partial, origin.mtime_ns)
        except BaseException:
            os.truncate(path, before.st_size)
            set_time(path, before.st_mtime_ns)
            raise
        self.adopt(name, origin)
        self.written.append(name)

    def would_hold(self, name: str, target: str) -> bool:
        """Say whether a link would stay in this folder, given the links that are in it already."""
        return Path(os.path.realpath((self.path / name).parent / target)).is_relative_to(self.path)

    def link(self, name: str, target: str, origin: Stamp) -> None:
        path = self.path / name
        if path.is_symlink() and os.readlink(path) == target:  # noqa: PTH115  # Path drops a "./"
            if self.origin_of(name) != origin:
                self.adopt(name, origin)
        elif not self.make_way(name) or (os.path.lexists(path) and not self.origin_of(name)):
            self.skip_as_taken(name)
        else:
            if path.exists() and not path.is_symlink():
                self.set_aside(name)
            self._partials.mkdir(exist_ok=True)
            partial = self.partial(name)
            partial.unlink(missing_ok=True)
            partial.symlink_to(target)
            self.replace(name, partial, origin)

    def _remove_from(self, partials: Path, *, spared: set[Path]) -> None:
        for path in partials.iterdir():
            if path not in spared and path.stem not in self._partials_left:
                path.unlink()

    def _note(self, name: str, path: Path, origin: Stamp) -> None:
        if here := stamp_of(path):
            self.ledger.add_copy(self.path, name, here=here, there=origin)


def _append(path: Path, end: Path, mtime_ns: int) -> None:
    with end.open("rb") as reader, path.open("ab") as writer:
        shutil.copyfileobj(reader, writer, BLOCK_BYTES)
    set_time(path, mtime_ns)


def set_time(path: Path, mtime_ns: int) -> None:
    with suppress(PermissionError):  # some disks that WSL mounts refuse it
        os.utime(path, ns=(mtime_ns, mtime_ns))


def printable(name: str) -> str:
    return name if name.isprintable() else repr(name)
