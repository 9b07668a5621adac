"""Describes a cluster's nodes to the image builder."""

from __future__ import annotations

import platform
import re
import shutil
from contextlib import suppress

from ctk.clusters.cluster import Cluster
from ctk.common import process
from ctk.common.errors import UsageError
from ctk.common.project import Project
from ctk.common.target import Target
from ctk.jobs import combining
from ctk.jobs.options import RunOptions
from ctk.jobs.resources import Resources, node_groups, resolve

_WSL_FOLDER = "/usr/lib/wsl/lib"  # on PATH in a terminal, but not over SSH or under sudo


def for_job(cluster: Cluster, resources: Resources) -> Target:
    """Describe the nodes that a job with these resources may get.

    A job without GPUs is described as one with the default GPUs, so that both use the same image.
    """
    if cluster.is_local:
        return _this_machine()
    site, facts = cluster.profile, cluster.facts
    groups = node_groups(cluster, resources.partition if resources.gpus_per_node else None)
    whole = {kind for group in groups for kind in group.gpus_of_type(None)}
    probed = sorted(whole or {kind for group in groups for kind in group.gpus})
    types = (
        [resources.gpu_type] if resources.gpu_type else [g.type for g in site.gpus[:1]] or probed
    )
    seen = facts.drivers if facts else {}
    drivers = [seen[kind] for kind in types if kind in seen] or list(seen.values())
    return Target(
        name=cluster.name,
        arch=facts.arch if facts else site.arch,
        compressions=tuple(facts.compressions) if facts and facts.compressions else None,
        has_gpus=bool(types) if facts or site.gpus else None,
        gpu_types=tuple(filter(None, types)),
        driver=min(drivers, default=site.driver),
        glibc=facts.glibc if facts else None,
    )


def for_project(cluster: Cluster, project: Project) -> Target:
    """The target of a `ctk run` with no flags."""
    options = combining.combine(RunOptions(), project, cluster.name)
    with suppress(UsageError):  # such a run would say what is wrong; a build need not
        return for_job(cluster, resolve(options, cluster))
    return for_job(cluster, Resources())


def _this_machine() -> Target:
    # Drivers before 510 do not know the last field.
    gpus = _ask_driver("driver_version,name,compute_cap") or _ask_driver("driver_version,name")
    return Target(
        has_gpus=bool(gpus),
        gpu_types=tuple(row[1] for row in gpus),
        capabilities={row[1]: row[2] for row in gpus if re.fullmatch(r"\d+\.\d+", row[-1])},
        driver=gpus[0][0] if gpus else None,
        glibc=platform.libc_ver()[1] or None,
    )


def _ask_driver(fields: str) -> list[list[str]]:
    """One row for each GPU."""
    program = shutil.which("nvidia-smi") or shutil.which(f"{_WSL_FOLDER}/nvidia-smi")
    if not program:
        return []
    result = process.run([program, f"--query-gpu={fields}", "--format=csv,noheader"], check=False)
    rows = [line.split(", ") for line in result.stdout.splitlines()]
    return [row for row in rows if result.ok and len(row) == len(fields.split(","))]
