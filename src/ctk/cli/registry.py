"""Commands that move images to and from a registry."""

from __future__ import annotations

from typing import Annotated

import typer

import ctk
from ctk.cli.output import Json, print_result

_Uri = Annotated[str, typer.Argument(metavar="URI", help="oras://HOST/NAME:TAG")]


def push(
    image: Annotated[str, typer.Argument(help="A stored image, or any source to build first.")],
    uri: _Uri,
    compression: Annotated[
        str, typer.Option(metavar="gzip|zstd|lz4", help="Every Apptainer reads gzip.")
    ] = "gzip",
    json: Json = False,
) -> None:
    """Publish an image, and print its address pinned by digest."""
    pushed = ctk.push(image, uri, compression=compression)
    print_result(pushed, pushed.uri, as_json=json)


def pull(uri: _Uri, json: Json = False) -> None:
    """Fetch an image into the store, and print its path."""
    pulled = ctk.pull(uri)
    print_result(pulled, pulled.path, as_json=json)
