"""Tells the user who resumes a run that it will not get their latest edits."""

from __future__ import annotations

from ctk.clusters.cluster import Cluster
from ctk.common import messages
from ctk.common.errors import CtkError
from ctk.common.project import Project
from ctk.jobs import commit, snapshot
from ctk.jobs.experiment import Experiment
from ctk.runs import projects
from ctk.runs.access.workspace import Workspace
from ctk.runs.records import RunRecord


def warn_of_changes(record: RunRecord, experiment: Experiment, cluster: Cluster) -> None:
    try:
        changes = _changes(record, experiment, cluster)
    except (CtkError, OSError, EOFError) as error:  # the run needs nothing of today's project
        messages.detail(f"The project could not be compared with the run's code: {error}")
        return
    if changes:
        run_id = record.run.id
        messages.warn(
            f"the project has changed since run {run_id} was submitted ({changes}), "
            "and a resumed run keeps its old code.\n"
            f"To continue with today's code, cancel it and use `ctk run --from {run_id} ...`."
        )


def _changes(record: RunRecord, experiment: Experiment, cluster: Cluster) -> str:
    if not projects.is_here(experiment.project_root):
        return ""
    if all(snapshot.layer_path(layer).exists() for layer in experiment.code_layers):
        names = Workspace(record, cluster, experiment).differences()
        return messages.abbreviated(names) if names else ""
    # Of another laptop's run, this machine knows only the commit.
    then, now = experiment.git, commit.read(Project.find(experiment.project_root).root)
    if not then or not now:
        return ""
    if then.commit != now.commit:
        return "it is at another commit"
    edited = sorted(set(then.changed) ^ set(now.changed))
    return messages.abbreviated(edited) if edited else ""
