"""A running job's container as an SSH host, for editors and for ssh itself."""

from __future__ import annotations

from collections.abc import Callable

from ctk.clusters.master import options
from ctk.common import messages, process, stored
from ctk.common.api import public
from ctk.jobs.command import WORKSPACE
from ctk.runs.access import visit
from ctk.runs.records import RunRef
from ctk.runs.ssh import client, server, vscode


class JobHost(stored.Record):
    id: str  # of its run
    host: str  # the name to give to ssh
    config: str  # the `Host` block


@public()
def ssh_config(run: RunRef = None, *, task: int | None = None, node: str | None = None) -> JobHost:
    """Make an OpenSSH host that leads into a running job's container.

    It gives the `host`'s name, and the `config` that defines it.
    """
    found = visit.find(run, task=task, node=node)
    server.install(found.cluster)  # here it can show progress, and no editor is timing it
    target = client.Target(found.record.run.id, found.task, node)
    return JobHost(id=target.run_id, host=target.host, config=client.block(target))


@public()
def code(
    run: RunRef = None,
    *,
    task: int | None = None,
    node: str | None = None,
    confirm: Callable[[str], bool] | None = None,
) -> JobHost:
    """Open VS Code on the workspace of a running job.

    `confirm` is asked whether ~/.ssh/config may get the one line that this needs. Without it, that
    file is never changed.
    """
    program = vscode.find_program()
    made = ssh_config(run, task=task, node=node)
    vscode.announce(made.host, made.config, confirm)
    # VS Code would bury the cause of a failure in its log.
    with messages.step(f"Trying {made.host}"):
        alone = options(BatchMode="yes", ControlPath="none", RemoteCommand="none")
        process.run(["ssh", "-T", *alone, "--", made.host, ":"], what=f"ssh {made.host}")
    vscode.open_folder(program, made.host, WORKSPACE)
    messages.say(f"`ctk fetch {made.id}` brings home what you change there.")
    return made
