"""Lists and removes what ctk made on a cluster. cleanup.sh spares what a job needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ctk.clusters.cluster import Cluster
from ctk.clusters.host import read_reply, script
from ctk.common import stored, target
from ctk.runs.folder_scripts import folder_script
from ctk.runs.records import RunRecord

_CLEANUP = folder_script(__file__, "cleanup", "_active")
_MEASURE = script(__file__, "measure")


class Garbage(stored.Record):
    path: str
    size: int
    why: str
    removed: bool = False


@dataclass(frozen=True)
class Listing:
    """The paths in ctk's folder that no queued or running job needs."""

    unused: list[PurePosixPath]
    litter: list[PurePosixPath]  # of interrupted transfers
    half_removed: list[PurePosixPath]
    referrers: dict[PurePosixPath, set[str]]  # the runs whose folders name some code or upload
    newest_versions: set[str]  # of the uploaded datasets, by their folders' names


def survey(cluster: Cluster, runs: Sequence[RunRecord]) -> Listing:
    if _has_only_code(cluster):
        layers = sorted(Path(cluster.root).glob("code/[!.]*.tar.gz"))
        return Listing(list(map(PurePosixPath, layers)), [], [], {}, set())
    reply = _call(cluster, "list", cluster.root, runs)
    referrers = defaultdict(set)
    for run_id, _, path in (line.partition(" ") for line in reply.get("refers", [])):
        parts = PurePosixPath(path).parts[: len(cluster.root.parts) + 2]  # not a file within it
        referrers[PurePosixPath(*parts)].add(run_id)
    versions = sorted((float(time), name) for time, name in map(_split, reply.get("version", [])))
    newest = {name.partition(".")[0]: name.removesuffix(".manifest") for _, name in versions}
    unused, litter, half_removed = (
        list(map(PurePosixPath, reply.get(kind, [])))
        for kind in ("unused", "litter", "half_removed")
    )
    return Listing(unused, litter, half_removed, dict(referrers), set(newest.values()))


def measure(cluster: Cluster, reasons: Mapping[str, str]) -> list[Garbage]:
    """Add its size to each path and the reason why it can go."""
    if _has_only_code(cluster):
        return [Garbage(path=path, size=_size(path), why=reasons[path]) for path in reasons]
    lines = cluster.host.call(_MEASURE, *reasons).splitlines() if reasons else []
    sizes = {path: size for size, _, path in (line.partition("\t") for line in lines)}
    return [Garbage(path=path, size=int(sizes.get(path, 0)), why=reasons[path]) for path in reasons]


def remove(
    cluster: Cluster, root: PurePosixPath, found: Sequence[Garbage], runs: Sequence[RunRecord]
) -> None:
    """Set `removed` of each item. A run goes only if it was not resumed since `runs` were read."""
    if not found:
        return
    if _has_only_code(cluster):
        for item in found:
            Path(item.path).unlink(missing_ok=True)
            item.removed = True
        return
    submissions = {record.run.folder: record.submission for record in runs}
    pairs = [word for item in found for word in (item.path, submissions.get(item.path, ""))]
    reply = _call(cluster, "remove", root, runs, *pairs)
    kept, removed = set(reply.get("kept", [])), set(reply.get("removed", []))
    for item in found:
        item.removed = item.path in removed or "no_root" in reply
        if item.path not in kept:
            cluster.note_upload(PurePosixPath(item.path), present=False)


def _has_only_code(cluster: Cluster) -> bool:
    """A Mac cannot run the scripts. It runs no jobs either, so it keeps only code snapshots."""
    return cluster.is_local and not target.is_linux()


def _size(path: str) -> int:
    with suppress(FileNotFoundError):
        return Path(path).stat().st_size
    return 0


def _split(line: str) -> list[str]:
    return line.split(" ", 1)


def _call(
    cluster: Cluster, action: str, root: PurePosixPath, runs: Sequence[RunRecord], *words: object
) -> dict[str, list[str]]:
    # No queue lists a job on this machine.
    active = "\n".join(record.run.folder for record in runs if record.run.is_active)
    return read_reply(cluster.scheduler.call(_CLEANUP, action, root, active, *words))
