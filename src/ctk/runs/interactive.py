"""A terminal or JupyterLab in the container, in an allocation."""

from __future__ import annotations

import re
import secrets
import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from ctk.builds.for_jobs import obtain_image, runtime_on
from ctk.clusters import shipping
from ctk.clusters.cluster import Cluster
from ctk.common import messages, process, stored
from ctk.common.errors import CtkError
from ctk.common.project import Project
from ctk.jobs import combining
from ctk.jobs.options import Use
from ctk.jobs.spec import JobSpec
from ctk.runs import logs, records
from ctk.runs.launch import place_session
from ctk.runs.records import RunRecord
from ctk.runs.state import status
from ctk.runs.submit import submit

_NOTEBOOK = "notebook"
_TOKEN = "JUPYTER_TOKEN"
_SHELL = ["/bin/sh", "-c", 'exec "$(command -v bash || echo sh)"']
_JUPYTER = [  # and then the address to listen on
    "/bin/sh",
    "-c",
    'echo "ctk: notebook port $MASTER_PORT" && export JUPYTER_RUNTIME_DIR=/tmp/.ctk/jupyter && '
    'exec "$(command -v python || echo python3)" -m jupyterlab --no-browser --allow-root '
    '--ip="$0" --port="$MASTER_PORT" --port-retries=0',
]


class Notebook(stored.Record):
    id: str  # of its run
    url: str


def shell(**options: Any) -> int:
    """Open a terminal in the container, and return the exit status of its shell."""
    placement = place_session("shell", _SHELL, options)
    scheduler = placement.cluster.scheduler
    image = obtain_image(placement)
    spec = JobSpec(placement, image, runtime_on(placement.cluster), kind="terminal")
    run = submit(spec)

    messages.say(f"Asking {scheduler.where} for {placement.resources} ...")
    exit_status = _run_on_terminal(scheduler.terminal_command(records.find(run).run_folder))
    messages.say(f"`ctk fetch {run.id}` brings home what was written there.")
    return exit_status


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
        port = _wait_for_port(record, cluster)
        node = cluster.scheduler.address_of(record.run.history[-1].nodes[0])
        token = _read_token(record, cluster)
        with cluster.host.tunnel(node, port) as address:
            _wait_for_answer(address, record, cluster)
            yield Notebook(id=run_id, url=f"http://{address}/lab?token={token}")
    finally:
        if record.reload().run.is_active:
            messages.say(f"`ctk notebook` reconnects, and `ctk cancel {run_id}` ends it.")
        messages.say(f"`ctk fetch {run_id}` brings its notebooks home.")


def _run_on_terminal(command: list[str]) -> int:
    # Ctrl-C belongs to the programs in that terminal.
    handler = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        with process.start(command, stdin=None) as session:
            return session.wait()
    finally:
        signal.signal(signal.SIGINT, handler)


def _running_notebook(project: Project, cluster: Cluster) -> RunRecord | None:
    candidates = [
        record
        for record in records.newest_first(project.root)
        if (record.run.name, record.run.cluster) == (_NOTEBOOK, cluster.name) and not record.settled
    ]
    status.refresh(candidates, cluster)
    return next((record for record in candidates if record.run.is_active), None)


def _start_notebook(options: Mapping[str, Any], cluster: Cluster) -> RunRecord:
    placement = place_session(_NOTEBOOK, [*_JUPYTER, cluster.scheduler.listen_address], options)
    image = obtain_image(placement, extra_pip=("jupyterlab",))
    if "jupyterlab" not in image.packages and not placement.options.force:
        raise CtkError(f"image '{image.name}' has no jupyterlab.", "Add it to the image.")
    token = {_TOKEN: secrets.token_hex(24)}
    runtime = runtime_on(placement.cluster)
    return records.find(
        submit(JobSpec(placement, image, runtime, kind="server", own_secrets=token))
    )


def _wait_for_port(record: RunRecord, cluster: Cluster) -> int:
    run = record.run
    with messages.step(f"Waiting for JupyterLab in run {run.id}") as show:
        while True:
            _require_active(record, cluster)
            has_started = run.state == "running" and run.history
            if has_started and (ports := re.findall(r"ctk: notebook port (\d+)", logs.logs(run))):
                return int(ports[-1])
            show(run.reason or run.state)
            time.sleep(1 if run.state == "running" else 3)


def _read_token(record: RunRecord, cluster: Cluster) -> str:
    """The token is a secret of the run, so only the cluster has it."""
    with shipping.reading(cluster, record.run_folder.secrets) as file:
        assignments = file.read().decode(errors="replace").split("\0")
    return dict(assignment.partition("=")[::2] for assignment in assignments)[_TOKEN]


def _wait_for_answer(address: str, record: RunRecord, cluster: Cluster) -> None:
    import requests

    with requests.Session() as session:
        session.trust_env = False  # a proxy cannot reach the tunnel
        for tries in range(1, 600):
            with suppress(requests.RequestException):
                if session.get(f"http://{address}/api", timeout=5).ok:
                    return
            if tries % 10 == 0:
                _require_active(record, cluster)
            time.sleep(0.5)
    raise CtkError("JupyterLab does not answer.", f"See `ctk logs {record.run.id}`.")


def _require_active(record: RunRecord, cluster: Cluster) -> None:
    status.refresh([record], cluster)
    if not record.run.is_active:
        run = record.run
        raise CtkError(f"JupyterLab has ended: {run.reason}.\n{run.error or ''}".strip())
