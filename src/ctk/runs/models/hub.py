"""Every call that this machine makes to Hugging Face, through huggingface_hub."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

import huggingface_hub
from huggingface_hub import constants, errors, file_download, hf_api
from huggingface_hub.utils import (  # type: ignore[attr-defined]  # documented, but not in __all__
    are_progress_bars_disabled,
    build_hf_headers,
    disable_progress_bars,
    enable_progress_bars,
)

from ctk.common.errors import CtkError, UsageError
from ctk.common.files import BLOCK_BYTES
from ctk.jobs.models import Model, ModelFile

_SECONDS_TO_ANSWER = 20
_DIGEST = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_PROGRESS_BARS = "huggingface_hub.http_get"
_LOG_IN = "set HF_TOKEN on this machine, or run `hf auth login` here"


class NoAnswer(CtkError):
    """The hub cannot be reached from this machine."""


def describe(name: str, revision: str) -> Model:
    """Find the revision's commit and its files, and check that the user may download them."""
    api = huggingface_hub.HfApi()
    with _explained(name, revision):
        info = api.model_info(name, revision=revision, timeout=_SECONDS_TO_ANSWER)
        files = [
            ModelFile(name=each.path, size=each.size, blob=_blob_of(each))
            for each in api.list_repo_tree(name, revision=info.sha, recursive=True)
            if isinstance(each, hf_api.RepoFile)
        ]
        model = Model(id=name, revision=revision, commit=info.sha or "", files=files)
        if info.gated and files:  # anyone may list its files, and read its README
            largest = max(files, key=lambda file: file.size)
            huggingface_hub.get_hf_file_metadata(url_of(model, largest), timeout=_SECONDS_TO_ANSWER)
    _check_answer(model)
    return model


def download(model: Model, file: ModelFile, offset: int, write: Callable[[bytes], None]) -> None:
    """Give `write` the file's bytes from `offset` on. This machine's cache may have them."""
    cached = own_cache() / model.folder / "blobs" / file.blob
    if cached.is_file() and cached.stat().st_size == file.size:
        with cached.open("rb") as source:
            source.seek(offset)
            while block := source.read(BLOCK_BYTES):
                write(block)
        return
    # hf_hub_download needs room for the whole file, and starts again after an interruption.
    with _explained(model.id, model.revision), _without_progress_bars():
        file_download.http_get(
            url_of(model, file),
            cast(BinaryIO, _Onward(write, offset)),
            resume_size=offset,
            headers=build_hf_headers(),
        )


def own_cache() -> Path:
    return Path(constants.HF_HUB_CACHE).absolute()


def url_of(model: Model, file: ModelFile) -> str:
    return huggingface_hub.hf_hub_url(model.id, file.name, revision=model.commit)


def token() -> str | None:
    return None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else huggingface_hub.get_token()


def without_token(text: str) -> str:
    for word in (token() or "").split():
        text = text.replace(word, "***")
    return text


class _Onward:
    """A file that passes each byte on once, even if a server starts again from the beginning."""

    def __init__(self, write: Callable[[bytes], None], offset: int) -> None:
        self._write, self._position, self._passed = write, offset, offset

    def write(self, data: bytes) -> None:
        self._write(data[self._passed - self._position :])
        self._position += len(data)
        self._passed = max(self._passed, self._position)

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        self._position = position

    def truncate(self) -> None:
        pass


def _blob_of(file: hf_api.RepoFile) -> str:
    return file.lfs.sha256 if file.lfs else file.blob_id


def _check_answer(model: Model) -> None:
    """These values become paths on the cluster."""
    if not model.files:
        raise UsageError(f"model {model} has no files.")
    digests = [model.commit, *(file.blob for file in model.files)]
    parts = {part for file in model.files for part in file.name.split("/")}
    if not all(map(_DIGEST.fullmatch, digests)) or parts & {"", ".", ".."}:
        raise CtkError(f"{constants.ENDPOINT} gave a list of files for {model} that is not valid.")


@contextmanager
def _explained(name: str, revision: str) -> Iterator[None]:
    page = f"{constants.ENDPOINT}/{name}"
    try:
        yield
    except errors.GatedRepoError:
        lack = "your token has no access to it" if token() else "this machine has no token"
        raise UsageError(
            f"model {name} is gated, and {lack}.", f"Ask for access at {page}. Then {_LOG_IN}."
        ) from None
    except errors.RevisionNotFoundError:
        cause = f"model {name} has no branch, tag or commit '{revision}'."
        raise UsageError(cause, f"{page}/tree/main shows those that it has.") from None
    except errors.RepositoryNotFoundError:
        whose = "that your token may read" if token() else "that is public"
        raise UsageError(
            f"{constants.ENDPOINT} has no model '{name}' {whose}.",
            f"Check the spelling. For a private model, {_LOG_IN}.",
        ) from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        cause = f"{constants.ENDPOINT} answered {status} for model {name}@{revision}."
        if status == 429 or status >= 500:
            raise NoAnswer(cause, "Try again later.") from None
        raise UsageError(
            cause, f"Check the name and the revision at {page}, and your token."
        ) from None
    except (CtkError, BrokenPipeError):  # these are the receiver's
        raise
    except Exception as error:  # each version of huggingface_hub has another HTTP library
        said = without_token(str(error)).strip().partition("\n")[0] or type(error).__name__
        is_offline = os.environ.get("HF_HUB_OFFLINE") and constants.HF_HUB_OFFLINE
        raise NoAnswer(
            f"this machine cannot get model {name} from {constants.ENDPOINT}: {said}",
            "Unset HF_HUB_OFFLINE." if is_offline else "Check the network, and try again.",
        ) from None


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    were_shown = not are_progress_bars_disabled(_PROGRESS_BARS)
    if were_shown:
        disable_progress_bars(_PROGRESS_BARS)
    try:
        yield
    finally:
        if were_shown:
            enable_progress_bars(_PROGRESS_BARS)
