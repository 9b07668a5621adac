"""Gives a sweep's parameters to a Hydra script, as `key=value`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from ctk.common import stored
from ctk.common.errors import UsageError
from ctk.jobs import sweeps
from ctk.jobs.hydra import grammar
from ctk.jobs.hydra.apps import App
from ctk.jobs.hydra.grammar import Override
from ctk.jobs.options import RunOptions
from ctk.jobs.sweeps import Parameters

_SLOT = re.compile(r"(?<!\$)\{([^{}]+)\}")  # `${key}` is Hydra's own interpolation
_ONLY_FOR_HYDRA = re.compile(r"[+/@]")


class Overrides(stored.Record):
    """How a command hands its arguments to Hydra."""

    start: int  # the position of the script's first argument
    keys: list[str] = []  # the sweep's keys that become overrides

    def apply(self, command: list[str], parameters: Parameters) -> list[str]:
        """Like `sweeps.apply`, which still serves the other keys."""
        others = dict(parameters)
        values = {key: others.pop(key, "") for key in self.keys}
        words = sweeps.apply(command, others)
        added = [f"{key}={grammar.as_value(value)}" for key, value in values.items() if value]
        return [*self.add(words[: len(command)], added), *words[len(command) :]]

    def add(self, command: Sequence[str], arguments: Sequence[str]) -> list[str]:
        """Add arguments. An override takes the place of an earlier one with the same key."""
        overrides = list(filter(None, map(Override.parse, arguments)))
        if len(overrides) < len(arguments):  # an option is among them, whose value may have a `=`
            return [*command, *arguments]
        words, added = list(command), []
        earlier = {
            override.key: (position, override)
            for position, word in enumerate(words)
            if position >= self.start and (override := Override.parse(word))
        }
        for new in overrides:
            position, old = earlier.get(new.key, (0, None))
            if old and "~" not in (old.prefix, new.prefix):
                words[position] = str(new._replace(prefix=new.prefix or old.prefix))
            else:
                added.append(str(new))
        # Hydra's parser refuses overrides that have an option between them.
        end = max((position + 1 for position, _ in earlier.values()), default=len(words))
        return [*words[:end], *added, *words[end:]]


def read_sweep(
    app: App | None, command: Sequence[str], options: RunOptions
) -> tuple[dict[int, Parameters], Overrides | None]:
    """Return the sweep's tasks, and for a Hydra script how it gets their parameters."""
    slots = {key for word in command for key in _SLOT.findall(word)}
    if not app:
        tasks = sweeps.tasks(options)
        _refuse_keys_for_hydra(key for key in _keys_of(tasks) if key not in slots)
        return tasks, None

    def is_override(key: str) -> bool:
        key = key.strip().removeprefix("--")
        return not (key in slots or f"--{key}" in (*app.own_options, *grammar.OPTIONS_WITH_VALUE))

    grid = {
        key: _values(key, pieces) if is_override(key) else pieces
        for key, pieces in options.sweep.items()
    }
    tasks = sweeps.tasks(options.model_copy(update={"sweep": grid}))
    keys = list(filter(is_override, _keys_of(tasks)))
    return tasks, Overrides(start=len(command) - app.argument_count, keys=keys)


def _values(key: str, pieces: list[str]) -> list[str]:
    """Read the values as Hydra would. --sweep has split them also at the comma of `[1,2]`."""
    text = ",".join(pieces)
    values = grammar.values_of(text)
    if values is None:
        raise UsageError(
            f"--sweep {key}: ctk cannot list the values of {text}.",
            f"Name them, as in --sweep {key}=a,b. Of Hydra's sweeps, range and choice work too.",
        )
    # ctk.toml and Python give whole values, in which a comma is text.
    return pieces if any("," in piece for piece in pieces) else values


def _keys_of(tasks: Mapping[int, Parameters]) -> list[str]:
    keys: Parameters = {}
    for parameters in tasks.values():
        keys |= parameters
    return list(keys)


def _refuse_keys_for_hydra(keys: Iterable[str]) -> None:
    for key in filter(_ONLY_FOR_HYDRA.search, keys):
        raise UsageError(
            f"'{key}' can name a parameter only for Hydra, and ctk sees no hydra.main here.",
            f"If the command does use Hydra, add '{key}={{{key}}}' to it. "
            "In a sweep file, the names come first.",
        )
