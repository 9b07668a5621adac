"""What `cuda = "auto"` means for a target: the best version, unless the lock has one that runs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ctk.common import paths, stored
from ctk.common.target import Target
from ctk.images import digests, gpus
from ctk.images.recipes import torch_family
from ctk.images.recipes.lock import Variant


class _LastChoice(stored.Record):
    cuda: str


def choose(target: Target, variants: Sequence[Variant], last: str | None) -> str:
    """Choose a version of CUDA, or "none".

    `variants` are the lock's, and `last` is what this target was given before.
    """
    if target.has_gpus is False:
        return "none"
    best = gpus.choose_cuda(target) or gpus.DEFAULT_CUDA
    running = [
        variant.cuda for variant in variants if variant.cuda and _runs(variant, target, best)
    ]
    if last and last in running:
        return last
    is_locked = any(variant.cuda == best for variant in variants)
    return best if is_locked else max(running, key=gpus.numbers, default=best)


def last_choice(lock_path: Path, target: Target) -> str | None:
    with suppress(FileNotFoundError, stored.Unreadable):
        return stored.load(_LastChoice, _choice_path(lock_path, target)).cuda
    return None


def save_choice(lock_path: Path, target: Target, cuda: str) -> None:
    """Cache the choice, since a lock does not say which of its variants this target has."""
    if cuda != "none" and cuda != last_choice(lock_path, target):
        stored.save(_choice_path(lock_path, target), _LastChoice(cuda=cuda))


def _runs(variant: Variant, target: Target, best: str) -> bool:
    torch = torch_family.torch_in(variant.pip)
    cuda = torch_family.cuda_of(variant.pip, variant.arch) if torch else variant.cuda or "none"
    # Where the driver is not known, `best` is as new as it is safe to go.
    if "none" in (cuda, variant.cuda) or gpus.numbers(cuda)[0] > gpus.numbers(best)[0]:
        return False
    return gpus.torch_runs(torch.version, cuda, target) if torch else gpus.covers(cuda, target)


def _choice_path(lock_path: Path, target: Target) -> Path:
    identity = digests.of_data(str(lock_path), target.name, target.gpu_types)
    return paths.cache_dir() / "pins" / f"{identity[:32]}.cuda"
