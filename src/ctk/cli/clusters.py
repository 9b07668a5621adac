"""Commands about clusters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import ctk
from ctk.cli.help import GroupedOptions
from ctk.cli.output import Cluster, Json, print_fields, print_json, print_result, print_table
from ctk.common import messages

if TYPE_CHECKING:
    from ctk.clusters.manage import ClusterSummary

cluster = typer.Typer(help="Add, list and log in to clusters.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(metavar="NAME", help="Your name for the cluster.")]


@cluster.command(cls=GroupedOptions)
def add(
    name: Name,
    host: Annotated[
        str | None, typer.Option(metavar="[USER@]HOST", help="Login node, or an SSH alias.")
    ] = None,
    site: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="A built-in site, or a site file.")
    ] = None,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Your user name there.")] = None,
    ssh_config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Instead of ~/.ssh/config.")
    ] = None,
    root: Annotated[
        str | None, typer.Option(metavar="DIR", help="ctk's folder there. Default: on scratch.")
    ] = None,
    setup: Annotated[
        str | None, typer.Option(metavar="CMD", help="Run this before Slurm and Apptainer.")
    ] = None,
    account: Annotated[str | None, typer.Option(metavar="NAME", help="Slurm account.")] = None,
    here: Annotated[bool, typer.Option("--here", help="This machine is its login node.")] = False,
    default: Annotated[bool, typer.Option("--default", help="Use it when none is named.")] = False,
    json: Json = False,
) -> None:
    """Save a cluster's profile, or change one."""
    added = ctk.add_cluster(
        name,
        host=host,
        site=site,
        user=user,
        ssh_config=ssh_config,
        root=root,
        setup=setup,
        account=account,
        here=here,
        default=default,
    )
    if json:
        print_json(added)
        return
    lists = {"partitions": ", ".join(added.partitions), "gpu_types": ", ".join(added.gpu_types)}
    print_fields(dict(added) | lists | {"default": "yes" if added.default else None})


@cluster.command("list", cls=GroupedOptions)
def list_clusters(
    free: Annotated[bool, typer.Option("--free", help="Ask each which GPUs are free.")] = False,
    json: Json = False,
) -> None:
    """List the saved clusters."""
    found = ctk.list_clusters(free=free)
    if json:
        print_json(found)
        return
    if free:
        header = ("name", "gpu", "free", "total", "on one node", "free in each partition")
        print_table(header, [row for summary in found for row in _free_rows(summary)])
        return
    rows = [(c.name, c.host, c.site, ",".join(c.gpu_types), "yes" * c.default) for c in found]
    print_table(("name", "host", "site", "gpus", "default"), rows)


def _free_rows(summary: ClusterSummary) -> Iterator[Sequence[object]]:
    if not summary.free_gpus:
        yield summary.name, "unknown" if summary.free_gpus is None else "none", *[None] * 4
    for gpus in summary.free_gpus or []:
        partitions = ", ".join(f"{name} {count}" for name, count in gpus.partitions.items())
        yield summary.name, gpus.type, gpus.free, gpus.total, gpus.most_on_one_node, partitions


@cluster.command(cls=GroupedOptions)
def remove(name: Name) -> None:
    """Forget a cluster. Nothing on it is removed."""
    ctk.remove_cluster(name)
    messages.say(f"Removed the profile of {name}.")


@cluster.command(cls=GroupedOptions)
def login(name: Name) -> None:
    """Log in once, second factor and all. Later commands share the connection."""
    ctk.login(name)
    messages.say(f"Connected to {name}.")


def ship(
    image: Annotated[
        str | None, typer.Argument(help="Anything that `ctk build` takes. Default: the project's.")
    ] = None,
    cluster: Cluster = None,
    force: Annotated[bool, typer.Option("--force", help="Even if it cannot run there.")] = False,
    json: Json = False,
) -> None:
    """Put an image on a cluster, and print its path there."""
    shipment = ctk.ship(image, cluster=cluster, force=force)
    sent = shipment.bytes_sent
    messages.say(f"Sent {messages.size(sent)}." if sent else "Nothing had to be sent.")
    print_result(shipment, shipment.remote_path, as_json=json)
