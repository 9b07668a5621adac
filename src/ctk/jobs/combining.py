"""Combines the run options of flags, the environment and ctk.toml."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ctk.common import userfiles
from ctk.common.errors import UsageError
from ctk.common.project import Project
from ctk.jobs import on_login, places
from ctk.jobs.options import OPTIONS, RunOptions, Use, flag_of, taken_by

COMMAND_KEY = "command"  # in [run], beside the options


def parse_flags(flags: Mapping[str, Any], use: Use = Use.RUN) -> RunOptions:
    """Check the flags of a command, or the keywords of its function. None means not given."""
    given = {name: value for name, value in flags.items() if value is not None}
    cwd = Path.cwd().resolve()
    options = _parse_table(
        given, where="options", base=cwd, start=lambda: os.path.relpath(cwd, Project.find().root)
    )
    for name in given:
        if name not in taken_by(use):
            raise UsageError(f"this command does not take {flag_of(name)}.", "`ctk run` does.")
    return options


def from_record(flags: Mapping[str, Any]) -> RunOptions:
    """Read what `to_record` wrote."""
    return _anchor_locations(RunOptions(**flags), Path("/"))


def to_record(flags: RunOptions) -> dict[str, Any]:
    return flags.model_dump(exclude_unset=True)


def combine(flags: RunOptions, project: Project, cluster: str, use: Use = Use.RUN) -> RunOptions:
    """Put flags over the environment, over ctk.toml's table for this cluster, over its [run].

    Of ctk.toml, only those options count that the command takes.
    """

    def configured(table: Mapping[str, Any], title: str) -> RunOptions:
        taken = {
            name: value
            for name, value in table.items()
            # An unknown name is an error.
            if name != COMMAND_KEY and (name not in OPTIONS or use in OPTIONS[name].use)
        }
        return _parse_table(taken, where=f"{project.config_path} [{title}]", base=project.root)

    # Every cluster's table is checked, so that a mistake shows at once.
    per_cluster = {
        name: configured(table, f"clusters.{name}")
        for name, table in project.config.clusters.items()
    }
    environment = {
        name: value
        for name, option in OPTIONS.items()
        if option.variable and (value := os.getenv(option.variable))
    }
    options = overlay(
        configured(project.config.run, "run"),
        per_cluster.get(cluster, RunOptions()),
        RunOptions(**environment),
        flags,
    )
    return on_login.overrule(options, flags) if options.on_login else options


def configured_command(project: Project, cluster: str) -> list[str]:
    """The command that ctk.toml has for a `ctk run` that names none."""
    tables = project.config.run | project.config.clusters.get(cluster, {})
    command = tables.get(COMMAND_KEY, [])
    try:
        words = shlex.split(command) if isinstance(command, str) else command
    except ValueError as error:
        raise UsageError(f"{project.config_path}: `{COMMAND_KEY}`: {error}.") from None
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise UsageError(
            f"{project.config_path}: `{COMMAND_KEY}` has to be text, or a list of texts.",
            'Write it like this: command = ["train.py", "--epochs", "3"]',
        )
    return words


def overlay(*all_options: RunOptions) -> RunOptions:
    """Later options win. Lists and tables add to the earlier ones."""
    merged: dict[str, Any] = {}
    for options in all_options:
        for name in (*options.data, *options.stage):  # a dataset is either bound or staged
            merged.get("data", {}).pop(name, None)
            merged.get("stage", {}).pop(name, None)
        for key in options.model_fields_set:
            value = getattr(options, key)
            if isinstance(value, dict):
                value = merged.get(key, {}) | value
            elif isinstance(value, list):
                value = list(dict.fromkeys([*merged.get(key, []), *value]))
            merged[key] = value
    return RunOptions.model_construct(**merged)


def _parse_table(
    table: Mapping[str, Any], *, where: str, base: Path, start: Callable[[], str] = lambda: "."
) -> RunOptions:
    """Check a table. Its relative paths start at `base`, the folder where they were written.

    `start` gives the same folder from the project's top, for the paths of the job's workspace.
    """
    options = _anchor_locations(userfiles.validate(RunOptions, table, where=where), base)
    files: dict[str, object] = {
        key: {places.read_name(name, start): source for name, source in datasets.items()}
        for key, datasets in (("data", options.data), ("stage", options.stage))
        if datasets
    }
    if options.env_file:
        files["env_file"] = [str(userfiles.locate(path, base)) for path in options.env_file]
    if options.sweep_file:
        files["sweep_file"] = str(userfiles.locate(options.sweep_file, base))
    if options.image and os.path.isfile(base / options.image):  # noqa: PTH113  # a URI is no path
        files["image"] = str(base / options.image)
    return options.model_copy(update=files)


def _anchor_locations(options: RunOptions, base: Path) -> RunOptions:
    anchored: dict[str, object] = {
        key: {name: location and location.anchored(base) for name, location in datasets.items()}
        for key, datasets in (("data", options.data), ("stage", options.stage))
        if datasets
    }
    if options.bind:
        anchored["bind"] = [bind.anchored(base) for bind in options.bind]
    return options.model_copy(update=anchored)
