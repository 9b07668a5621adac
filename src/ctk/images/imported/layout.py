"""OCI layouts: the one form in which images from engines, registries and archives are converted."""

from __future__ import annotations

import json
import re
import tarfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ctk.common import messages
from ctk.common.errors import CtkError, UsageError
from ctk.common.files import BLOCK_BYTES
from ctk.images import build_folder, digests

Json = dict[str, Any]
Reader = Callable[[str], Iterable[bytes]]  # from a digest to its content

_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_OCI_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
# Compressed layers, Apptainer's copy of them, the unpacked files and the SIF all exist at once.
_ROOM_PER_LAYER_BYTE = 5


def oci_architecture(arch: str) -> str:
    return _OCI_ARCHITECTURES.get(arch, arch)


def read_config(layout: Path) -> Json:
    """Read the image's `architecture`, and its `config` with Entrypoint, Env and so on."""

    def load(descriptor: Json) -> Json:
        return dict(json.loads(_blob_path(layout, descriptor["digest"]).read_bytes()))

    return load(load(json.loads((layout / "index.json").read_bytes())["manifests"][0])["config"])


def write_flat(layout: Path, tar: Iterable[bytes], *, architecture: str, settings: Json) -> None:
    """Return an image of one uncompressed layer, which Apptainer takes as it is."""
    layer = _add_blob(layout, tar, "application/vnd.oci.image.layer.v1.tar")
    rootfs = {"type": "layers", "diff_ids": [layer["digest"]]}
    config = {"architecture": architecture, "os": "linux", "config": settings, "rootfs": rootfs}
    described = _add_json(layout, config, "application/vnd.oci.image.config.v1+json")
    _finish(layout, {"schemaVersion": 2, "config": described, "layers": [layer]})


def choose_manifest(top: Json, read: Reader, *, arch: str, label: str) -> Json:
    """Follow an index down to the manifest of the image for this architecture."""
    wanted = {"os": "linux", "architecture": oci_architecture(arch)}
    while "manifests" in top:
        fits = [m for m in top["manifests"] if wanted.items() <= m.get("platform", wanted).items()]
        if not fits:
            raise CtkError(f"{label} has no image for {arch}.", "Choose another tag.")
        top = json.loads(b"".join(read(fits[0]["digest"])))
    if "image" not in top.get("config", {}).get("mediaType", ""):
        raise UsageError(
            f"{label} is not a Docker or OCI image.", "If it is a SIF, start it with oras://."
        )
    return top


def copy(layout: Path, manifest: Json, read: Reader, *, title: str) -> None:
    blobs = {blob["digest"]: blob for blob in (manifest["config"], *manifest["layers"])}
    total_bytes = sum(blob["size"] for blob in blobs.values())
    build_folder.require_space(_ROOM_PER_LAYER_BYTE * total_bytes)
    with messages.transfer(title, total_bytes) as advance:
        for digest in blobs:
            if _add_blob(layout, read(digest), "", advance)["digest"] != digest:
                raise CtkError(f"a layer does not match its digest {digest}.", "Fetch it again.")
    _finish(layout, manifest)


def copy_archive(layout: Path, archive: Path, *, tag: str, arch: str) -> None:
    try:
        with tarfile.open(archive) as tar:
            members = {member.name.removeprefix("./"): member for member in tar if member.isfile()}

            def read(name: str) -> Iterator[bytes]:
                file = tar.extractfile(members[name.replace("sha256:", "blobs/sha256/")])
                while file and (piece := file.read(BLOCK_BYTES)):
                    yield piece

            index = _only_tag(json.loads(b"".join(read("index.json"))), tag, archive)
            manifest = choose_manifest(index, read, arch=arch, label=str(archive))
            copy(layout, manifest, read, title=f"Reading {archive.name}")
    except (tarfile.TarError, EOFError, KeyError, ValueError):
        raise UsageError(
            f"{archive} is not a complete OCI archive.",
            "Make one with `podman save --format oci-archive`, or `docker save` from Docker 25 on.",
        ) from None


def _only_tag(index: Json, tag: str, archive: Path) -> Json:
    def name(entry: Json) -> str:
        return str(entry.get("annotations", {}).get("org.opencontainers.image.ref.name", ""))

    names = sorted({name(entry) for entry in index["manifests"]})
    if (tag and tag not in names) or (not tag and len(names) > 1):
        raise UsageError(
            f"{archive} holds these images: {', '.join(names)}.",
            f"Choose one with oci-archive:{archive}:NAME.",
        )
    return {"manifests": [entry for entry in index["manifests"] if tag in ("", name(entry))]}


def _finish(layout: Path, manifest: Json) -> None:
    entry = _add_json(layout, manifest, manifest.get("mediaType", _MANIFEST))
    (layout / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [entry]}))
    (layout / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')


def _add_json(layout: Path, document: Json, media_type: str) -> Json:
    return _add_blob(layout, [json.dumps(document).encode()], media_type)


def _add_blob(
    layout: Path,
    pieces: Iterable[bytes],
    media_type: str,
    advance: Callable[[int], None] = lambda count: None,
) -> Json:
    incoming = layout / "blobs/sha256/incoming"
    incoming.parent.mkdir(parents=True, exist_ok=True)
    digest = digests.write(incoming, pieces, advance)
    size = incoming.rename(_blob_path(layout, digest)).stat().st_size
    return {"mediaType": media_type, "digest": digest, "size": size}


def _blob_path(layout: Path, digest: str) -> Path:
    assert re.fullmatch(r"sha256:[0-9a-f]{64}", digest)
    return layout / "blobs" / digest.replace(":", "/")
