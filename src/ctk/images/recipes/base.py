"""The bottom layer of an image: Debian from a registry or a mirror, or the recipe's own base."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ctk.common import messages
from ctk.common.errors import CtkError, UsageError, suggest
from ctk.images import build_folder, digests, names
from ctk.images.recipes import bootstrap, layers, lock
from ctk.images.recipes.certificates import CERTIFICATE_BUNDLES, NETWORK_PACKAGES
from ctk.images.recipes.layers import Layer
from ctk.images.recipes.plan import BuildPlan
from ctk.images.recipes.state import BuildState
from ctk.images.sif import header, packing, squashtools

DEBIAN_GLIBC = {"bookworm": "2.36", "trixie": "2.41"}

_BOOTSTRAPPED = "bootstrap"


@dataclass(frozen=True)
class Base:
    pin: str  # for the lock: the recipe's words, then "@" and a digest or "bootstrap"
    layer: Future[Layer]


def start(state: BuildState, pinned: str | None) -> Base:
    """Start to make the base layer. `pinned` is the lock's base, and counts if it is the same."""
    name = state.plan.base
    label = Path(name).name if name.startswith("/") else name.partition("@")[0]
    locked_label, _, version = (pinned or "").rpartition("@")
    version = version if locked_label == label else ""
    if name.startswith("debian:"):
        version, layer = _debian(state, name.removeprefix("debian:"), version)
    elif name.startswith("/"):
        version = digests.of_large_file(Path(name))
        layer = _layer_on_main_thread(state, version, partial(_from_sif, state, Path(name)))
    elif names.URI.match(name):
        version, layer = _from_uri(state, name, version)
    else:
        advice = f"Write docker://{name}, the path of a .sif, or debian:bookworm."
        raise UsageError(f"'{name}' is not a base that ctk knows.", advice)
    pin = f"{label}@{version}"
    if state.plan.request.locked and pin != pinned:
        raise CtkError(
            f"the lock pins the base {pinned}, and this build would use {pin}.",
            "Make that base available (see CTK_BASE_SOURCE), or build without --locked.",
        )
    return Base(pin, layer)


def system_steps(plan: BuildPlan, bottom: Layer) -> list[list[str]]:
    """List the groups of system packages. Certificates come first if the base lacks them."""
    if not plan.needs_certificates:
        return plan.apt_steps
    paths = squashtools.list_paths(bottom.file, offset=0).splitlines()
    if any(bundle in paths for bundle in CERTIFICATE_BUNDLES):
        return plan.apt_steps
    if "/usr/bin/apt-get" not in paths:
        messages.warn(f"{plan.base} has no CA certificates and no apt, so HTTPS may fail in it.")
        return plan.apt_steps
    return [NETWORK_PACKAGES, *plan.apt_steps]


def address(plan: BuildPlan, pins: lock.Variant | None, *, mirror: bool) -> str:
    """Return where `apptainer build` would find the base."""
    uri = plan.base if plan.has_own_base else _registry_uri(plan.base[7:], mirror=mirror)
    digest = pins.base.rpartition("@")[2] if pins else _BOOTSTRAPPED
    if digest == _BOOTSTRAPPED or "@" in uri or not uri.startswith("docker://"):
        return uri
    return re.sub(r"(:[^:/]+)?$", f"@{digest}", uri, count=1)  # it takes a tag or a digest


def _registry_uri(suite: str, *, mirror: bool = True) -> str:
    host = os.environ.get("CTK_REGISTRY_MIRROR", "").rpartition("://")[2].strip("/")
    return f"docker://{host + '/library/' if host and mirror else ''}debian:{suite}-slim"


def _debian(state: BuildState, suite: str, version: str) -> tuple[str, Future[Layer]]:
    if suite not in DEBIAN_GLIBC:
        advice = f"{suggest(suite, DEBIAN_GLIBC)} For any other, write docker://debian:{suite}."
        raise UsageError(f"ctk cannot bootstrap debian:{suite}.", advice)
    source = os.environ.get("CTK_BASE_SOURCE", "")
    if source not in ("", "registry", _BOOTSTRAPPED):
        raise UsageError(f"CTK_BASE_SOURCE is '{source}'.", "Set it to registry or bootstrap.")
    stays_bootstrapped = version == _BOOTSTRAPPED and (
        state.plan.is_downloaded or bootstrap.is_possible()
    )
    if source == "registry" or not (source or stays_bootstrapped):
        try:
            return _from_uri(state, _registry_uri(suite), version.replace(_BOOTSTRAPPED, ""))
        except CtkError as error:
            if source or not bootstrap.is_possible():
                raise
            if _is_pinned_to_registry(state.plan):
                raise CtkError(
                    f"cannot take the base from its registry: {error.cause}",
                    "The lock is unchanged. Try again later, or name a mirror in "
                    "CTK_REGISTRY_MIRROR. CTK_BASE_SOURCE=bootstrap gives up the pinned base.",
                ) from None
            messages.say(f"Not taking the base from a registry: {error.cause}")
    inputs = [_BOOTSTRAPPED, suite, state.updated]
    if not state.layers.cached("base", inputs):
        messages.say(f"Bootstrapping Debian {suite} from its package mirror.")
    fill = partial(bootstrap.fill, state, suite)
    return _BOOTSTRAPPED, state.pool.start(state.layers.get, "base", inputs, fill)


def _is_pinned_to_registry(plan: BuildPlan) -> bool:
    """Say whether the lock pins this base by digest. That holds under --update too."""
    return any(variant.base.startswith(f"{plan.base}@sha256:") for variant in plan.variants())


def _from_uri(state: BuildState, uri: str, digest: str) -> tuple[str, Future[Layer]]:
    from ctk.images.imported import convert, importer, pulling, rootfs, uris
    from ctk.images.imported.source import OciSource

    is_in_registry = uri.startswith(("docker://", "oras://"))
    if is_in_registry and "@" in uri:
        uri, _, digest = uri.rpartition("@")
    address = f"{uri}@{digest}" if is_in_registry and digest else uri
    source = importer.open_source("uri", replace(state.plan.request, source=address, locked=False))
    if not isinstance(source, uris.InRegistry):
        digest = f"sha256:{digests.of_data(source.key())}"
    elif not digest:
        digest = source.pinned.digest

    def fill(tree: Path) -> None:
        messages.say(f"Taking the base from {uri}.")
        if not isinstance(source, OciSource):
            _from_sif(state, pulling.pull(f"{uri}@{digest}").path, tree)
            return
        started, folder = time.time() - 1, state.layers.new_folder()
        convert.fetch_settings(source, folder / "layout")
        rootfs.from_layout(folder / "layout", folder / "rootfs")
        (folder / "rootfs").replace(tree)
        build_folder.remove(folder)
        for name in ("labels.json", "Singularity"):  # these name this build's day and folder
            (tree / ".singularity.d" / name).unlink(missing_ok=True)
        layers.fix_times(tree, newer_than=started)

    return digest, _layer_on_main_thread(state, digest, fill)


def _from_sif(state: BuildState, path: Path, tree: Path) -> None:
    if (arch := header.read(path).arch) != state.layers.arch:
        raise CtkError(f"the base {path} is for {arch}, not for {state.layers.arch}.")
    build_folder.require_space(5 * path.stat().st_size)
    with messages.step(f"Unpacking {path.name}"):
        packing.unpack(path, tree)


def _layer_on_main_thread(
    state: BuildState, digest: str, fill: Callable[[Path], None]
) -> Future[Layer]:
    """Make the layer at once, outside the pool, because a download shows its own progress."""
    done: Future[Layer] = Future()
    done.set_result(state.layers.get("base", digest, fill))
    return done
