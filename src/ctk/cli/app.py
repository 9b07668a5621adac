"""The list of commands, and the options that come before any of them."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib import import_module
from itertools import takewhile
from typing import Annotated

import typer

from ctk.cli.help import GroupedCommands, GroupedOptions, examples
from ctk.cli.output import reject_lookalike_dash

# The commands under the headings of `ctk --help`. Each is a function in a module of this package.
COMMANDS = {
    "Start a run": "launch.run launch.rerun launch.resume launch.alloc launch.shell "
    "launch.notebook",
    "Follow a run": "runs.status runs.logs runs.wait runs.cancel runs.show runs.fetch",
    "Compare and share runs": "comparing.runs sharing.export",
    "Reach into a run": "visits.exec editors.ssh_config editors.code editors.forward "
    "tensorboard.tensorboard",
    "Images": "images.build clusters.ship images.images images.inspect images.recipes "
    "registry.push registry.pull",
    "Set up and clean up": "images.init clusters.cluster doctor.doctor cleaning.gc cleaning.forget",
}
_EXAMPLES = {
    "ctk": examples(
        "ctk cluster add narval --site narval --user me --account def-mylab --default",
        "ctk run --gpus 4 --time 3h train.py --lr 3e-4",
        "ctk logs -f",
        "ctk fetch",
    ),
    "run": examples(
        "ctk run --gpus 4 --time 3h train.py --lr 3e-4",
        "ctk run --gpus 8 --stage imagenet='$SCRATCH/imagenet.tar' train.py",
        "ctk run --gpus 1 --sweep lr=1e-4,3e-4 --sweep seed=1,2,3 train.py",
        "ctk run --gpus 4 --time 3h --requeue 10 train.py",
        "ctk run --gpus 4 --from baseline train.py --lr 1e-4",
        "ctk run --data model=run:baseline evaluate.py",
        "ctk run --cluster local -- python -m mylab.train",
    ),
    "fetch": examples(
        "ctk fetch baseline --list",
        "ctk fetch search --task 3 --exclude checkpoints",
    ),
    "runs": examples(
        "ctk runs --where state=completed --sort val.loss --limit 5",
        "ctk runs --where 'lr<1e-3' --sort -accuracy",
        "ctk runs baseline search --csv > runs.csv",
    ),
    "alloc": examples(
        "ctk alloc --gpus 2 --time 4h --stage imagenet='$SCRATCH/imagenet.tar'",
        "ctk run --in RUN --follow train.py",
        "ctk run --in RUN --gpus 1 -i train.py",
    ),
}


def run_command_line(words: list[str]) -> None:
    # The later words of `ctk run` belong to the user's script, so it checks only its first itself.
    if words[:1] != ["run"]:
        for word in takewhile(lambda word: word != "--", words):
            reject_lookalike_dash(word)
    make_app(first_word=words[0] if words else "")(words, prog_name="ctk")


def make_app(first_word: str = "") -> typer.Typer:
    """Make the application. To start quickly, it loads only what its first word needs."""
    app = typer.Typer(
        cls=GroupedCommands,
        epilog=_EXAMPLES["ctk"],
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_options)
    commands = [
        (heading, *path.split(".")) for heading, paths in COMMANDS.items() for path in paths.split()
    ]
    named = [command for command in commands if command[-1].replace("_", "-") == first_word]
    for heading, module, function in named or commands:
        command = getattr(import_module(f"ctk.cli.{module}"), function)
        name = function.replace("_", "-")
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=heading)
        elif first_word in ("--help", "-h"):
            app.command(name, help=command.__doc__, rich_help_panel=heading)(lambda: None)
        else:
            _add(app, heading, name, command, starts_runs=module == "launch")
    return app


def _add(
    app: typer.Typer, heading: str, name: str, command: Callable[..., None], *, starts_runs: bool
) -> None:
    if starts_runs:
        from ctk.cli.run_options import with_flags

        command = with_flags(command)
    app.command(
        name,
        cls=GroupedOptions,
        epilog=_EXAMPLES.get(name),
        rich_help_panel=heading,
        # Everything after `ctk run`'s script belongs to the script.
        context_settings={"allow_interspersed_args": name != "run"},
    )(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"ctk {version('apptainer-ctk')}")
        raise typer.Exit


def _options(
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show each program that ctk starts.")
    ] = False,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Build an Apptainer image, ship it to a Slurm cluster, and run your training script in it."""
    if verbose:
        os.environ["CTK_VERBOSE"] = "1"
