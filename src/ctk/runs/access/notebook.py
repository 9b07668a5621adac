"""JupyterLab in the container, in a job of its own or in one that runs."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ctk.builds.for_jobs import obtain_image, runtime_on
from ctk.clusters import shipping
from ctk.clusters.cluster import Cluster
from ctk.common import messages
from ctk.common.errors import CtkError, UsageError
from ctk.common.project import Project
from ctk.jobs import combining
from ctk.jobs.options import Use, flag_of
from ctk.jobs.spec import JobSpec
from ctk.runs import lookup, projects
from ctk.runs.access import jupyter, notebook_inside, visit
from ctk.runs.access.jupyter import Notebook
from ctk.runs.cancel import cancel
from ctk.runs.following.log_reader import Filter
from ctk.runs.following.waiting import Watcher
from ctk.runs.launch import place_session
from ctk.runs.model import Run
from ctk.runs.records import RunRecord, RunRef
from ctk.runs.state import status
from ctk.runs.submitting.submit import submit

_NAME = "notebook"
_TOKEN = "JUPYTER_TOKEN"


@contextmanager
def notebook(
    *, inside: RunRef = None, task: int | None = None, node: str | None = None, **options: Any
) -> Iterator[Notebook]:
    """Start the project's JupyterLab unless it is running, and open a tunnel to it.

    Use it in a `with` block, which gives its `id` and `url`. The job goes on after the block.
    `inside` is an allocation or a running job to start it in. It then ends with the block.
    """
    if inside is None:
        if task is not None or node:
            raise UsageError("--task and --node choose a part of a running job.", "Add --in RUN.")
        opening = _in_own_job(options)
    else:
        for name in combining.parse_flags(options, Use.SESSION).model_fields_set:
            raise UsageError(
                f"{flag_of(name)} cannot go with --in: the notebook gets what that job has.",
                "Leave out one of them.",
            )
        opening = notebook_inside.opened(visit.find(inside, task=task, node=node))
    with opening as opened:
        yield opened


@contextmanager
def _in_own_job(options: Mapping[str, Any]) -> Iterator[Notebook]:
    project = Project.find()
    cluster = Cluster.choose(combining.parse_flags(options, Use.SESSION).cluster, project)
    record = _running_notebook(project, cluster) or _start_notebook(options, cluster)
    run_id = record.run.id
    try:
        log = bytearray()
        looks = _while_active(Watcher(record, cluster, Filter(), log.extend), record)
        node, port = _wait_for_port(looks, log, run_id)
        with cluster.host.tunnel(cluster.scheduler.address_of(node), port) as address:
            advice = f"See `ctk logs {run_id}`."
            if danger := jupyter.find_danger(address, lambda: next(looks), advice):
                raise _cancel_because(danger, run_id)
            yield Notebook.at(address, _read_token(record, cluster), run_id)
    finally:
        if (record.on_disk() or record).run.is_active:
            messages.say(f"`ctk notebook` reconnects, and `ctk cancel {run_id}` ends it.")
        messages.say(f"`ctk fetch {run_id}` brings its notebooks home.")


def _running_notebook(project: Project, cluster: Cluster) -> RunRecord | None:
    candidates = [
        record
        for record in lookup.readable(projects.entries_of(project.root))
        if (record.run.name, record.run.cluster) == (_NAME, cluster.name) and not record.settled
    ]
    if candidates:
        status.refresh(candidates, cluster)
    return next((record for record in candidates if record.run.is_active), None)


def _start_notebook(options: Mapping[str, Any], cluster: Cluster) -> RunRecord:
    placement = place_session(_NAME, jupyter.command(cluster), options)
    image = obtain_image(placement, extra_pip=(jupyter.PACKAGE,))
    if not placement.options.force:
        jupyter.require_in(image)
    token = {_TOKEN: secrets.token_hex(24)}
    runtime = runtime_on(placement.cluster)
    run = submit(JobSpec(placement, image, runtime, kind="server", own_secrets=token))
    return lookup.find_cached(run)


def _while_active(watcher: Watcher, record: RunRecord) -> Iterator[Run]:
    yield from watcher.looks()
    raise CtkError(f"JupyterLab has ended: {record.run.reason}.\n{record.run.error or ''}".strip())


def _wait_for_port(looks: Iterator[Run], log: bytearray, run_id: str) -> tuple[str, int]:
    """Return the node and the port. Each look adds to the `log`."""
    with messages.step(f"Waiting for JupyterLab in run {run_id}") as show:
        while True:
            run = next(looks)
            nodes = run.history[-1].nodes if run.state == "running" and run.history else []
            if nodes and (ports := jupyter.PORT_LINE.findall(log)):
                return nodes[0], int(ports[-1])
            show(run.reason or run.state)


def _cancel_because(danger: str, run_id: str) -> CtkError:
    """Cancel the run, and return the error that says so."""
    try:
        cancel(run_id)
    except CtkError as error:
        return CtkError(
            f"{danger}\nIt could not be cancelled: {error.cause}", f"Run `ctk cancel {run_id}`."
        )
    return CtkError(f"{danger} Run {run_id} has been cancelled.", jupyter.OPEN_ADVICE)


def _read_token(record: RunRecord, cluster: Cluster) -> str:
    """The token is a secret of the run, so only the cluster has it."""
    with shipping.reading(cluster, record.run_folder.secrets) as file:
        assignments = file.read().decode(errors="replace").split("\0")
    return dict(assignment.partition("=")[::2] for assignment in assignments)[_TOKEN]
