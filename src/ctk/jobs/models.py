"""The Hugging Face models of a job, and the files that tell the job about them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from ctk.common import stored
from ctk.common.errors import UsageError

_PART = r"\w(?:[\w.-]{0,94}\w)?"
_ID = re.compile(rf"(?:{_PART}/)?{_PART}", re.ASCII)
_REVISION = re.compile(r"\w[\w.+-]*(?:/\w[\w.+-]*)*")
_PAGE = re.compile(rf"(?:(?:https?://)?(?:huggingface|hf)\.co/|hf://)({_ID.pattern})(?:/.*)?")
MAIN = "main"

# With a network, the libraries would ask for today's `main`. Without one, they would wait for it.
VARIABLES = {"HF_HUB_OFFLINE": "1"}


class ModelFile(stored.Record):
    name: str
    size: int
    blob: str  # its name in a cache: the SHA-256 of a large file, or else git's id


class Model(stored.Record):
    id: str
    revision: str  # as the user wrote it
    commit: str
    files: list[ModelFile] = []

    @property
    def folder(self) -> str:
        """Its folder in a Hugging Face cache."""
        return "--".join(["models", *self.id.split("/")])

    def path_of(self, file: ModelFile) -> str:
        """Where the libraries look for a file, from the top of the cache."""
        return f"{self.folder}/snapshots/{self.commit}/{file.name}"

    def __str__(self) -> str:
        return self.id if self.revision == MAIN else f"{self.id}@{self.revision}"


def choose(texts: Sequence[str], *, typed: Sequence[str]) -> list[tuple[str, str]]:
    """Return each name and revision. Those `typed` as flags replace ctk.toml's of that model.

    Code that names no revision gets a model's last one here, so a real `main` goes to the end.
    """
    flags = [_parse(text) for text in typed]
    replaced = {name for name, _ in flags}
    configured = [each for each in map(_parse, texts) if each[0] not in replaced]
    return sorted(dict.fromkeys(configured + flags), key=lambda each: each[1] == MAIN)


def _parse(text: str) -> tuple[str, str]:
    """Split ID[@REVISION]."""
    if page := _PAGE.fullmatch(text):
        raise UsageError("--model takes a model's name, not its address.", f"Use --model {page[1]}")
    if "{" in text:
        raise UsageError(
            f"--model '{text}' cannot take a value of a sweep.", "Repeat --model for each model."
        )
    name, has_revision, revision = text.partition("@")
    if not _ID.fullmatch(name) or "--" in name or ".." in name:
        raise UsageError(
            f"--model '{text}' is not the name of a model on Hugging Face.",
            "Give one such as openai-community/gpt2. For weights in a folder, use --data.",
        )
    if has_revision and not _REVISION.fullmatch(revision):
        raise UsageError(f"--model '{text}' needs a branch, a tag or a commit after the @.")
    return name, revision or MAIN


def job_files(models: Sequence[Model], cache: PurePosixPath) -> dict[str, str]:
    """The files that lib/models.sh reads, by their paths from the run's folder."""
    refs = {
        f"models/refs/{model.folder}/{name}": model.commit
        for model in models  # in the order of `choose`
        for name in {MAIN, model.revision} - {model.commit}
    }
    sizes = (f"{file.size} {model.path_of(file)}\0" for model in models for file in model.files)
    return {"models/cache": f"{cache}\n", "models/sizes": "".join(sizes), **refs}
