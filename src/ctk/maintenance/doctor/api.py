"""The doctor's checks, in the order of its report."""

from __future__ import annotations

from collections.abc import Iterator

from ctk.clusters.cluster import Cluster
from ctk.common.api import public
from ctk.common.errors import CtkError, Unreachable
from ctk.common.project import Project
from ctk.maintenance.doctor import gpu_job, login_node, this_machine
from ctk.maintenance.doctor.check import Check, Checks
from ctk.maintenance.doctor.redaction import Redactor


@public()
def doctor(cluster: str | None = None, *, gpu: bool = False) -> list[Check]:
    """Check this machine and the cluster. `gpu` also runs a short job on GPUs there."""
    project = Project.find()
    checked = Cluster.choose(cluster, project)
    checks = [*this_machine.check(checked), *_check_cluster(checked, project, gpu=gpu)]
    redactor = Redactor.of(project, checked)
    return [redactor.clean(check) for check in checks]


def _check_cluster(cluster: Cluster, project: Project, *, gpu: bool) -> Iterator[Check]:
    """An error ends the checks, and is reported after those that came before it."""
    part = "access"
    try:
        if not cluster.is_local:
            yield from login_node.check(cluster)
        if gpu:
            part = "GPU job"
            yield from gpu_job.check(cluster, project)
    except CtkError as error:
        name = "access" if isinstance(error, Unreachable) else part
        remedy = error.next_step or "Fix that, and run `ctk doctor` again."
        yield Checks(cluster.name).failed(name, error.cause, remedy)
