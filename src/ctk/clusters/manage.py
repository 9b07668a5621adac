"""Adding, listing and removing clusters."""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

from ctk.clusters import free_gpus, ssh_alias
from ctk.clusters import profile as profiles
from ctk.clusters import site as sites
from ctk.clusters.cluster import Cluster
from ctk.clusters.free_gpus import FreeGpus
from ctk.common import messages, stored, userfiles
from ctk.common.api import public
from ctk.common.errors import CtkError, Unreachable, UsageError


class ClusterSummary(stored.Record):
    name: str
    host: str | None
    site: str | None
    default: bool
    root: str | None = None
    runtime: str | None = None
    slurm: str | None = None
    partitions: list[str] = []
    gpu_types: list[str] = []
    free_gpus: list[FreeGpus] | None = None  # only if the cluster was asked, and answered


@public()
def add_cluster(
    name: str,
    *,
    host: str | None = None,
    site: str | None = None,
    user: str | None = None,
    ssh_config: str | Path | None = None,
    root: str | None = None,
    setup: str | None = None,
    account: str | None = None,
    here: bool = False,
    default: bool = False,
) -> ClusterSummary:
    """Save a cluster's profile, or change the given keys of one, and probe the cluster.

    With neither `host` nor a `site` that has one, or with `here`, the cluster is the Slurm that
    this machine submits to. A site's own host is not contacted until it is first used.
    """
    if here and host:
        raise UsageError("--here means that there is no host.", "Leave out --here or --host.")
    if sys.platform != "linux" and not default and not profiles.default_name():
        messages.say(f"This machine runs no containers, so {name} becomes the default cluster.")
        default = True
    keys = {
        "site": site and sites.resolve(site),
        "host": "" if here else host,
        "user": user,
        "ssh_config": ssh_config and str(userfiles.locate(ssh_config, Path.cwd())),
        "root": root,
        "setup": setup,
        "account": account,
        "default": default or None,
    }
    earlier = profiles.own_keys(name) if name in profiles.names() else {}
    profiles.save(name, {key: value for key, value in keys.items() if value is not None})
    for other in profiles.names() if default else []:
        if other != name and profiles.own_keys(other).get("default"):
            profiles.save(other, {"default": False})
    messages.say(f"Saved {profiles.path_of(name)}.")

    _choose_alias(name, is_new_site=bool(site) and keys["site"] != earlier.get("site"))
    cluster = Cluster(name)
    for note in cluster.profile.notes:
        messages.say(f"Note: {note}")
    if cluster.profile.host and "host" not in profiles.own_keys(name):
        messages.say(f"`ctk doctor --cluster {name}` logs in and checks it.")
        return _summary(cluster)
    try:
        cluster.ensure_probed(again=True)
    except Unreachable as error:
        if not cluster.profile.site:
            raise
        messages.warn(str(error))
    return _summary(cluster)


@public()
def list_clusters(*, free: bool = False) -> list[ClusterSummary]:
    """The saved clusters, as last probed. With `free`, each is asked which GPUs are free now."""
    summaries = []
    for name in profiles.names():
        try:
            cluster = Cluster(name)
            summaries.append(_summary(cluster))
            if free:
                summaries[-1].free_gpus = free_gpus.ask(cluster)
        except CtkError as error:
            messages.warn(str(error))
    return summaries


@public()
def remove_cluster(name: str) -> None:
    """Forget a cluster's profile and close its connection. Nothing on the cluster is removed."""
    try:
        cluster = Cluster(name)
        cluster.host.disconnect()
    except CtkError:
        if name not in profiles.names():
            raise
    else:
        if not cluster.is_local:
            shutil.rmtree(cluster.state_dir, ignore_errors=True)
    profiles.path_of(name).unlink()


@public()
def login(name: str) -> None:
    """Open the connection that later commands share, asking for a second factor if need be."""
    if name != profiles.LOCAL:
        _choose_alias(name)
    Cluster(name).host.reconnect()


def _choose_alias(name: str, *, is_new_site: bool = False) -> None:
    """Save the user's SSH alias for the site's host, or remove one that no longer leads there."""
    cluster, keys = Cluster(name), profiles.own_keys(name)
    saved, host = keys.get("ssh_alias"), cluster.profile.host
    if cluster.facts and not saved and not is_new_site:
        return  # logins to the host have worked, and an alias may be for another account
    alias = None if "host" in keys else ssh_alias.find(name, cluster.profile)
    if alias == saved:
        return
    profiles.save(name, {"ssh_alias": alias})
    if alias:
        messages.say(f"Using your SSH alias '{alias}' for {host}. --host chooses another.")


def _summary(cluster: Cluster) -> ClusterSummary:
    profile, facts = cluster.profile, cluster.facts
    summary = ClusterSummary(
        name=cluster.name,
        host=profile.host or None,
        site=profile.site,
        default=profile.default,
        gpu_types=[gpu.type for gpu in profile.gpus],
    )
    if facts:
        summary.root, summary.runtime, summary.slurm = facts.root, facts.runtime, facts.slurm
        summary.partitions = sorted({group.partition for group in facts.node_groups})
        seen = {kind or "gpu" for group in facts.node_groups for kind in group.gpus}
        summary.gpu_types = summary.gpu_types or sorted(seen)
    return summary
