"""Decides when a project's earlier images are dropped, on this machine and on a cluster.

That never delays a job, and never fails a command. What is missed goes after the next change.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ctk.clusters import own_images
from ctk.clusters.cluster import Cluster
from ctk.clusters.host import read_reply
from ctk.clusters.profile import LOCAL
from ctk.common import locks, messages, paths
from ctk.common.errors import CtkError
from ctk.common.project import project_key
from ctk.jobs.spec import JobSpec
from ctk.runs import records
from ctk.runs.folder_scripts import folder_script

_DROP = folder_script(__file__, "drop_images", "_active")
_SECONDS_FOR_THE_JOB_TO_START = 10

_timers: list[threading.Timer] = []


def plan(spec: JobSpec) -> None:
    """Call this once a job is queued. If its image is a new one, the earlier ones are to go.

    They go at `finish`, or a little later if this process still follows the job by then.
    """
    with _never_failing():
        if _note_change(spec):
            timer = threading.Timer(_SECONDS_FOR_THE_JOB_TO_START, _drop_due, [messages.detail])
            timer.daemon = True
            _timers.append(timer)
            timer.start()


def finish() -> None:
    """Drop what this process has planned to, if anything."""
    if _timers:
        catch_up()


def catch_up() -> None:
    """Drop what is planned. A cluster is asked only once the jobs that held it back have ended."""
    while _timers:
        _timers.pop().cancel()
    _drop_due(messages.say)


def _note_change(spec: JobSpec) -> bool:
    """Return whether there is anything to drop."""
    if spec.image.in_place:  # it is not ctk's, and replaces none of the project's own
        return False
    root, digest = spec.experiment.project_root, spec.image.digest
    project, current = project_key(root), own_images.read(spec.cluster.name).current
    if any(key.startswith(project) and current[key] == digest for key in current):
        return False
    from ctk.images import dropping, store  # here, to keep `ctk run` quick to start

    if all(pointer.digest != digest for pointer in store.pointers()):
        return False  # an earlier image, as in a rerun
    earlier = dropping.superseded(root)
    with own_images.changing(spec.cluster.name) as images:
        images.current[f"{project} {_series(spec)}"] = digest
        # Of the images that were dropped long ago, there is nothing left to drop.
        for each in earlier.difference(images.current.values()):
            if each in images.sent or store.file_of(each, ".sif").exists():
                images.to_drop[each] = []
        return bool(images.to_drop)


def _series(spec: JobSpec) -> str:
    """Name the images of a project that replace each other. Those for other GPUs do not."""
    from ctk.images import build
    from ctk.images.request import Request

    image, script = spec.image, spec.experiment.python_script
    request = Request(spec.placement.options.image, spec.experiment.project, script=script)
    owner = script if build.is_for_one_script(request) else None
    return f"{image.name} {image.arch} {image.cuda} {image.compression} {owner}"


def _drop_due(say: Callable[[str], None]) -> None:
    with _never_failing():
        for name in own_images.cluster_names():
            if own_images.read(name).to_drop:
                with _never_failing():
                    _drop_due_on(Cluster(name), say)


def _drop_due_on(cluster: Cluster, say: Callable[[str], None]) -> None:
    with locks.exclusive(cluster.state_dir / "locks" / "dropping"):
        to_drop = own_images.read(cluster.name).to_drop
        due = {digest for digest, runs in to_drop.items() if not _are_active(runs)}
        if not due:
            return
        waiting: dict[str, list[str]] = {}
        with _never_failing():  # and so a failure is not repeated by each later command
            waiting = _drop(due, cluster, say)
        with own_images.changing(cluster.name) as images:
            others = {digest: runs for digest, runs in images.to_drop.items() if digest not in due}
            images.to_drop = others | waiting


def _drop(due: set[str], cluster: Cluster, say: Callable[[str], None]) -> dict[str, list[str]]:
    """Return the images that have to wait, with the runs that they wait for."""
    from ctk.images import dropping

    images = own_images.read(cluster.name)
    unused = (due & dropping.superseded()).difference(images.current.values())
    waiting: dict[str, list[str]] = {digest: [] for digest in unused if dropping.is_in_use(digest)}
    ready = [digest for digest in sorted(unused.difference(waiting)) if dropping.prepare(digest)]
    waiting |= _runs_elsewhere(ready, cluster)
    ready = [digest for digest in ready if digest not in waiting]
    here = [digest for digest in ready if dropping.drop(digest)]
    there: list[str] = []
    if sent := [digest for digest in ready if digest in images.sent]:
        there, needed = _drop_there(sent, cluster)
        waiting |= needed
    counts = {"this machine": len(here), cluster.name: len(there)}
    if places := " and ".join(f"{count} on {where}" for where, count in counts.items() if count):
        say(f"Dropped earlier images: {places}. `ctk rerun` restores one that it needs.")
    return waiting


def _drop_there(digests: list[str], cluster: Cluster) -> tuple[list[str], dict[str, list[str]]]:
    """Return the images that went, and those that have to wait."""
    by_name = {cluster.image_path(digest).name: digest for digest in digests}
    cluster.host.connect(may_ask=False)
    reply = read_reply(cluster.scheduler.call(_DROP, cluster.root, paths.machine_id(), *by_name))
    dropped, absent, kept, later = (
        [by_name[name] for name in reply.get(kind, [])]
        for kind in ("dropped", "absent", "kept", "later")
    )
    for digest in (*dropped, *absent):
        cluster.note_upload(cluster.image_path(digest), present=False)
    with own_images.changing(cluster.name) as images:
        images.sent = [digest for digest in images.sent if digest not in (*dropped, *absent, *kept)]

    needed: dict[str, list[str]] = {}
    for run_id, _, name in (line.rpartition(" ") for line in reply.get("needed", [])):
        needed.setdefault(by_name[name], []).append(run_id)
    # Nothing tells when a job without a record ends, so each later command would ask again.
    known = {entry.run_id for entry in records.entries()}
    waiting = {digest: runs for digest, runs in needed.items() if known.issuperset(runs)}
    return dropped, waiting | {digest: [] for digest in later}


def _runs_elsewhere(digests: list[str], cluster: Cluster) -> dict[str, list[str]]:
    """The active runs that need these images, and that this cluster's queue does not list.

    A job on this machine reads its image from the store, and two clusters may share one folder.
    """
    found: dict[str, list[str]] = {}
    for record in records.newest_first() if digests else []:
        name = record.run.cluster
        shares_folder = name != cluster.name and record.run_folder.root == cluster.root
        if record.run.is_active and (name == LOCAL or shares_folder):
            job = record.job_if_known()
            for digest in digests:
                if not job or job.experiment.image.digest == digest:
                    found.setdefault(digest, []).append(record.run.id)
    return found


def _are_active(run_ids: list[str]) -> bool:
    """Say whether any of these runs was active when ctk last looked."""
    found = (entry.load() for entry in records.entries() if entry.run_id in run_ids)
    return any(record and record.run.is_active for record in found)


@contextmanager
def _never_failing() -> Iterator[None]:
    try:
        yield
    except (CtkError, OSError) as error:
        messages.detail(f"Earlier images were not dropped: {error}")
