"""Turns each --model into a commit, which the run keeps for good."""

from __future__ import annotations

from contextlib import suppress

from ctk.clusters.cluster import Cluster
from ctk.common import messages
from ctk.common.errors import CtkError
from ctk.jobs import models
from ctk.jobs.experiment import Experiment
from ctk.jobs.models import Model
from ctk.runs import records, sync


def with_models(experiment: Experiment, cluster: Cluster, *, is_dry_run: bool) -> Experiment:
    options = experiment.options(cluster.name)
    wanted = [models.parse(text) for text in options.model]
    if is_dry_run or not wanted:
        return experiment
    found = [_resolve(name, revision, cluster) for name, revision in wanted]
    may_be_online = cluster.profile.internet is not False and not options.on_login
    if may_be_online and "HF_HUB_OFFLINE" not in experiment.variables(options):
        messages.say("With --model, the job can load nothing else from Hugging Face's hub.")
    return experiment.changed(models=found)


def _resolve(name: str, revision: str, cluster: Cluster) -> Model:
    from ctk.runs.models import hub  # here, to keep other runs quick to start

    try:
        return hub.describe(name, revision)
    except hub.NoAnswer as error:
        if not (model := _as_last_used(name, revision, cluster)):
            raise
        messages.warn(f"{error.cause}\nThe job gets commit {model.commit[:12]}, as the last did.")
        return model


def _as_last_used(name: str, revision: str, cluster: Cluster) -> Model | None:
    """On a login node with no network, the run that brought the model may be a laptop's."""
    with suppress(CtkError):
        sync.one_cluster(cluster)
    jobs = filter(None, (record.job_if_known() for record in records.newest_first()))
    for model in (model for job in jobs for model in job.experiment.models):
        if model.id == name and revision in (model.revision, model.commit):
            return model.model_copy(update={"revision": revision})
    return None
