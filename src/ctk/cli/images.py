"""Commands that make and describe images."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import ctk
from ctk.cli.output import Cluster, Json, print_fields, print_json, print_result, print_table
from ctk.common import messages, shell


def init(
    recipe: Annotated[
        str | None, typer.Option(metavar="NAME", help="Start from this built-in recipe.")
    ] = None,
    github: Annotated[
        bool, typer.Option("--github", help="Also write a workflow that builds the image.")
    ] = False,
    from_sbatch: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Take resources, variables and command from this script."
        ),
    ] = None,
) -> None:
    """Write a ctk.toml for this project."""
    for path in ctk.init(recipe=recipe, github=github, from_sbatch=from_sbatch):
        print(path)


def recipes(
    name: Annotated[str | None, typer.Argument(help="The recipe to show.")] = None,
    json: Json = False,
) -> None:
    """List the built-in recipes, or show one."""
    from ctk.images import built_ins, catalog

    if json:
        print_json(catalog.describe_recipe(name) if name else ctk.list_recipes())
    elif name:
        print(built_ins.path(name).read_text(encoding="utf-8"), end="")
    else:
        rows = [(recipe["name"], recipe["description"]) for recipe in ctk.list_recipes()]
        print_table(("name", "holds"), rows)


def build(
    source: Annotated[
        str | None,
        typer.Argument(
            help="A built-in name, recipe, Dockerfile, .def, .sif, URI or cluster:PATH."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Also copy the image to this file."),
    ] = None,
    name: Annotated[str | None, typer.Option(help="Store the image under this name.")] = None,
    cluster: Cluster = None,
    compression: Annotated[
        str,
        typer.Option(
            metavar="auto|zstd|lz4|gzip", help="auto is the best that the cluster can read."
        ),
    ] = "auto",
    locked: Annotated[
        bool, typer.Option("--locked", help="Fail if ctk.lock is missing or out of date.")
    ] = False,
    update: Annotated[
        bool, typer.Option("--update", help="Choose the versions in ctk.lock again.")
    ] = False,
    remote: Annotated[bool, typer.Option("--remote", help="Build on the cluster.")] = False,
    build_arg: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="For a Dockerfile or a definition file."),
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="STAGE", help="The Dockerfile stage to build.")
    ] = None,
    context: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The Dockerfile's build context.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only print the equivalent definition file.")
    ] = False,
    json: Json = False,
) -> None:
    """Build an image, and print its path."""
    shared: dict[str, Any] = {
        "cluster": cluster,
        "locked": locked,
        "update": update,
        "build_args": build_arg or [],
        "stage": target,
        "context": context,
    }
    if dry_run:
        print(ctk.definition(source, **shared), end="")
        return
    image = ctk.build(
        source, output=output, remote=remote, name=name, compression=compression, **shared
    )
    print_result(image, image.path, as_json=json)


def images(json: Json = False) -> None:
    """List the stored images."""
    stored = ctk.list_images()
    if json:
        print_json(stored)
    else:
        header = ("name", "digest", "size", "compression", "python", "cuda")
        rows = [[words[key] for key in header] for words in map(_in_words, stored)]
        print_table(header, [(name, digest[:19], *rest) for name, digest, *rest in rows])


def inspect(
    image: Annotated[
        str, typer.Argument(help="A stored image's name or digest, a .sif, or cluster:PATH.")
    ],
    json: Json = False,
) -> None:
    """Show what an image holds."""
    found = ctk.inspect(image)
    if json:
        print_json(found)
    else:
        labels = "\n".join(f"{name}={value}" for name, value in (found.labels or {}).items())
        print_fields({**_in_words(found), "labels": labels})


def _in_words(image: ctk.Image) -> dict[str, str]:
    import tomlkit

    lists = image.model_dump(include={"entrypoint", "cmd", "wrapper", "driver_shadows"})
    return {
        **{key: str(value or "") for key, value in image.model_dump().items()},
        **{key: shell.join(words) for key, words in lists.items()},
        "size": messages.size(image.size),
        "gpu_architectures": " ".join(image.gpu_architectures),
        "packages": "\n".join(f"{name} {version}" for name, version in image.packages.items()),
        "has_verbs": "yes" if image.has_verbs else "no",
        "in_place": "yes" if image.in_place else "",
        "recipe": tomlkit.dumps(image.recipe or {}).strip(),
    }
