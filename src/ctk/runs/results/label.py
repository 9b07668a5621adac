"""The small file in a fetched folder that says which command, commit and image made it."""

from __future__ import annotations

import os
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from ctk.common import messages, shell, stored
from ctk.runs import lookup
from ctk.runs.records import RunRecord
from ctk.runs.secrets import Secrets

FILE = "ctk-run.json"


class Label(stored.Record):
    """Fetched folders get passed on, so this has no variables and no diff, which may be secret."""

    id: str
    name: str
    cluster: str
    submitted_at: datetime
    command: str
    workdir: str  # from the project's root
    commit: str | None
    uncommitted: list[str]  # the files that differed from that commit
    image: str
    image_digest: str
    from_run: str | None  # whose files it started from
    models: dict[str, str]  # the commit of each
    tasks: dict[int, dict[str, str]]  # the parameters of each


class _AnyLabel(stored.Record):
    """All that is read back, so that a label with other fields is still known."""

    id: str


def write(folder: Path, record: RunRecord) -> None:
    """Write it once. If the usual name is taken, by the user or another run, it gets the id."""
    for path in (folder / FILE, folder / f"ctk-run-{record.run.id}.json"):
        if _is_label_of(record, path):
            return
        if not os.path.lexists(path):
            try:
                stored.save(path, _label(record))
            except (stored.Unreadable, PermissionError) as error:
                messages.detail(f"{path} is not written: {error}")
            return


def _is_label_of(record: RunRecord, path: Path) -> bool:
    with suppress(OSError, stored.Unreadable):
        return path.is_file() and stored.load(_AnyLabel, path).id == record.run.id
    return False


def _label(record: RunRecord) -> Label:
    run, experiment = record.run, lookup.job_of(record).experiment
    options = experiment.options(run.cluster)
    secrets = Secrets(options.secret, options.env, experiment.file_env)
    return Label(
        id=run.id,
        name=run.name,
        cluster=run.cluster,
        submitted_at=run.submitted_at,
        command=shell.join(secrets.hidden(experiment.command)),
        workdir=experiment.workdir,
        commit=experiment.git.commit if experiment.git else None,
        uncommitted=experiment.git.changed if experiment.git else [],
        image=experiment.image.name,
        image_digest=experiment.image.digest,
        from_run=run.from_run,
        models={str(model): model.commit for model in experiment.models},
        tasks={
            task.index: {key: secrets.without(value) for key, value in task.parameters.items()}
            for task in run.tasks
        },
    )
