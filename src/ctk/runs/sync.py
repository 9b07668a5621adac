"""Renews this machine's records from the clusters, which hold the truth about each run."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from ctk.clusters import profile as profiles
from ctk.clusters.cluster import Cluster
from ctk.common import messages, stored, target
from ctk.common.errors import CtkError
from ctk.common.project import Project
from ctk.runs import cluster_record, records
from ctk.runs.cluster_record import UNKNOWN, ClusterRecord
from ctk.runs.folder_scripts import folder_script
from ctk.runs.records import Entry, RunRecord

_SEND = folder_script(__file__, "send_records")


def all_clusters(*, is_needed: bool = False) -> None:
    """Find every run.

    Only the usual cluster may ask the user to log in: if the caller cannot do without an answer,
    or if this machine knows of no run there yet.
    """
    usual = profiles.default_name()
    with suppress(CtkError):
        usual = Cluster.choose(None, Project.find()).name
    known = _known()
    in_use = {record.run.cluster for record in known.values()}
    for name in profiles.names_with_local():
        try:
            cluster = Cluster(name)
            if not (cluster.is_local or cluster.facts or name == usual):
                continue  # a cluster is not contacted until it is first used
            cluster.host.connect(may_ask=name == usual and (is_needed or name not in in_use))
            _discover(cluster, known)
        except CtkError as error:
            _say_not_asked(name, error)


def one_cluster(cluster: Cluster) -> None:
    """Find every run of this cluster."""
    _discover(cluster, _known())


def check(record: RunRecord, *, find_others: bool = False) -> None:
    """Renew the record if its run was resumed elsewhere. This never asks the user to log in."""
    try:
        cluster = Cluster(record.run.cluster)
        cluster.host.connect(may_ask=False)
        if find_others:
            ids = [entry.run_id for entry in records.entries() if not entry.damage()]
            _receive(cluster, [record], root=str(record.run_folder.root), known_ids=ids)
        else:
            _receive(cluster, [record])
    except CtkError as error:
        if record.settled:  # otherwise the caller goes on to ask, and to say what is wrong
            _say_not_asked(record.run.cluster, error)


def renew(group: Sequence[RunRecord], cluster: Cluster) -> None:
    """Renew these records, in place."""
    _receive(cluster, group, always=True)


def _known() -> dict[str, RunRecord]:
    return {record.run.id: record for record in records.newest_first()}


def _discover(cluster: Cluster, known: dict[str, RunRecord]) -> None:
    if cluster.is_local and not target.is_linux():  # it has no runs
        return
    if not cluster.facts:
        cluster.ensure_probed()
    # A cluster that was removed may have been added again under another name.
    names = profiles.names_with_local()
    strays = [record for record in known.values() if record.run.cluster not in names]
    if strays := [record for record in strays if record.run_folder.root == cluster.root]:
        renew(strays, cluster)
    group = [record for record in known.values() if record.run.cluster == cluster.name]
    new = _receive(cluster, group, root=str(cluster.root), known_ids=list(known))
    known |= {record.run.id: record for record in new}


def _receive(
    cluster: Cluster,
    group: Sequence[RunRecord],
    *,
    always: bool = False,
    root: str = "",
    known_ids: Sequence[str] = (),
) -> list[RunRecord]:
    """Take the records of `group` that have a later submission, and unknown ones in `root`."""
    by_folder = {record.run.folder: record for record in group}
    pairs = [word for r in group for word in (r.run.folder, -1 if always else r.submission)]
    entries: dict[str, Entry] = {}
    taken = []
    with cluster.host.stream(_SEND, root, " ".join(known_ids), *pairs) as pipe:
        for found in cluster_record.read(pipe):
            entries = entries or {entry.run_id: entry for entry in records.entries()}
            cached, entry = by_folder.get(str(found.folder)), entries.get(found.folder.name)
            try:
                taken.append(_take(found, cluster, cached, entry))
            except stored.TooNew as error:
                messages.warn(f"skipping a run: {error}")
    return taken


def _take(
    found: ClusterRecord, cluster: Cluster, cached: RunRecord | None, entry: Entry | None
) -> RunRecord:
    """Save the cluster's record. `entry` is the folder of this machine's, which may be damaged."""
    if not cached and entry and (just_submitted := entry.load()):
        return just_submitted
    record = found.record(cluster.name)
    if cached and record.submission < cached.submission and not cached.is_abandoned:
        return cached  # an interrupted `ctk resume` may still arrive there
    if entry:
        record.run.submitted_at, record.project = entry.submitted_at, entry.project
    if record.machine == UNKNOWN and entry:
        record.machine = cached.machine if cached else None
    if cached and record.submission == cached.submission and found.token == cached.token:
        record = cached  # only its job.json was wanted, or the cluster has a new name
        record.run.cluster = cluster.name
    elif cached:
        _keep_parameters(cached, record)
    record.confirmed = not cached or cached.confirmed or record.submission != cached.submission

    with stored.unless_disk_is_full():
        if job := found.job(cluster.name):
            old = record.job_if_known()
            if old and old.experiment.code_layers == job.experiment.code_layers:
                job.experiment = job.experiment.model_copy(update={"git": old.experiment.git})
            record.save_job(job)
        if commands := found.commands():
            record.save_commands(commands)
        record.save()
    if cached:
        cached.become(record)
    return record


def _keep_parameters(cached: RunRecord, record: RunRecord) -> None:
    """A record that was made from a job script lacks the parameters of the tasks."""
    parameters = {task.index: task.parameters for task in cached.run.tasks}
    for task in record.run.tasks:
        task.parameters = task.parameters or parameters.get(task.index, {})


def _say_not_asked(name: str, error: CtkError) -> None:
    cause = error.cause.partition("\n")[0]
    messages.say_once(f"What ctk shows of {name} may be out of date: {cause}")
