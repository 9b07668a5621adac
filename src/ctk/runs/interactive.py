"""A terminal or JupyterLab in the container, in an allocation."""

from __future__ import annotations

import dataclasses
import re
import secrets
import signal
import time
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from ctk.clusters.cluster import Cluster
from ctk.clusters.host import script
from ctk.common import messages, process, shell
from ctk.common.errors import CtkError
from ctk.common.project import Project
from ctk.jobs import directives
from ctk.runs import launch, local, logs, records, submit
from ctk.runs.plan import Plan
from ctk.runs.records import RunRecord
from ctk.runs.state import status

_ENTER = script(__file__, "enter")
_READ_SECRETS = script(__file__, "read_secrets")
_NOTEBOOK = "notebook"
_TOKEN = "JUPYTER_TOKEN"
_SHELL = ["/bin/sh", "-c", 'exec "$(command -v bash || echo sh)"']
_JUPYTER = [
    "/bin/sh",
    "-c",
    'echo "ctk: notebook port $MASTER_PORT" && export JUPYTER_RUNTIME_DIR=/tmp/.ctk/jupyter && '
    'exec "$(command -v python || echo python3)" -m jupyterlab --no-browser --allow-root '
    '--ip="$0" --port="$MASTER_PORT" --port-retries=0',
]


def shell_session(options: Mapping[str, Any]) -> int:
    """Open a terminal in the container, and return the exit status of its shell."""
    plan = _plan(_SHELL, options, name="shell")
    plan.spec = spec = dataclasses.replace(plan.spec, interactive=True)
    record = submit.new_record(plan)
    words = shell.join(directives.as_word(option) for option in directives.allocation(spec))
    setup = f"eval {shell.quote(spec.site.setup)}\nset -- {words}\n"
    with record.claim():
        submit.hand_over(plan, record, extra_files={"enter.sh": setup + _ENTER.text()})
    if plan.cluster.is_local:
        command = ["bash", str(spec.folder / "job.sh")]
    else:
        messages.say(f"Asking {plan.cluster.name} for {spec.resources} ...")
        command = plan.cluster.host.command(
            ["bash", "-l", f"{spec.folder}/enter.sh"], terminal=True
        )
    # Ctrl-C belongs to the programs in that terminal.
    handler = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        with process.start(command, stdin=None) as session:
            exit_status = session.wait()
    finally:
        signal.signal(signal.SIGINT, handler)
    messages.say(f"`ctk fetch {spec.run_id}` brings home what was written there.")
    return exit_status


@contextmanager
def notebook(options: Mapping[str, Any]) -> Iterator[tuple[RunRecord, str]]:
    """Start the project's JupyterLab unless it is running, and yield its run and its URL."""
    project = Project.find()
    cluster = Cluster.choose(options.get("cluster"), project)
    record = _running_notebook(project, cluster) or _start_notebook(options, cluster)
    try:
        with messages.step(f"Waiting for JupyterLab in run {record.run.id}") as show:
            while not (port := _port(record, cluster)):
                show(record.run.reason or record.run.state)
                time.sleep(1 if record.run.state == "running" else 3)
        node = "127.0.0.1" if cluster.is_local else record.run.history[-1].nodes[0]
        stored_secrets = cluster.host.call(_READ_SECRETS, record.run.folder).split("\0")
        token = dict(pair.partition("=")[::2] for pair in stored_secrets)[_TOKEN]
        with cluster.host.tunnel(node, port) as address:
            _wait_for_answer(address, record, cluster)
            yield record, f"http://{address}/lab?token={token}"
    finally:
        if record.run.is_active:
            messages.say(f"`ctk notebook` reconnects, and `ctk cancel {record.run.id}` ends it.")
        messages.say(f"`ctk fetch {record.run.id}` brings its notebooks home.")


def _plan(
    command: list[str], options: Mapping[str, Any], *, name: str, extra_pip: tuple[str, ...] = ()
) -> Plan:
    plan = launch.prepare(command, {**options, "name": name}, one_off=True, extra_pip=extra_pip)
    launch.check_image(plan)
    return plan


def _running_notebook(project: Project, cluster: Cluster) -> RunRecord | None:
    candidates = [
        record
        for record in records.newest_first(project.root)
        if (record.run.name, record.run.cluster) == (_NOTEBOOK, cluster.name) and not record.settled
    ]
    status.refresh(candidates, cluster)
    return next((record for record in candidates if record.run.is_active), None)


def _start_notebook(options: Mapping[str, Any], cluster: Cluster) -> RunRecord:
    address = "127.0.0.1" if cluster.is_local else "0.0.0.0"
    plan = _plan([*_JUPYTER, address], options, name=_NOTEBOOK, extra_pip=("jupyterlab",))
    image = plan.experiment.image
    if image and "jupyterlab" not in image.packages and not plan.options.force:
        raise CtkError(f"image '{image.name}' has no jupyterlab.", "Add it to the image.")
    plan.spec = dataclasses.replace(plan.spec, secrets=[*plan.spec.secrets, _TOKEN])
    record = submit.new_record(plan)
    with record.claim():
        submit.hand_over(plan, record, extra_secrets={_TOKEN: secrets.token_hex(24)})
    if cluster.is_local:
        local.start_in_background(record)
    return record


def _port(record: RunRecord, cluster: Cluster) -> int | None:
    _require_active(record, cluster)
    if record.run.state != "running" or not record.run.history:
        return None
    ports = re.findall(r"ctk: notebook port (\d+)", logs.logs(record.run))
    return int(ports[-1]) if ports else None


def _wait_for_answer(address: str, record: RunRecord, cluster: Cluster) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for attempt in range(1, 600):
        with suppress(OSError), direct.open(f"http://{address}/api", timeout=5):
            return
        if attempt % 10 == 0:
            _require_active(record, cluster)
        time.sleep(0.5)
    raise CtkError("JupyterLab does not answer.", f"See `ctk logs {record.run.id}`.")


def _require_active(record: RunRecord, cluster: Cluster) -> None:
    status.refresh([record], cluster)
    if not record.run.is_active:
        run = record.run
        raise CtkError(f"JupyterLab has ended: {run.reason}.\n{run.error or ''}".strip())
