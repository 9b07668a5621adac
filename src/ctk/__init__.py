"""From a training script on a laptop to an Apptainer job on a Slurm cluster.

The names exported here are the Python API. Every module below this one is private.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ctk.common.errors import CtkError, Unreachable, UsageError

if TYPE_CHECKING:
    from ctk.builds.api import build, definition, inspect, pull, push, ship
    from ctk.clusters.manage import add_cluster, list_clusters, login, remove_cluster
    from ctk.clusters.shipping import Shipment
    from ctk.common.image import Image
    from ctk.images.catalog import list_images, list_recipes
    from ctk.maintenance.doctor.api import doctor
    from ctk.maintenance.forget import forget
    from ctk.maintenance.gc import gc
    from ctk.maintenance.init import init
    from ctk.runs.access.interactive import exec, shell
    from ctk.runs.access.notebook import notebook
    from ctk.runs.allocation import alloc
    from ctk.runs.board.tensorboard import tensorboard
    from ctk.runs.cancel import cancel
    from ctk.runs.comparison.api import compare_runs
    from ctk.runs.export.archive import export
    from ctk.runs.following.logs import logs
    from ctk.runs.following.waiting import wait
    from ctk.runs.launch import dry_run, run
    from ctk.runs.model import Run
    from ctk.runs.provenance import show
    from ctk.runs.repeat import rerun, resume
    from ctk.runs.results.fetch import fetch
    from ctk.runs.results.fetch_list import list_results
    from ctk.runs.ssh.editors import code, ssh_config
    from ctk.runs.ssh.forward import forward
    from ctk.runs.state.status import list_runs, status

__all__ = [
    "CtkError",
    "Image",
    "Run",
    "Shipment",
    "Unreachable",
    "UsageError",
    "add_cluster",
    "alloc",
    "build",
    "cancel",
    "code",
    "compare_runs",
    "definition",
    "doctor",
    "dry_run",
    "exec",
    "export",
    "fetch",
    "forget",
    "forward",
    "gc",
    "init",
    "inspect",
    "list_clusters",
    "list_images",
    "list_recipes",
    "list_results",
    "list_runs",
    "login",
    "logs",
    "notebook",
    "pull",
    "push",
    "remove_cluster",
    "rerun",
    "resume",
    "run",
    "shell",
    "ship",
    "show",
    "ssh_config",
    "status",
    "tensorboard",
    "wait",
]

# Imported on first use, so that each command loads only what it needs.
_MODULES = {
    "builds.api": ("build", "definition", "inspect", "pull", "push", "ship"),
    "clusters.manage": ("add_cluster", "list_clusters", "login", "remove_cluster"),
    "clusters.shipping": ("Shipment",),
    "common.image": ("Image",),
    "images.catalog": ("list_images", "list_recipes"),
    "maintenance.doctor.api": ("doctor",),
    "maintenance.forget": ("forget",),
    "maintenance.gc": ("gc",),
    "maintenance.init": ("init",),
    "runs.access.interactive": ("exec", "shell"),
    "runs.access.notebook": ("notebook",),
    "runs.allocation": ("alloc",),
    "runs.board.tensorboard": ("tensorboard",),
    "runs.cancel": ("cancel",),
    "runs.comparison.api": ("compare_runs",),
    "runs.export.archive": ("export",),
    "runs.following.logs": ("logs",),
    "runs.following.waiting": ("wait",),
    "runs.launch": ("dry_run", "run"),
    "runs.model": ("Run",),
    "runs.provenance": ("show",),
    "runs.repeat": ("rerun", "resume"),
    "runs.results.fetch": ("fetch",),
    "runs.results.fetch_list": ("list_results",),
    "runs.ssh.editors": ("code", "ssh_config"),
    "runs.ssh.forward": ("forward",),
    "runs.state.status": ("list_runs", "status"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"ctk.{module}"), name)
    raise AttributeError(f"module 'ctk' has no attribute '{name}'")
