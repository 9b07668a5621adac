"""How a running job's time and use look on a terminal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ctk.cli.output import print_table
from ctk.common import messages, units

if TYPE_CHECKING:
    from ctk.runs.model import GpuUse, Live, NodeUse, Run

TASK_COLUMNS = ("node", "time", "left", "cpus", "memory", "gpu_busy")
_NAMES_SHOWN = 8


def fields(run: Run) -> dict[str, object]:
    """The lines for the run's summary."""
    live = run.live
    if not live:
        return {"idle GPUs": _idle_in_tasks(run)}
    whose = " in the allocation" if run.allocation else ""
    left = "" if live.seconds_left is None else f", {duration(live.seconds_left)} left{whose}"
    idle = [f"{node.name}: {text}" for node in live.nodes if (text := _idle_gpus(node))]
    return {
        "nodes": messages.first_of([node.name for node in live.nodes], _NAMES_SHOWN),
        "time": f"{duration(live.seconds_used)} used{left}",
        "runs": None if live.runs is None else _runs(live),
        "released": _release(live),
        "idle GPUs": "\n".join(idle),
    }


def print_nodes(live: Live) -> None:
    """A row for each GPU of each node, or one for a node without. Nothing before any sample."""
    if not any(node.sampled_at for node in live.nodes):
        return
    has_gpus = any(node.gpus for node in live.nodes)
    header = ["node", "cpus", "memory", *(["gpu", "busy", "gpu memory"] if has_gpus else [])]
    rows = []
    for node in live.nodes:
        own = [node.name, _cpus([node], live), _memory([node], live)]
        for gpu in node.gpus:
            rows.append([*own, str(gpu.index), _busy([gpu]), _gpu_memory(gpu)])
            own = [node.name, " ", " "]
        if not node.gpus:
            rows.append(own + [None] * (len(header) - len(own)))
    print()
    print_table(header, rows)
    for node in live.nodes:
        if node.sampled_at and node.cpus is None:
            age = duration(int((live.seen_at - node.sampled_at).total_seconds()))
            print(messages.harmless(f"{node.name} has sent no figures for {age}."))


def task_cells(live: Live | None) -> list[str | None]:
    """One task's TASK_COLUMNS. With several nodes, the figures are averages."""
    if not live:
        return [None] * len(TASK_COLUMNS)
    return [
        messages.first_of([node.name for node in live.nodes], 2),
        duration(live.seconds_used),
        None if live.seconds_left is None else duration(live.seconds_left),
        _cpus(live.nodes, live),
        _memory(live.nodes, live),
        _busy([gpu for node in live.nodes for gpu in node.gpus]),
    ]


def _runs(live: Live) -> str:
    return ", ".join(f"{run} ({state})" for run, state in (live.runs or {}).items()) or "none"


def _release(live: Live) -> str | None:
    if not live.released_at:
        return None
    seconds = max(0, int((live.released_at - live.seen_at).total_seconds()))
    return f"in {duration(seconds)}, if it stays idle"


def _idle_gpus(node: NodeUse) -> str | None:
    idle = {str(gpu.index): gpu.idle_seconds for gpu in node.gpus if gpu.idle_seconds}
    if not idle:
        return None
    which = f"GPU {', '.join(idle)} has" if len(idle) == 1 else f"GPUs {', '.join(idle)} have"
    return f"{which} had no work for {duration(min(idle.values()))}"


def _idle_in_tasks(run: Run) -> str | None:
    tasks = [str(t.index) for t in run.tasks if t.live and any(map(_idle_gpus, t.live.nodes))]
    noun = "task" if len(tasks) == 1 else "tasks"
    return f"in {noun} {messages.first_of(tasks, _NAMES_SHOWN)}" if tasks else None


def _cpus(nodes: Sequence[NodeUse], live: Live) -> str | None:
    used = _mean([node.cpus for node in nodes])
    asked = f" of {live.cpus_per_node}" if live.cpus_per_node else ""
    return None if used is None else f"{used:.1f}{asked}"


def _memory(nodes: Sequence[NodeUse], live: Live) -> str | None:
    return _share(_mean([node.megabytes for node in nodes]), live.megabytes_per_node)


def _gpu_memory(gpu: GpuUse) -> str:
    return _share(gpu.megabytes, gpu.total_megabytes) or "unknown"


def _busy(gpus: Sequence[GpuUse]) -> str | None:
    percent = _mean([gpu.percent for gpu in gpus])
    if percent is None:
        return "unknown" if gpus else None
    return f"{percent:.0f}%"


def _share(megabytes: float | None, total: int | None) -> str | None:
    if megabytes is None:
        return None
    return _size(megabytes) + (f" of {_size(total)}" if total else "")


def _size(megabytes: float) -> str:
    """In Slurm's binary units, so that it compares with --mem."""
    if megabytes < 1024:
        return f"{megabytes:.0f}M"
    return f"{megabytes / 1024:.1f}".removesuffix(".0") + "G"


def duration(seconds: int) -> str:
    """From an hour on, the seconds are left out."""
    return units.duration(seconds if seconds < 3600 else seconds // 60 * 60)


def _mean(figures: Sequence[float | None]) -> float | None:
    known = [figure for figure in figures if figure is not None]
    return sum(known) / len(known) if known else None
