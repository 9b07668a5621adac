"""JupyterLab in the container, in an allocation."""

from __future__ import annotations

import re
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ctk.builds.for_jobs import obtain_image, runtime_on
from ctk.clusters import shipping
from ctk.clusters.cluster import Cluster
from ctk.common import messages, stored
from ctk.common.errors import CtkError
from ctk.common.project import Project
from ctk.jobs import combining
from ctk.jobs.options import Use
from ctk.jobs.spec import JobSpec
from ctk.runs import lookup, projects
from ctk.runs.cancel import cancel
from ctk.runs.control import Watcher
from ctk.runs.launch import place_session
from ctk.runs.log_reader import Filter
from ctk.runs.model import Run
from ctk.runs.records import RunRecord
from ctk.runs.state import status
from ctk.runs.submit import submit

_NAME = "notebook"
_TOKEN = "JUPYTER_TOKEN"
_START = Path(__file__).with_name("scripts") / "start_jupyter.py"
_PORT_LINE = re.compile(rb"ctk: notebook port (\d+)\s")
_REFUSALS = (401, 403)
_SECONDS_TO_ANSWER = 300


class Notebook(stored.Record):
    id: str  # of its run
    url: str


@contextmanager
def notebook(**options: Any) -> Iterator[Notebook]:
    """Start the project's JupyterLab unless it is running, and open a tunnel to it.

    Use it in a `with` block, which gives its `id` and `url`. The job goes on after the block.
    """
    project = Project.find()
    cluster = Cluster.choose(combining.parse_flags(options, Use.SESSION).cluster, project)
    record = _running_notebook(project, cluster) or _start_notebook(options, cluster)
    run_id = record.run.id
    try:
        log = bytearray()
        looks = _while_active(Watcher(record, cluster, Filter(), log.extend), record)
        node, port = _wait_for_port(looks, log, run_id)
        with cluster.host.tunnel(cluster.scheduler.address_of(node), port) as address:
            _require_refusal(_wait_for_answer(looks, address, run_id), run_id)
            token = _read_token(record, cluster)
            yield Notebook(id=run_id, url=f"http://{address}/lab?token={token}")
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
    command = ["python", "-c", _START.read_text("utf-8"), cluster.scheduler.listen_address]
    placement = place_session(_NAME, command, options)
    image = obtain_image(placement, extra_pip=("jupyterlab",))
    if "jupyterlab" not in image.packages and not placement.options.force:
        raise CtkError(f"image '{image.name}' has no jupyterlab.", "Add it to the image.")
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
            if nodes and (ports := _PORT_LINE.findall(log)):
                return nodes[0], int(ports[-1])
            show(run.reason or run.state)


def _wait_for_answer(looks: Iterator[Run], address: str, run_id: str) -> int:
    """Return the HTTP status with which JupyterLab answers a stranger who asks for the files."""
    import requests

    end = time.monotonic() + _SECONDS_TO_ANSWER
    with requests.Session() as session:
        session.trust_env = False  # a proxy cannot reach the tunnel, and ~/.netrc may have a login
        while time.monotonic() < end:
            try:
                url = f"http://{address}/api/contents"
                return session.get(url, timeout=5, allow_redirects=False).status_code
            except requests.RequestException:
                next(looks)
    raise CtkError("JupyterLab does not answer.", f"See `ctk logs {run_id}`.")


def _require_refusal(http_status: int, run_id: str) -> None:
    if http_status in _REFUSALS:
        return
    danger = (
        f"JupyterLab did not refuse a request with no token (HTTP {http_status}), so other "
        "accounts could use it as you."
    )
    try:
        cancel(run_id)
    except CtkError as error:
        raise CtkError(
            f"{danger}\nIt could not be cancelled: {error.cause}", f"Run `ctk cancel {run_id}`."
        ) from None
    raise CtkError(
        f"{danger} Run {run_id} has been cancelled.",
        "Run `ctk notebook` again. If this comes back, look in ~/.jupyter and in the image for "
        "code or an extension that turns authentication off.",
    )


def _read_token(record: RunRecord, cluster: Cluster) -> str:
    """The token is a secret of the run, so only the cluster has it."""
    with shipping.reading(cluster, record.run_folder.secrets) as file:
        assignments = file.read().decode(errors="replace").split("\0")
    return dict(assignment.partition("=")[::2] for assignment in assignments)[_TOKEN]
