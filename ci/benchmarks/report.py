"""The table: each case's figures, their ratio, and whether it reaches its target."""

import operator
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace

from benchmarks.bench import DELAYED, PROMPT
from benchmarks.figures import Figures
from benchmarks.latency import ROUND_TRIP_MS

COMPARISONS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt, ">": operator.gt}


def seconds(value: float) -> str:
    return f"{value:.2f} s" if value < 10 else f"{value:.0f} s"


def size(value: float) -> str:
    return f"{value / 1e6:,.2f} MB" if value < 1e7 else f"{value / 1e6:,.0f} MB"


def count(value: float) -> str:
    return f"{value:g}"


@dataclass(frozen=True)
class Row:
    case: str
    title: str
    ours: str  # a figure's name, or several joined by " + " and " - "
    other_title: str = ""
    other: str = ""
    target: str = ""  # for the ratio, or for `ours` itself in a row with no other side
    speedup: bool = False  # the ratio is other / ours, not ours / other
    unit: Callable[[float], str] = seconds
    goal: float | None = None  # a further limit for the ratio, beyond the target

    def cells(self, figures: Figures) -> list[str]:
        ours = _evaluate(self.ours, figures)
        if not self.other:
            return [self.title, self.unit(ours), "", "", *self._verdict(ours, self.unit)]
        other = _evaluate(self.other, figures)
        ratio = other / ours if self.speedup else ours / other
        show = "{:.3g}× faster".format if self.speedup else _fraction
        against = f"{self.other_title}: {self.unit(other)}"
        return [self.title, self.unit(ours), against, show(ratio), *self._verdict(ratio, show)]

    def _verdict(self, value: float, show: Callable[[float], str]) -> list[str]:
        if not self.target:
            return ["", ""]
        sign, limit = self.target.split()
        met = COMPARISONS[sign](value, float(limit))
        target, verdict = f"{sign} {show(float(limit))}", "yes" if met else "**no**"
        if self.goal:
            target += f", goal {self.goal:g}×"
            if met:
                verdict += ", and the goal" if COMPARISONS[sign](value, self.goal) else ""
        return [target, verdict]


def _fraction(ratio: float) -> str:
    return f"{ratio * 100:.2g}%" if 0 < ratio < 0.05 else f"{ratio:,.2f}×"


def _evaluate(expression: str, figures: Figures) -> float:
    words = ["+", *expression.split()]
    terms = zip(words[::2], words[1::2], strict=True)
    return sum(
        -_value(name, figures) if sign == "-" else _value(name, figures) for sign, name in terms
    )


def _value(name: str, figures: Figures) -> float:
    is_maximum = name.endswith(("peak_bytes", "most_copies"))
    return max(figures.samples[name]) if is_maximum else figures[name]


def faster(case: str, title: str, ours: str, other_title: str, other: str, target: str = "") -> Row:
    return Row(case, title, ours, other_title, other, target, speedup=True)


def growth(title: str, figure: str, tenth: str) -> list[Row]:
    """The rows for one command's time at both sizes, and for its memory at the larger."""
    return [
        Row("growth", title, f"whole.{figure}", tenth, f"tenth.{figure}", "≤ 12"),
        Row("growth", "its peak memory", f"whole.{figure}_peak_bytes", target="< 200e6", unit=size),
    ]


def at_both_latencies(row: Row) -> list[Row]:
    """The row twice. In its figures' names, `{}` marks those that are timed again with latency."""
    return [
        replace(row, title=title, ours=row.ours.format(link), other=row.other.format(link))
        for link, title in ((PROMPT, row.title), (DELAYED, f"the same with {ROUND_TRIP_MS} ms"))
    ]


TASKS, BAR = "a tenth of the tasks", "a tenth of the bar"
ADDING = "rebuild after adding a package"
SHIPPING = "shipping that rebuild"
WIRE = "its bytes on the wire"
TRUE = ("`apptainer exec IMAGE true`", "apptainer.true", "≤ 4")
BY_HAND_LOOP = "hand.build + hand.ship + hand.start{}"
BARE = "`ssh srun --overlap apptainer exec`"
# fmt: off
ROWS = [
    faster("build", "first build", "ctk.build", "by hand", "hand.build", "≥ 5"),
    faster("build", "first build", "ctk.build", "tuned", "tuned.build", "≥ 1"),
    Row("build", "image size", "ctk.image_bytes", "by hand", "hand.image_bytes", unit=size),
    faster("rebuild", ADDING, "ctk.rebuild", "by hand", "hand.build", "≥ 20"),
    faster("rebuild", ADDING, "ctk.rebuild", "tuned", "tuned.rebuild", "≥ 3"),
    faster("rebuild", ADDING, "ctk.rebuild", "Docker route", "docker.rebuild", "≥ 10"),
    faster("ship", SHIPPING, "ctk.ship", "by hand", "hand.ship"),
    faster("ship", SHIPPING, "ctk.ship", "tuned", "tuned.ship", "> 1"),
    Row("ship", WIRE, "ctk.ship_bytes", "the image", "ctk.image_bytes", "≤ 0.002", unit=size),
    Row("ship", WIRE, "ctk.ship_bytes", "tuned", "tuned.ship_bytes", unit=size),
    Row("ship", WIRE, "ctk.ship_bytes", "the floor", "floor.ship_bytes", unit=size),
    Row("ship", "rebuild and shipping", "ctk.rebuild + ctk.ship", "the floor", "floor.ship"),
    *at_both_latencies(Row("loop", "add a package → job's first line", "ctk.loop{}",
        "by hand", BY_HAND_LOOP, "≥ 75", speedup=True, goal=100)),
    Row("disk", "disk on the cluster after ten dependency changes", "ctk.disk_bytes",
        "one image", "ctk.last_image_bytes", "≤ 3", unit=size, goal=1.2),
    *at_both_latencies(Row("alloc", "edit → first line, in a held allocation", "ctk.inside{}",
        BARE, "bare.inside{}", "≤ 3", goal=1.5)),
    *at_both_latencies(Row("alloc", "edit → exit, in a held allocation", "ctk.inside{}_exit",
        BARE, "bare.inside{}_exit", "≤ 3", goal=1.5)),
    *at_both_latencies(Row("sweep", "job start → first line, in a 16-task sweep", "ctk.sweep{}",
        "a hand-written array", "array.sweep{}", "≤ 1.5", goal=1.1)),
    Row("sweep", "its copies of the image on one node", "ctk.most_copies",
        target="≤ 1", unit=count),
    faster("pack", "short trials with `--pack 8`", "packed.trials",
        "unpacked", "unpacked.trials", "≥ 3"),
    Row("pack", "their allocations", "packed.allocations", target="≤ 8", unit=count),
    Row("pack", "the same unpacked", "unpacked.allocations", unit=count),
    Row("noop", "build with nothing changed", "ctk.noop", *TRUE),
    Row("noop", "`ctk --help`", "ctk.help", *TRUE),
    Row("edit", "edit code → job queued", "ctk.edit", "by hand", "hand.edit", "≤ 1.5"),
    Row("edit", "its SSH round trips", "ctk.edit_sessions", target="≤ 3", unit=count),
    Row("edit", "its login shells", "ctk.edit_login_shells", target="≤ 1", unit=count),
    Row("import", "importing the framework", "ctk.import", "by hand", "hand.import", "≤ 0.7"),
    Row("memory", "ctk's peak memory", "ctk.peak_bytes", target="< 200e6", unit=size),
    Row("memory", "ctk's peak memory", "ctk.peak_bytes",
        "with the small image", "tenth.peak_bytes", "≤ 1.2", unit=size),
    Row("memory", "image size", "ctk.image_bytes",
        "the small image", "tenth.image_bytes", unit=size),
    Row("scale", "large project, first submission", "whole.first_submit",
        "a tenth of the files", "tenth.first_submit", "≤ 10"),
    Row("scale", "large project, after an edit", "whole.next_submit",
        "a tenth of the files", "tenth.next_submit", "≤ 10"),
    Row("scale", "`ctk status` with many runs", "whole.status",
        "a tenth of the runs", "tenth.status", "≤ 10"),
    *growth("submitting a large sweep", "submit_sweep", TASKS),
    *growth("`ctk status` of that sweep", "sweep_status", TASKS),
    Row("growth", "the sweep's folder, while it waits", "whole.held_sweep_bytes",
        TASKS, "tenth.held_sweep_bytes", "≤ 12", unit=size),
    Row("growth", "the sweep's folder, once all tasks have run", "whole.ended_sweep_bytes",
        TASKS, "tenth.ended_sweep_bytes", "≤ 12", unit=size),
    *growth("`ctk logs --attempt 1` of a progress bar", "attempt_log", BAR),
    *growth("`ctk logs` of an array with that bar", "array_log", BAR),
    *growth("an env value with many spaces", "env_value", "a tenth of the spaces"),
    *growth("a sweep file with many columns", "wide_csv", "a tenth of the columns"),
    Row("stage", "staging a tar of small files", "ctk.stage_tar - ctk.unstaged",
        "`tar -x`", "hand.stage_tar", "≤ 1.1"),
    Row("stage", "staging a folder of small files", "ctk.stage_folder - ctk.unstaged",
        "`cp -r`", "hand.stage_folder", "≤ 1.1"),
    faster("remote", "on the cluster, after adding a package", "remote.rebuild",
        "its first build", "remote.build", "≥ 5"),
    Row("remote", "the login node's CPU time in that first build", "remote.login_cpu",
        target="< 600"),
    Row("remote", "installing Apptainer and the builder there, once", "remote.tools"),
]
# fmt: on


def render(figures: Figures, cases: Collection[str]) -> str:
    """A Markdown table. A row is left out if one of its sides was not measured."""
    lines = [["case", "ctk", "against", "ratio", "target", "met"], ["---"] * 6]
    for row in ROWS:
        if row.case in cases:
            with suppress(KeyError):
                lines.append(row.cells(figures))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
