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

_TRUE = ("1", "ON", "YES", "TRUE")  # as huggingface_hub reads its variables


def with_models(experiment: Experiment, cluster: Cluster, *, is_dry_run: bool) -> Experiment:
    options = experiment.options(cluster.name)
    wanted = models.choose(options.model, typed=experiment.flags.get("model", []))
    if is_dry_run or not wanted:
        return experiment
    found = [_resolve(name, revision, cluster) for name, revision in wanted]
    for name, default in {model.id: model for model in found}.items():
        if any(model.id == name and model.commit != default.commit for model in found):
            messages.say(f"Code that names no revision of {name} gets {default.revision}.")

    setting = experiment.variables(options).get("HF_HUB_OFFLINE")
    if setting is None and not options.on_login:
        if cluster.profile.internet is not False:
            messages.say("With --model, the job can load nothing else from Hugging Face's hub.")
    elif (setting or "").upper() not in _TRUE:
        messages.warn(
            "this run may ask Hugging Face's hub, and then gets today's main in place of the "
            "recorded commit of --model. To prevent that, pass --env HF_HUB_OFFLINE=1."
        )
    return experiment.changed(models=found)


def _resolve(name: str, revision: str, cluster: Cluster) -> Model:
    from ctk.runs.models import hub  # here, to keep other runs quick to start

    try:
        return hub.describe(name, revision)
    except hub.NoAnswer as error:
        if not (model := _as_last_used(name, revision, cluster)):
            raise
        messages.warn(f"{error.cause}\nThe job gets commit {model.commit[:12]} of an earlier run.")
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
