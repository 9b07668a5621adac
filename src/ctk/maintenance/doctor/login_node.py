"""Checks what can be known of a cluster without a job."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import PurePosixPath

from ctk.builds import runtime
from ctk.clusters.cluster import Cluster
from ctk.clusters.host import read_reply, script
from ctk.clusters.probe import Facts
from ctk.common import messages
from ctk.common.errors import CtkError, Unreachable
from ctk.images import apptainer, trial
from ctk.maintenance.doctor import this_machine
from ctk.maintenance.doctor.check import Check, Checks, optional

_CHECK_CLUSTER = script(__file__, "check_cluster", login=True)
_TRY_A_JOB = "Some sites allow containers only in jobs: see whether `ctk doctor --gpu` passes."


def check(cluster: Cluster) -> Iterator[Check]:
    there = Checks(cluster.name)
    cluster.ensure_probed(again=True)
    facts = cluster.facts
    assert facts
    partitions = ", ".join(sorted({group.partition for group in facts.node_groups}))
    detail = f"{facts.slurm}, partitions {partitions}"
    yield there.judged("Slurm", bool(partitions), detail, "Ask the help desk.")
    yield from _runtime(cluster, facts, there)
    yield from _folder(cluster, facts, there)


def _runtime(cluster: Cluster, facts: Facts, there: Checks) -> Iterator[Check]:
    name = facts.runtime + (f" (module {facts.module})" if facts.module else "")
    detail = f"{name} at {facts.runtime_path}, on {facts.arch}"
    if facts.runtime_lack:
        detail += f"\nThe site has {facts.runtime_lack}."
    try:
        can_pack = this_machine.builds_for(cluster) and apptainer.find() is not None
        runtime.try_once(cluster, can_pack=can_pack)
    except Unreachable:
        raise
    except CtkError as error:  # the folder's checks may say why
        remedy = error.next_step or "Fix that, and run `ctk doctor` again."
        yield there.failed("runtime", f"{detail}\n{error.cause}", remedy)
        return
    yield there.passed("runtime", detail)
    yield _containers(name, facts, there)
    if facts.mounts_hang:
        remedy = "Each job unpacks its image first. Ask the help desk for an older libfuse."
        yield there.warning("mounting", f"it {trial.HANGING_MOUNTS}", remedy)
    elif facts.unpacks_images:
        remedy = "Each job unpacks its image first. Ask the help desk for squashfuse."
        yield there.warning("mounting", "images cannot be mounted", remedy)


def _containers(name: str, facts: Facts, there: Checks) -> Check:
    if facts.refusal and facts.runtime_lack:
        detail = f"{name} starts none on the login node: {facts.refusal}"
        remedy = (
            f"{_TRY_A_JOB}\nIf a node {runtime.FORBIDS_NAMESPACES}: {runtime.ASK_THE_HELP_DESK}"
        )
        return there.failed("containers", detail, remedy)
    if facts.refusal:
        return there.failed("containers", facts.refusal, _TRY_A_JOB)
    if facts.compressions:
        return there.passed("containers", f"{name} runs {', '.join(facts.compressions)}")
    detail = f"ctk cannot tell from the login node which images {name} runs"
    return optional(there.unknown("containers", detail, "`ctk doctor --gpu` tries one in a job."))


def _folder(cluster: Cluster, facts: Facts, there: Checks) -> Iterator[Check]:
    reply = read_reply(cluster.host.call(_CHECK_CLUSTER, facts.root))
    free = int(reply.get("free", ["0"])[0])
    detail = reply.get("unwritable", [f"{messages.size(free)} free in {facts.root}"])[0]
    remedy = f"Run `ctk gc --cluster {cluster.name}`, or add the cluster with another --root."
    storage = there.judged("storage", free >= this_machine.BYTES_FOR_IMAGES, detail, remedy)
    yield optional(storage) if free else storage
    if PurePosixPath(facts.root).is_relative_to(facts.home):
        remedy = f"Home quotas are small: ctk cluster add {cluster.name} --root SCRATCH/ctk"
        yield there.warning("quota", f"{facts.root} is in your home", remedy)
    if inherited := reply.get("inherited"):
        remedy = "Jobs ignore most of them. Use --bind, --env and --sbatch instead."
        yield there.warning("environment", f"sets {', '.join(inherited)}", remedy)
