"""Solves and installs conda packages, through rattler."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import rattler
from rattler import package_streaming
from rattler.exceptions import SolverError

from ctk.common import paths, stored
from ctk.common.errors import CtkError, NoSolution
from ctk.images import digests

CHANNEL = "conda-forge"
_SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64", "ppc64le": "linux-ppc64le"}

T = TypeVar("T")


def solve(
    specs: Sequence[str],
    *,
    arch: str,
    glibc: str,
    cuda: str | None = None,
    channels: Sequence[str] = (CHANNEL,),
) -> list[rattler.RepoDataRecord]:
    """Return the packages that satisfy `specs` on a Linux machine of this kind."""
    if arch not in _SUBDIRS:
        raise CtkError(f"{CHANNEL} has no packages for {arch}.")
    system = {"__unix": "0", "__linux": "4.18", "__glibc": glibc, "__cuda": cuda}
    build = rattler.BuildString("0")
    virtual_packages = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), build)
        for name, version in system.items()
        if version
    ]
    solving = rattler.solve(
        channels,
        specs,
        gateway=rattler.Gateway(cache_dir=cache_dir() / "repodata", client=_client()),
        platforms=[rattler.Subdir(_SUBDIRS[arch]), rattler.Subdir("noarch")],
        virtual_packages=virtual_packages,
    )
    return _wait(solving, f"cannot find {', '.join(specs[:8])} on {', '.join(channels)}")


def install(records: list[rattler.RepoDataRecord], folder: Path, *, final_prefix: Path) -> None:
    """Install into `folder`, for use once it has been moved to `final_prefix`."""
    installing = rattler.install(
        records,
        folder,
        cache_dir=cache_dir() / "packages",
        client=_client(),
        alternative_target_prefix=final_prefix,
        execute_link_scripts=False,  # they would run on the host
        show_progress=False,
    )
    _wait(installing, "cannot install the conda packages")


def download(record: rattler.RepoDataRecord) -> Path:
    """Return a package's file, checked against the channel's hash. It may be for any machine."""
    path, wanted = cache_dir() / "files" / str(record.file_name), (record.sha256 or b"").hex()
    if not path.exists() or digests.of_file(path) != f"sha256:{wanted}":
        with stored.replacing(path) as partial:
            fetching = package_streaming.download_to_path(_client(), record.url, partial)
            _wait(fetching, f"cannot download {record.file_name}")
            if digests.of_file(partial) != f"sha256:{wanted}":
                raise CtkError(f"{record.file_name} arrived damaged.", "Try again.")
    return path


def unpack(package: Path, folder: Path) -> None:
    # rattler takes only text here, whatever its annotations say.
    package_streaming.extract(str(package), str(folder))  # type: ignore[arg-type]


def cache_dir() -> Path:
    return paths.cache_dir() / "downloads" / "conda"


def _client() -> rattler.Client:
    """Return a client that repeats a failed request. rattler's implicit one does not."""
    return rattler.Client.default_client()


def _wait(work: Coroutine[Any, Any, T], failure: str) -> T:
    # A thread of its own, because a notebook's thread already runs an event loop.
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(asyncio.run, work).result()
    except SolverError as error:
        advice = "Check the names, or loosen the versions that conflict."
        raise NoSolution(f"{failure}: {str(error).strip()}", advice) from None
    except Exception as error:  # rattler's exceptions share no narrower base
        raise CtkError(
            f"{failure}: {str(error).strip()}", "Check the names, the versions and the network."
        ) from None
    finally:
        pool.shutdown(wait=False)
