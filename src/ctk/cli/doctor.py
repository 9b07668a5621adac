"""`ctk doctor`, and its report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

import ctk
from ctk.cli.output import Cluster, Json, print_json
from ctk.common import messages

if TYPE_CHECKING:
    from ctk.maintenance.doctor.check import Check


def doctor(
    cluster: Cluster = None,
    gpu: Annotated[
        bool, typer.Option("--gpu", help="Also run a short job on GPUs, on two nodes if allowed.")
    ] = False,
    json: Json = False,
) -> None:
    """Check this machine and a cluster by really running things."""
    checks = ctk.doctor(cluster, gpu=gpu)
    if json:
        print_json(checks)
    else:
        print(messages.harmless("\n".join(_report(checks))))
    raise typer.Exit(0 if all(check.ok or not check.required for check in checks) else 1)


def _report(checks: Sequence[Check]) -> Iterator[str]:
    """Plain aligned lines that are never cut or wrapped, so that they can go into a ticket."""
    width = max(len(check.name) for check in checks)
    for where in dict.fromkeys(check.where for check in checks):
        yield f"ctk doctor: {where}"
        for check in (check for check in checks if check.where == where):
            label = f"  {_verdict(check):7}  {check.name:{width}}  "
            lines = check.detail.splitlines() or [""]
            lines += [f"-> {line}" for line in (check.remedy or "").splitlines()]
            yield (label + lines[0]).rstrip()
            yield from (" " * len(label) + line for line in lines[1:])
        yield ""
    problems = [check for check in checks if check.required and not check.ok]
    for title, known in (("Failed", True), ("Unknown", False)):
        if names := [check.name for check in problems if check.known == known]:
            yield f"{title}: {', '.join(dict.fromkeys(names))}."
    if not problems:
        yield "Nothing failed."


def _verdict(check: Check) -> str:
    if check.ok:
        return "ok"
    if not check.known:
        return "unknown"
    return "FAILED" if check.required else "warning"
