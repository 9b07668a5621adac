"""The runtime on a cluster: the site's, or an Apptainer of ctk's own where the site has none."""

from __future__ import annotations

from ctk.clusters import probe
from ctk.clusters.cluster import Cluster
from ctk.common import messages
from ctk.common.errors import CtkError
from ctk.images import apptainer, build_folder, probes, trial

FORBIDS_NAMESPACES = "forbids user namespaces"  # jobs say it in these words
ASK_THE_HELP_DESK = (
    "Ask the help desk to install Apptainer 1.1 or newer, or to allow unprivileged user "
    "namespaces on the compute nodes."
)


def install(cluster: Cluster) -> None:
    """Put ctk's own Apptainer on the cluster, unless it is there and whole."""
    from ctk.builds import cluster_tools

    assert cluster.facts
    tool = cluster_tools.Tool("Apptainer", cluster.facts.own_runtime, apptainer.PACKAGES)
    cluster_tools.ensure(cluster, tool)


def try_once(cluster: Cluster, *, can_pack: bool) -> None:
    """Find out what the runtime really does, installing ctk's own first if that is the one.

    If this machine cannot pack images, the runtime has to pack those that it is tried with.
    """
    facts = cluster.facts
    check_namespaces(cluster)
    if not facts or (facts.mounts_hang is not None and (facts.compressions or not can_pack)):
        return
    if facts.runtime_lack:
        install(cluster)
    with build_folder.private() as scratch:
        if can_pack:
            files = {f"{name}.sif": path for name, path in probes.images(facts.arch).items()}
        else:
            files = {"rootfs": probes.write_tree(scratch / "rootfs", facts.arch)}
        programs = (probes.EXIT, probes.ASK_BIRTH_TIME, probes.SECONDS_TO_ANSWER)
        with messages.step(f"Trying Apptainer on {cluster.name}"):
            probe.try_images(
                cluster.host, facts, files, [*programs, "exec", *apptainer.PLAIN_FLAGS]
            )
    if facts.mounts_hang:
        messages.warn(
            f"the Apptainer on {cluster.name} {trial.HANGING_MOUNTS}, so each job unpacks its "
            "image first. The help desk can save you that time with an older libfuse."
        )
    if facts.runtime_lack and facts.refusal:
        messages.warn(
            f"ctk's own Apptainer starts no container on the login node of {cluster.name}:\n"
            f"  {facts.refusal}\n"
            f"If that node {FORBIDS_NAMESPACES} and the compute nodes do too, no job can run. "
            f"`ctk doctor --gpu` finds out in a short job. {ASK_THE_HELP_DESK}"
        )
    cluster.save_facts()


def check_namespaces(cluster: Cluster) -> None:
    """Refuse to go on where an earlier job has shown that no container can start."""
    if cluster.facts and cluster.facts.forbids_namespaces:
        raise CtkError(
            f"{cluster.name} has {cluster.facts.runtime_lack}, and a job has found that its node "
            f"{FORBIDS_NAMESPACES}, which ctk's own Apptainer needs.",
            f"{ASK_THE_HELP_DESK} After `ctk doctor --cluster {cluster.name}`, ctk tries again.",
        )


def note_refusal(cluster: Cluster) -> None:
    if cluster.facts and cluster.facts.runtime_lack and not cluster.facts.forbids_namespaces:
        cluster.facts.forbids_namespaces = True
        cluster.save_facts()
