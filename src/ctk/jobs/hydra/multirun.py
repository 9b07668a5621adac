"""Points from Hydra's --multirun and its submitit launcher to the same sweep in ctk."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ctk.common import messages, shell
from ctk.common.errors import UsageError
from ctk.jobs import combining
from ctk.jobs.hydra import grammar, submitit
from ctk.jobs.hydra.apps import App
from ctk.jobs.hydra.configs import LAUNCHER, SWEEPER, Config
from ctk.jobs.hydra.grammar import Override
from ctk.jobs.options import RunOptions, flag_of

_MOST_VALUES_SHOWN = 20
_ALTERNATIVE = (
    "For a job each, list the values with --sweep KEY=A,B, or let the tasks of an --array "
    "share one study in /shared."
)
_WITHOUT_SLURM = f"With {LAUNCHER}=submitit_local, the trials run in this one job. {_ALTERNATIVE}"


def check(
    app: App,
    words: Sequence[str],
    flags: RunOptions,
    cwd: Path,
    *,
    force: bool,
    other_flags: Sequence[str] = (),
) -> None:
    """Refuse a launch that cannot work in a job, and say how ctk would do one that can.

    `other_flags` were typed too, but are no `RunOptions`.
    """
    launch = _Launch.read(app, words, flags, cwd)
    command, unknown = launch.in_ctk(other_flags), submitit.left_out(launch.slurm_settings)
    but = f", except for the launcher's {', '.join(unknown)}," if unknown else ""
    if launch.is_multirun and launch.calls_slurm:
        if not force:
            raise UsageError(
                "Hydra's submitit launcher queues jobs of its own, which it cannot do from inside "
                "a job's container.",
                f"ctk queues the same{but} with:\n  {command}" if command else _WITHOUT_SLURM,
            )
    elif launch.swept and launch.is_multirun:
        pointer = f"To give each a job of its own:\n  {command}" if command else _ALTERNATIVE
        messages.say(f"Hydra's --multirun runs all of its trials in this one job. {pointer}")
    elif launch.swept and command:
        messages.warn(
            f"Hydra takes several values for {next(iter(launch.swept))} only with --multirun. "
            f"To give each a job of its own:\n  {command}"
        )
    elif launch.calls_slurm and command and launch.has_unmet_requests:
        messages.say(
            "Without --multirun, Hydra ignores its submitit launcher and what that asks of Slurm. "
            f"ctk asks for the same{but} with:\n  {command}"
        )


@dataclass(frozen=True)
class _Launch:
    script: Sequence[str]  # the command up to its arguments
    arguments: Sequence[str]
    flags: RunOptions
    config: Config

    @classmethod
    def read(cls, app: App, words: Sequence[str], flags: RunOptions, cwd: Path) -> _Launch:
        start = len(words) - app.argument_count
        arguments = words[start:]
        path = _option(arguments, grammar.CONFIG_PATH) or app.config_path
        folders = [app.folder / path] if path is not None else []
        if added := _option(arguments, grammar.CONFIG_DIR):
            folders.append(cwd / added)
        name = _option(arguments, grammar.CONFIG_NAME) or app.config_name
        config = Config.read(folders, name, list(filter(None, map(Override.parse, arguments))))
        if "-m" in app.own_options and "-m" in arguments:  # the script's own parser takes it
            return cls(words, [], flags, config)
        return cls(words[:start], arguments, flags, config)

    @property
    def is_multirun(self) -> bool:
        return self._has_multirun_mode or any(word in grammar.MULTIRUN for word in self.arguments)

    @property
    def calls_slurm(self) -> bool:
        if target := self.config.settings.get("hydra.launcher._target_"):
            return target.endswith("submitit_launcher.SlurmLauncher")
        return f"{LAUNCHER}/submitit_slurm" in self.config.files

    @property
    def slurm_settings(self) -> dict[str, str]:
        return self.config.under("hydra.launcher") if self.calls_slurm else {}

    @property
    def has_unmet_requests(self) -> bool:
        """Whether the user seems to count on the launcher, and has not told ctk the same."""
        is_named = any(word.startswith(f"{LAUNCHER}=") for word in self.arguments)
        requests = submitit.as_options(self.slurm_settings)
        is_told = self.flags.model_fields_set & {"sweep", "sweep_file", *requests}
        return not is_told and (is_named or bool(requests))

    @property
    def swept(self) -> dict[str, str]:
        """The keys that have several values, or may have, each with the text of those."""
        return {
            each.prefix + each.key: each.value
            for each in self._overrides()
            if each.value and grammar.values_of(each.value) != [each.value.strip()]
        }

    def in_ctk(self, other_flags: Sequence[str]) -> str | None:
        """The command for the same trials, unless only Hydra can know them."""
        sweep = {key: _sweep_text(text) for key, text in self.swept.items()}
        is_grid = self.config.choices.get(SWEEPER, "basic") == "basic"
        if not is_grid or None in sweep.values() or (sweep and self.flags.array):
            return None
        flags = combining.to_record(self.flags) | submitit.as_options(self.slurm_settings)
        flags["sbatch"] = list(dict.fromkeys([*self.flags.sbatch, *flags.get("sbatch", [])]))
        flags["sweep"] = {key: ",".join(values) for key, values in self.flags.sweep.items()} | sweep
        if not flags["sweep"] and not self.flags.sweep_file:
            flags.pop("max_parallel", None)
        options = [*other_flags, *_as_words(flags)]
        return shell.join(["ctk", "run", *options, *self.script, *self._other_arguments()])

    @property
    def _has_multirun_mode(self) -> bool:
        return self.config.settings.get("hydra.mode", "").upper() == "MULTIRUN"

    def _overrides(self) -> list[Override]:
        """Those of the config's sweeper, unless the command has the key too, and the command's."""
        typed = list(filter(None, map(Override.parse, self.arguments)))
        parameters = self.config.under("hydra.sweeper.params") if self.is_multirun else {}
        configured = (Override.parse(f"{key}={value}") for key, value in parameters.items())
        keys = {each.key for each in typed}
        return [*(each for each in configured if each and each.key not in keys), *typed]

    def _other_arguments(self) -> list[str]:
        """The script's arguments for one trial."""
        needless = re.compile(r"hydra\.(mode|launcher\.[\w.]+)")
        # Settings in the config files are valid only with the launcher that they are meant for.
        keeps_launcher = any(
            not any(
                word.lstrip("+").startswith(f"hydra.launcher.{key}=") for word in self.arguments
            )
            for key in self.config.under("hydra.launcher")
        )
        overrides = [
            str(each)
            for each in self._overrides()
            if each.prefix + each.key not in self.swept and not needless.fullmatch(each.key)
            if each.key != LAUNCHER or keeps_launcher
        ]
        if self._has_multirun_mode:
            overrides.append("hydra.mode=RUN")
        options = (word for word in self.arguments if word not in grammar.MULTIRUN)
        return [*(word for word in options if not Override.parse(word)), *overrides]


def _option(arguments: Sequence[str], names: Sequence[str]) -> str | None:
    found = None
    for word, following in zip(arguments, [*arguments[1:], None], strict=False):
        name, equals, value = word.partition("=")
        if name in names:
            found = value if equals else following
    return found


def _sweep_text(text: str) -> str | None:
    values = grammar.values_of(text)
    # --sweep drops the spaces around a comma, also between quotes.
    if not values or any(re.search(r"""["'].*(\s,|,\s).*["']""", value) for value in values):
        return None
    return ",".join(values) if len(values) <= _MOST_VALUES_SHOWN else text


def _as_words(flags: Mapping[str, object]) -> Iterator[str]:
    for name, value in flags.items():
        if isinstance(value, dict):
            value = [
                f"{key}={item}" if item or name == "env" else key for key, item in value.items()
            ]
        for item in value if isinstance(value, list) else [value]:
            if item is True:
                yield flag_of(name)
            elif str(item).startswith("-"):
                yield f"{flag_of(name)}={item}"
            elif item is not None and item is not False:
                yield from (flag_of(name), str(item))
