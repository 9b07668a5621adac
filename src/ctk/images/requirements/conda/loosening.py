"""Solves specs that were chosen on other channels or machines, loosening as few as it can."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from ctk.common import messages
from ctk.common.errors import NoSolution
from ctk.images.requirements.conda import forge, specs
from ctk.images.requirements.conda.specs import Spec
from ctk.images.requirements.model import Requirements

# Code depends most on the versions of these, so everything else gives way first.
_FRAMEWORKS = ("python", "pytorch", "pytorch-gpu", "tensorflow", "tensorflow-gpu", "jax")
_ONLY_FOR_NEW_TORCH = ("torchaudio", "torchtext", "torchdata")  # conda-forge has no older builds
_ADVICE = (
    "ctk has loosened what it can. Move what conda-forge lacks to the file's pip section, or set "
    "another `python` in ctk.toml."
)
_MISSING = re.compile(r"No candidates were found for ([\w.-]*\w)")
_IN_CONFLICT = re.compile(r"^[├└]─ ([\w.-]+)", re.MULTILINE)


def fitted(
    requirements: Requirements, pythons: Sequence[str], solve: Callable[[list[str]], object]
) -> tuple[str | None, list[str]]:
    """Return the conda specs, loosened until they can be solved with one of these Pythons.

    With them comes the spec of Python, if that had to be loosened too.
    """
    if not requirements.loose_conda:
        return None, requirements.conda
    python = f"python {'|'.join(f'{version}.*' for version in pythons)}".strip()
    asked = [*([python] if pythons else []), *requirements.conda]
    current = {text: specs.parse(text, "the conda packages") for text in asked}
    loose = set(requirements.loose_conda)
    may_change = [text for text, spec in current.items() if loose & {text, spec.name}]
    may_go = {*requirements.spare_conda, *_ONLY_FOR_NEW_TORCH} - set(_FRAMEWORKS)
    while True:  # each round loosens a spec, and each spec has only a few steps
        try:
            solve([spec.text for spec in current.values()])
            break
        except NoSolution as error:
            if not _give_way(current, may_change, may_go, error.cause):
                raise NoSolution(error.cause, _ADVICE) from None
    _report(asked, current)
    solved = current.pop(python).text if pythons else python
    return solved if solved != python else None, [spec.text for spec in current.values()]


def _give_way(current: dict[str, Spec], may_change: list[str], may_go: set[str], why: str) -> bool:
    """Loosen the specs that the solver blames by one step. Say whether any could be."""
    missing = _MISSING.findall(why)
    names = missing or _IN_CONFLICT.findall(why)
    blamed = [text for text in may_change if text in current and current[text].name in names]
    steps = {text: step for text in blamed if (step := _looser(current[text]))}
    if not steps:
        gone = [text for text in blamed if current[text].name in may_go]
        for text in gone[-1:]:
            del current[text]
        return bool(gone)
    # The smallest steps come first, so a build string goes before any version does.
    cheapest = min(cost for cost, _ in steps.values())
    for text, (cost, spec) in steps.items():
        if cost == cheapest:
            current[text] = spec
    return True


def _looser(spec: Spec) -> tuple[int, Spec] | None:
    """Return the next looser spec, with a number for how much it gives up."""
    if spec.build not in ("", forge.GPU_BUILD):
        return 0, specs.of(spec.name, spec.version)
    exact = re.fullmatch(r"(?:==)?(\d+)(?:\.(\d+))?([^,|]*?)(\.\*)?", spec.version)
    if not exact:
        return None  # a range is its author's own choice
    major, minor, rest, star = exact.groups()
    if minor and (rest or not star):
        cost, version = 1, f"{major}.{minor}.*"
    elif spec.name not in _FRAMEWORKS:
        cost, version = (2, f"{major}.*") if minor else (3, "")
    elif minor and spec.name != "python":
        cost, version = 4, f">={major}.{minor},<{major}.{int(minor) + 2}"
    else:
        return None
    return cost, specs.of(spec.name, version, spec.build)


def _report(asked: Sequence[str], solved: dict[str, Spec]) -> None:
    changed = [
        f"{text} to {solved[text].version or 'any version'}"
        for text in asked
        if text in solved and solved[text].text != text
    ]
    if changed:
        messages.warn(
            f"conda-forge cannot meet some pins as written, so ctk loosened {', '.join(changed)}."
        )
    if gone := [text for text in asked if text not in solved]:
        messages.warn(
            f"conda-forge has nothing that fits {', '.join(gone)}, so the image lacks that. "
            "If your code needs it, add it under `pip`."
        )
