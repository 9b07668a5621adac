"""Receives files beside their places, and moves each one in only once it is known to be true."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import IO

from ctk.common import messages
from ctk.common.errors import Unreachable
from ctk.common.files import BLOCK_BYTES
from ctk.jobs.folder import RunFolder
from ctk.runs.results import stillness
from ctk.runs.results.destination import Destination, printable, set_time
from ctk.runs.results.ledger import stamp_of
from ctk.runs.results.listing import Listing, Stamp
from ctk.runs.results.plan import LARGE_BYTES, Transfer
from ctk.runs.results.source import End, Source

# Files are checked and moved in by the batch. That bounds the disk space that two versions take,
# and how many small files an interruption wastes.
BATCH_FILES = 2000
_BATCH_BYTES = 500_000_000
_BATCH_BYTES_IN_SMALL_FILES = 20_000_000
_MUCH_SHORTER = 0.9
_MOST_NAMES_SHOWN = 5


class Download:
    def __init__(self, listing: Listing, source: Source, destination: Destination) -> None:
        self._listing, self._source, self._destination = listing, source, destination
        self._unfinished: list[str] = []
        self.bytes_received = 0

    def run(self, transfers: list[Transfer]) -> None:
        if not transfers:
            return
        total = sum(transfer.missing_bytes for transfer in transfers)
        with messages.transfer(f"Fetching {len(transfers)} file(s)", total) as advance:
            for batch in _batches(transfers):
                arrived, was_read_well = self._receive(batch, advance)
                self._check_and_place(arrived, was_read_well)
        if self._unfinished:
            names = ", ".join(map(printable, self._unfinished[:_MOST_NAMES_SHOWN]))
            more = " and others" if len(self._unfinished) > _MOST_NAMES_SHOWN else ""
            messages.say(f"The job may not have finished writing {names}{more}.")

    def _receive(
        self, batch: list[Transfer], advance: Callable[[int], None]
    ) -> tuple[list[Transfer], bool]:
        awaited = {transfer.name: transfer for transfer in batch}

        def receive(name: str, pipe: IO[bytes], length: int) -> None:
            with awaited.pop(name).partial.open("ab") as file:
                while length:
                    if not (block := pipe.read(min(length, BLOCK_BYTES))):
                        raise Unreachable(f"{printable(name)} was cut short.", "Fetch it again.")
                    advance(file.write(block))
                    self.bytes_received += len(block)
                    length -= len(block)

        ends, whole = [], []
        for transfer in batch:
            if start := transfer.offset + transfer.resumed_bytes:
                ends.append(End(transfer.name, start, transfer.missing_bytes))
            else:
                whole.append(transfer.name)
        was_read_well = self._source.read(ends, whole, receive)
        for name in awaited:
            self._destination.skip(name, "it was removed meanwhile, or cannot be read there")
        return [transfer for transfer in batch if transfer.name not in awaited], was_read_well

    def _check_and_place(self, arrived: list[Transfer], was_read_well: bool) -> None:
        for transfer in arrived:
            if not transfer.is_large and transfer.may_extend:
                transfer.extends = _partial_starts_with_copy(transfer)
        rewritten = {each.name for each in arrived if each.is_known and not each.extends}
        stillness.wait_for_pause(self._listing, list(rewritten))

        now = self._source.stat([transfer.name for transfer in arrived])
        changed = {each.name for each in arrived if now.get(each.name) != each.listed}
        refused = changed & rewritten
        doubtful = {
            transfer.name: transfer.received
            for transfer in arrived
            if (transfer.name in changed or not was_read_well) and transfer.name not in refused
        }
        true_starts = self._source.true_starts(list(doubtful.values()))
        refused |= {name for name, start in doubtful.items() if start not in true_starts}

        for transfer in arrived:
            if transfer.name in refused:
                self._refuse(transfer, has_changed=transfer.name in changed)
            else:
                with self._destination.skipping_on_error(transfer.name):
                    self._place(transfer, has_changed=transfer.name in changed)
            transfer.partial.unlink(missing_ok=True)

    def _refuse(self, transfer: Transfer, *, has_changed: bool) -> None:
        why = "it changed while it was read" if has_changed else "it cannot be read there"
        kept = ". The earlier copy stays" if transfer.found else ""
        self._destination.skip(transfer.name, why + kept)

    def _place(self, transfer: Transfer, *, has_changed: bool) -> None:
        name, found, destination = transfer.name, transfer.found, self._destination
        if stamp_of(transfer.path) != found or (
            found and not transfer.is_known and not transfer.extends
        ):
            destination.skip_as_taken(name)
            return
        origin = Stamp(transfer.received.length, transfer.listed.stamp.mtime_ns)
        if found and transfer.extends and found.size == origin.size:
            destination.adopt(name, origin)
        elif transfer.offset:
            destination.append(name, transfer.partial, origin)
        else:
            _finish_partial(transfer)
            # A job that was killed while it saved a checkpoint leaves only the start of one.
            if found and found.size >= LARGE_BYTES and origin.size < found.size * _MUCH_SHORTER:
                destination.set_aside(name)
            destination.replace(name, transfer.partial, origin)
        was_waited_for = found and not transfer.extends
        is_fresh = stillness.was_just_written(self._listing, name) and not was_waited_for
        if (has_changed or is_fresh) and PurePosixPath(name).name != RunFolder.LOG:
            self._unfinished.append(name)


def _batches(transfers: list[Transfer]) -> Iterator[list[Transfer]]:
    batch: list[Transfer] = []
    size = small_size = 0
    for transfer in transfers:
        batch.append(transfer)
        size += transfer.missing_bytes
        small_size += 0 if transfer.is_large else transfer.missing_bytes
        is_full = size >= _BATCH_BYTES or small_size >= _BATCH_BYTES_IN_SMALL_FILES
        if is_full or len(batch) >= BATCH_FILES or transfer is transfers[-1]:
            yield batch
            batch, size, small_size = [], 0, 0


def _partial_starts_with_copy(transfer: Transfer) -> bool:
    try:
        copy = transfer.path.read_bytes()
    except PermissionError:
        return False
    with transfer.partial.open("rb") as file:
        return file.read(len(copy)) == copy


def _finish_partial(transfer: Transfer) -> None:
    if transfer.found and transfer.is_large:
        # Otherwise a power cut just after the rename could lose both versions.
        with transfer.partial.open("ab") as file:
            os.fsync(file.fileno())
    with suppress(PermissionError):  # some disks that WSL mounts have no modes
        transfer.partial.chmod(transfer.listed.mode & 0o755 | 0o600)
    set_time(transfer.partial, transfer.listed.stamp.mtime_ns)
