"""Decides which bytes of which files have to be fetched."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ctk.runs.results import stillness
from ctk.runs.results.destination import Destination
from ctk.runs.results.ledger import stamp_of
from ctk.runs.results.listing import File, Listing, Stamp
from ctk.runs.results.source import Source, Start

# A smaller file is sent again whole, which is quicker than starting processes for a checksum.
LARGE_BYTES = 100_000
# A shorter file that ctk does not know may be the start of a result by chance.
_SHORTEST_TELLING_BYTES = 64


@dataclass
class Transfer:
    """One file on its way here."""

    name: str
    listed: File
    path: Path
    found: Stamp | None  # of what was at `path` when the fetch began
    is_known: bool  # whether that is a copy which ctk made
    partial: Path
    offset: int = 0  # how much of the file comes before `partial`, and is in `path`
    resumed_bytes: int = 0  # how much an interrupted fetch left in `partial`
    extends: bool = False  # whether what is at `path` is known to be the start of this file

    @property
    def is_large(self) -> bool:
        return self.listed.stamp.size >= LARGE_BYTES

    @property
    def missing_bytes(self) -> int:
        return self.listed.stamp.size - self.offset - self.resumed_bytes

    @property
    def received(self) -> Start:
        return Start(self.name, (self.path, self.partial) if self.offset else (self.partial,))

    @property
    def may_extend(self) -> bool:
        """Whether the file at `path` could be the start of the cluster's, to judge by its size."""
        if not self.found or self.path.is_symlink() or not self.path.is_file():
            return False
        size = self.listed.stamp.size
        shortest = 0 if self.is_known else min(size, _SHORTEST_TELLING_BYTES)
        return shortest <= self.found.size <= size


def plan(listing: Listing, source: Source, destination: Destination) -> list[Transfer]:
    transfers = []
    for name, listed in listing.files.items():
        if destination.origin_of(name) != listed.stamp:
            with destination.skipping_on_error(name):
                if transfer := _begin(name, listed, destination):
                    transfers.append(transfer)
    stillness.wait_for_clock_step(listing, [transfer.name for transfer in transfers])

    large = [transfer for transfer in transfers if transfer.is_large]
    starts = [start for transfer in large for start in _possible_starts(transfer, destination)]
    true_starts = source.true_starts(starts)
    for transfer in large:
        _use_true_start(transfer, true_starts, destination)

    wanted = [transfer for transfer in transfers if _may_go_on(transfer, listing, destination)]
    if wanted:
        destination.keep_only_partials({each.partial for each in wanted if each.resumed_bytes})
    return wanted


def _begin(name: str, listed: File, destination: Destination) -> Transfer | None:
    path = destination.path / name
    if destination.make_way(name):
        found, is_known = stamp_of(path), destination.origin_of(name) is not None
        transfer = Transfer(name, listed, path, found, is_known, destination.partial(name))
        if not found or is_known or (transfer.may_extend and not destination.twin_of(name)):
            return transfer
    destination.skip_as_taken(name)
    return None


def _possible_starts(transfer: Transfer, destination: Destination) -> list[Start]:
    """Return what is here of the file: its copy, and what an interrupted fetch received."""
    choices: list[tuple[Path, ...]] = [(transfer.partial,)]
    if transfer.found and transfer.may_extend:
        end = destination.partial(transfer.name, transfer.found.size)
        choices += [(transfer.path,), (transfer.path, end)]
    starts = [Start(transfer.name, pieces) for pieces in choices if pieces[-1].exists()]
    return [start for start in starts if start.length <= transfer.listed.stamp.size]


def _use_true_start(transfer: Transfer, true_starts: set[Start], destination: Destination) -> None:
    transfer.extends = Start(transfer.name, (transfer.path,)) in true_starts
    if transfer.found and transfer.extends:
        transfer.offset = transfer.found.size
        transfer.partial = destination.partial(transfer.name, transfer.offset)
    if transfer.received in true_starts:
        transfer.resumed_bytes = transfer.partial.stat().st_size


def _may_go_on(transfer: Transfer, listing: Listing, destination: Destination) -> bool:
    if not transfer.found:
        return True
    if transfer.is_large and not transfer.is_known and not transfer.extends:
        destination.skip_as_taken(transfer.name)
        return False
    if stillness.looks_half_written(listing, transfer.name, transfer.found.size):
        destination.skip(
            transfer.name,
            "it has just become shorter, so it may be half-written. The earlier copy stays",
        )
        return False
    return True
