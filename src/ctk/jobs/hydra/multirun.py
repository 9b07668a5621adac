"""Points from Hydra's --multirun and its submitit launcher to the same sweep in ctk."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from ctk.common import messages, shell
from ctk.common.errors import UsageError
from ctk.jobs.hydra import grammar, submitit
from ctk.jobs.hydra.apps import App
from ctk.jobs.hydra.configs import LAUNCHER, SWEEPER, Config
from ctk.jobs.hydra.grammar import Override

_MOST_VALUES_SHOWN = 20
_ONLY_FOR_MULTIRUN = re.compile(r"hydra\.(mode|launcher\..+)")
_WITHOUT_COMMAND = (
    "For a job each, list the values with --sweep KEY=A,B, or let the tasks of an --array "
    "share one study in /shared."
)


def check(app: App, words: Sequence[str], cwd: Path, *, force: bool) -> None:
    """Refuse a launch that cannot work in a job, and say how ctk runs the same trials."""
    start = len(words) - app.argument_count
    script, arguments = words[:start], words[start:]
    config = _config_of(app, arguments, cwd)
    flags = [flag for flag in grammar.MULTIRUN if flag not in app.own_options]
    is_multirun = config.is_multirun or any(flag in arguments for flag in flags)
    overrides = config.overrides(is_multirun=is_multirun)
    arguments = [word for word in arguments if word not in flags and not Override.parse(word)]
    pointer = _pointer([*script, *arguments], overrides, config)
    swept = [override.key for override in overrides if override.is_sweep]

    if is_multirun and config.calls_slurm and not force:
        raise UsageError(
            "Hydra's submitit launcher queues jobs of its own, which it cannot do from inside "
            "a job's container.",
            f"With {LAUNCHER}=submitit_local, all trials run in one job. {pointer}",
        )
    if swept and is_multirun:
        messages.say(f"Hydra's --multirun runs all of its trials in this one job. {pointer}")
    elif swept:
        messages.warn(f"Hydra takes several values for {swept[0]} only with --multirun. {pointer}")


def _config_of(app: App, arguments: Sequence[str], cwd: Path) -> Config:
    path = _option(arguments, grammar.CONFIG_PATH) or app.config_path
    folders = [app.folder / path] if path is not None else []
    if added := _option(arguments, grammar.CONFIG_DIR):
        folders.append(cwd / added)
    name = _option(arguments, grammar.CONFIG_NAME) or app.config_name
    return Config.read(folders, name, list(filter(None, map(Override.parse, arguments))))


def _option(arguments: Sequence[str], names: Sequence[str]) -> str | None:
    found = None
    for word, following in zip(arguments, [*arguments[1:], None], strict=False):
        name, equals, value = word.partition("=")
        if name in names:
            found = value if equals else following
    return found


def _pointer(command: Sequence[str], overrides: Sequence[Override], config: Config) -> str:
    """Give the `ctk run` for the same trials, unless only Hydra can know them."""
    if config.choices.get(SWEEPER, "basic") != "basic":
        return _WITHOUT_COMMAND
    # Hydra accepts the launcher's settings in a config file only with that launcher.
    needs_launcher = any(key.startswith("hydra.launcher.") for key in config.in_files)
    sweeps, fixed = [], []
    for override in overrides:
        if override.is_sweep:
            if not (values := _sweep_values(override.value or "")):
                return _WITHOUT_COMMAND
            sweeps += ["--sweep", str(override._replace(value=values))]
        elif needs_launcher or override.key != LAUNCHER:
            fixed += [] if _ONLY_FOR_MULTIRUN.fullmatch(override.key) else [str(override)]
    if config.in_files.get("hydra.mode", "").upper() == "MULTIRUN":
        fixed.append("hydra.mode=RUN")

    settings = config.under("hydra.launcher") if config.calls_slurm else {}
    line = shell.join(["ctk", "run", *submitit.as_options(settings), *sweeps, *command, *fixed])
    text = f"For a job each, add your other options for ctk to:\n  {line}"
    if left_out := submitit.left_out(settings):
        text += f"\nThat leaves out the launcher's {', '.join(left_out)}."
    return text


def _sweep_values(text: str) -> str | None:
    values = grammar.values_of(text)
    # --sweep drops the spaces around a comma, also between quotes.
    if not values or any(re.search(r"""["'].*(\s,|,\s).*["']""", value) for value in values):
        return None
    return ",".join(values) if len(values) <= _MOST_VALUES_SHOWN else text
