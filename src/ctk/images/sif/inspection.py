"""Reads what an image holds from its files alone, so it works on any SIF of any architecture."""

from __future__ import annotations

import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from packaging.utils import canonicalize_name

from ctk.common import process, stored
from ctk.common.files import BLOCK_BYTES
from ctk.common.image import Image
from ctk.images import digests
from ctk.images.embedded import EMBEDDED_PATH, Embedded
from ctk.images.sif import header, squashtools

_LONGEST_MATCH_BYTES = 1000
USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_TORCH_ARCHITECTURES = rb"sm_\d+[a-z]?(?: (?:sm|compute)_\d+[a-z]?)+\0"


def inspect(path: Path, *, name: str | None = None, digest: str | None = None) -> Image:
    """Describe a SIF. Pass `digest` if it is known, since hashing is most of the work."""
    contents = header.read(path)
    files = Files(path, contents.offset, squashtools.list_paths(path, offset=contents.offset))
    digest = digests.of_file(path) if digest is None else digest
    return describe(files, contents, digest=digest, size=path.stat().st_size, name=name)


def describe(
    files: Files, contents: header.Contents, *, digest: str, size: int, name: str | None = None
) -> Image:
    return Image(
        name=name or files.image.stem,
        digest=digest,
        path=files.image.absolute(),
        size=size,
        compression=contents.compression,
        arch=contents.arch,
        **facts(files),
    )


def facts(files: Files) -> dict[str, Any]:
    """Return the fields of an Image that its files show."""
    environment = files.text(*files.find(r"/\.singularity\.d/env/[^/\n]+\.sh"))
    python, site_folders = _python(files, environment)
    cuda, gpu_architectures = _gpu_support(files, site_folders)
    return {
        "glibc": _glibc(files),
        "python": python,
        "cuda": cuda,
        "gpu_architectures": gpu_architectures,
        "packages": _packages(files, site_folders),
        "has_verbs": "/libibverbs.so.1\n" in files.listing,
        "driver_shadows": _driver_shadows(files, environment),
        **_embedded(files).model_dump(),
    }


@dataclass(frozen=True)
class Files:
    image: Path
    offset: int
    listing: str

    def find(self, pattern: str) -> list[str]:
        """Return the paths that end with a match.

        A pattern that starts with plain text is quickest.
        """
        return [
            self.listing[self.listing.rfind("\n", 0, match.start()) + 1 : match.end()]
            for match in re.finditer(f"{pattern}$", self.listing, re.MULTILINE)
        ]

    def has(self, path: str) -> bool:
        return f"\n{path}\n" in self.listing

    def text(self, *paths: str) -> str:
        if not paths:
            return ""
        command = squashtools.read_command(self.image, paths, offset=self.offset)
        return process.run(command, check=False).stdout

    def search(self, path: str, pattern: bytes) -> str:
        """Return the first match in a file of any size, or ''."""
        command = squashtools.read_command(self.image, [path], offset=self.offset)
        with process.start(command, stdout=process.PIPE, stderr=process.DEVNULL) as reader:
            assert reader.stdout
            window = b""
            while piece := reader.stdout.read(BLOCK_BYTES):
                window = window[-_LONGEST_MATCH_BYTES:] + piece
                if match := re.search(pattern, window):
                    reader.kill()
                    return match[0].decode()
        return ""


def _embedded(files: Files) -> Embedded:
    if not files.has(f"/{EMBEDDED_PATH}"):
        return Embedded()
    try:
        document = json.loads(files.text(EMBEDDED_PATH))
        stored.check_format(document["format"], files.image)
        return Embedded.model_validate(document)
    except (ValueError, KeyError, TypeError):
        return Embedded()


def _glibc(files: Files) -> str | None:
    libraries = sorted(files.find(r"/libc\.so\.6"), key=len)  # the system's, not a toolchain's
    banner = files.search(libraries[0], rb"release version \d+\.\d+\D") if libraries else ""
    return banner.split()[-1][:-1] if banner else None


def _python(files: Files, environment: str) -> tuple[str | None, list[str]]:
    """Return the version of the first Python on the image's PATH, and its package folders."""
    for folder in _search_path("PATH", environment, start=USUAL_PATH):
        if files.has(f"{folder}/python") or files.has(f"{folder}/python3"):
            prefix = str(PurePosixPath(folder).parent)
            break
    else:
        return None, []
    sites = files.find(r"/python3(?:\.\d+t?)?/(?:site|dist)-packages")
    own = [site for site in sites if site.startswith((f"{prefix}/lib", f"{prefix}/local/lib"))]
    named = files.find(re.escape(f"{prefix}/bin/python") + r"3\.\d+") + own
    versions = Counter(re.findall(r"python(3\.\d+)", " ".join(named)))
    if not versions:
        return None, own
    version = versions.most_common(1)[0][0]
    own = [site for site in own if f"python{version}" in site or "/python3/" in site]
    added = files.text(
        *(path for site in own for path in files.find(f"{re.escape(site)}/ctk.*pth"))
    )
    inherited = [site for site in sites if site in added and site not in own]
    return version, sorted(own, key=lambda site: "/local/" not in site) + inherited


def _packages(files: Files, site_folders: list[str]) -> dict[str, str]:
    packages: dict[str, str] = {}
    for path in map(PurePosixPath, files.find(r"\.(?:dist|egg)-info")):
        name, _, version = path.stem.partition("-")
        if str(path.parent) in site_folders and version:
            key = f"{site_folders.index(str(path.parent)):03} {canonicalize_name(name)}"
            packages[key] = version.partition("-")[0]
    # Of two copies, Python imports the one in the earlier folder.
    winners = {key.split()[1]: packages[key] for key in sorted(packages, reverse=True)}
    return dict(sorted(winners.items()))


def _gpu_support(files: Files, site_folders: list[str]) -> tuple[str | None, list[str]]:
    """Return the CUDA version, and the GPUs that the framework's kernels were compiled for."""
    for site in site_folders:
        if files.has(path := f"{site}/torch/version.py"):
            if cuda := re.search(r"^cuda\b.*= *['\"](\d+\.\d+)", files.text(path), re.MULTILINE):
                flags = files.search(f"{site}/torch/lib/libtorch_python.so", _TORCH_ARCHITECTURES)
                return cuda[1], flags.rstrip("\0").split()
            break
    runtime = _cuda_runtime(files)
    for site in site_folders:
        if runtime and files.has(f"{site}/tensorflow"):
            return runtime, _tensorflow_architectures(files, f"{site}/tensorflow")
    return runtime, []


def _tensorflow_architectures(files: Files, folder: str) -> list[str]:
    summary = files.text(f"{folder}/python/platform/build_info.py")
    if listed := re.findall(r"(?:sm|compute)_\d+", summary):
        return listed
    # From 2.22 only a header has them, as bare numbers. TensorFlow builds PTX for the last.
    header = files.text(f"{folder}/include/third_party/gpus/cuda/cuda_config.h")
    numbers = re.findall(r"\d+", "".join(re.findall(r"COMPUTE_CAPABILITIES (.*)", header)))
    return [
        *(f"sm_{number}" for number in numbers),
        *(f"compute_{number}" for number in numbers[-1:]),
    ]


def _cuda_runtime(files: Files) -> str | None:
    wheels = files.find(r"/nvidia_cuda_runtime(?:_cu\d+)?-[\d.]+\.dist-info")
    libraries = files.find(r"/libcudart\.so\.\d+\.\d+[\d.]*")
    found = re.search(r"(?:-|\.so\.)(\d+\.\d+)[^/]*$", "\n".join(wheels or libraries))
    return found[1] if found else None


def _driver_shadows(files: Files, environment: str) -> list[str]:
    """List the folders whose libcuda would win over the host's, which `--nv` adds last."""
    folders = _search_path("LD_LIBRARY_PATH", environment, start="")
    # Matched loosely, because /usr/local/cuda is usually a link to a versioned folder.
    holders = {PurePosixPath(path).parent.name for path in files.find(r"/libcuda\.so(?:\.1)?")}
    suspects = holders & {"compat", "stubs"}
    return [folder for folder in folders if PurePosixPath(folder).name in suspects]


def _search_path(variable: str, environment: str, *, start: str) -> list[str]:
    """Return the folders in a variable after the image's scripts, read without running them."""
    value = ""
    assignment = rf"^\s*(?:export\s+)?{variable}=(.*)$"
    for text in re.findall(assignment, environment, re.MULTILINE):
        if "SING_USER_DEFINED" in text:  # Apptainer's hooks for the caller, normally not run
            continue
        text = re.sub(
            rf"\$\{{{variable}:-(.*)\}}",
            f"${variable}" if value else r"\1",
            re.sub("[\"']", "", text),
        )
        text = re.sub(rf"\$\{{{variable}:\+.*\}}", f":${variable}", text)
        value = text.replace(f"${{{variable}}}", f"${variable}").replace(
            f"${variable}", value or start
        )
    return [folder.rstrip("/") for folder in (value or start).split(":") if folder.startswith("/")]
