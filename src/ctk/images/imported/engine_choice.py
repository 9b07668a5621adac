"""Chooses the engine that builds Dockerfiles: Docker, Podman or Buildah."""

from __future__ import annotations

import os

from ctk.common.errors import CtkError, UsageError, suggest
from ctk.images.imported import daemonless_engines, docker_engine
from ctk.images.imported.engine import Engine

_INSTALL_ONE = "Install and start Docker or Podman, or use a recipe or a definition file instead."


def find() -> Engine:
    """Find the engine that CTK_ENGINE names, else the first that works, else fetch Buildah."""
    finders = {
        "docker": docker_engine.find,
        "podman": daemonless_engines.find_podman,
        "buildah": daemonless_engines.find_buildah,
    }
    chosen = os.environ.get("CTK_ENGINE")
    if chosen and chosen not in finders:
        raise UsageError(
            f"CTK_ENGINE names an unknown engine, '{chosen}'.", suggest(chosen, finders)
        )
    reasons = []
    for name in [chosen] if chosen else finders:
        try:
            return finders[name]()
        except CtkError as error:
            reasons.append(f"  {name}: {error.cause}")
    raise CtkError("\n".join(["no engine here can build a Dockerfile:", *reasons]), _INSTALL_ONE)
