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
    from ctk.runs.allocation import alloc
    from ctk.runs.cancel import cancel
    from ctk.runs.comparison.api import compare_runs
    from ctk.runs.control import wait
    from ctk.runs.editors import code, ssh_config
    from ctk.runs.export.archive import export
    from ctk.runs.fetch import fetch
    from ctk.runs.fetch_list import list_results
    from ctk.runs.forward import forward
    from ctk.runs.interactive import exec, shell
    from ctk.runs.launch import dry_run, run
    from ctk.runs.logs import logs
    from ctk.runs.model import Run
    from ctk.runs.notebook import notebook
    from ctk.runs.provenance import show
    from ctk.runs.repeat import rerun, resume
    from ctk.runs.state.status import list_runs, status
    from ctk.runs.tensorboard import tensorboard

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
    "runs.allocation": ("alloc",),
    "runs.cancel": ("cancel",),
    "runs.comparison.api": ("compare_runs",),
    "runs.control": ("wait",),
    "runs.editors": ("code", "ssh_config"),
    "runs.export.archive": ("export",),
    "runs.fetch": ("fetch",),
    "runs.fetch_list": ("list_results",),
    "runs.forward": ("forward",),
    "runs.interactive": ("exec", "shell"),
    "runs.launch": ("dry_run", "run"),
    "runs.logs": ("logs",),
    "runs.model": ("Run",),
    "runs.notebook": ("notebook",),
    "runs.provenance": ("show",),
    "runs.repeat": ("rerun", "resume"),
    "runs.state.status": ("list_runs", "status"),
    "runs.tensorboard": ("tensorboard",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"ctk.{module}"), name)
    raise AttributeError(f"module 'ctk' has no attribute '{name}'")
