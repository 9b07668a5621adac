"""Turns what the doctor's job left behind into checks. What it does not show is unknown."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from datetime import timezone

from ctk.clusters.profile import LOCAL
from ctk.common import process
from ctk.maintenance.doctor import experiment, gpu_findings
from ctk.maintenance.doctor.check import Check, Checks
from ctk.maintenance.doctor.evidence import Evidence
from ctk.maintenance.doctor.stages import NOT_REACHED, by_node, nodes, unless_done

_LINES_QUOTED = 12
_STEP_REFUSED = re.compile(r"srun: (fatal:|error: Unable to create step).*")
_TELL = "Send this report to the help desk."
_DISK_REMEDY = "Set `node_scratch` in the cluster's profile to a disk of the node that has room."
_OUTPUTS_REMEDY = "Check your quota, and that compute nodes may write to ctk's folder."


def check(found: Evidence) -> Iterator[Check]:
    there = Checks(found.run.cluster)
    yield there.passed("job", _job(found))
    if found.run.cluster != LOCAL:
        yield _step(found, there)
    yield _driver(found, there)
    yield _staged_file(found, there)
    yield from gpu_findings.check(found, there)
    yield _fetched_file(found, there, "outputs", "output", _OUTPUTS_REMEDY)
    yield _fetched_file(found, there, "kept file", "kept", f"{_DISK_REMEDY} {_OUTPUTS_REMEDY}")
    yield _ending(found, there)


def _job(found: Evidence) -> str:
    run = found.run
    started = run.history[-1].started_at if run.history else None
    first = [f"Slurm job {run.job_id}"] if run.job_id else []
    first += [f"on {', '.join(found.nodes)}"] if found.nodes else []
    first += [f"at {started.astimezone(timezone.utc):%Y-%m-%d %H:%M} UTC"] if started else []
    return f"{' '.join(first)}\n{run.folder}".strip()


def _step(found: Evidence, there: Checks) -> Check:
    if not found.nodes:
        return there.unknown("srun step", NOT_REACHED)
    if refusal := _STEP_REFUSED.search(found.log):
        return there.failed("srun step", refusal[0], _TELL)
    without = [node for node in found.nodes if node not in found.nodes_with_step]
    if not without:
        return there.passed("srun step", f"ran on {', '.join(found.nodes)}")
    detail = f"no sign of one on {', '.join(without)}"
    if found.run.state == "timeout":
        return there.failed("srun step", f"{detail}, within the job's time limit", _TELL)
    return there.unknown("srun step", detail)


def _driver(found: Evidence, there: Checks) -> Check:
    from_kernel = {stage.node: stage.driver for stage in found.stages("node")}
    lines, lacking = [], []
    for node in found.nodes:
        if gpus := found.gpus.get(node):
            names = Counter(name for _, name in gpus)
            listed = ", ".join(f"{count} x {name}" for name, count in names.items())
            lines.append(f"{node}: {gpus[0][0]} with {listed}")
        elif driver := from_kernel.get(node):
            lines.append(f"{node}: {driver}, but nvidia-smi does not answer")
        else:
            lacking.append(node)
            lines.append(f"{node}: none was found")
    # A node that has no driver says so, by name.
    if any(re.search(rf"ctk: {re.escape(node)}: .*NVIDIA driver", found.log) for node in lacking):
        remedy = "A node has no working NVIDIA driver: tell the help desk."
        return there.failed("driver", "\n".join(lines), remedy)
    if lacking or not lines:
        known = [line for line in lines if line.partition(":")[0] not in lacking]
        return there.unknown("driver", "\n".join([*known, NOT_REACHED]))
    return there.passed("driver", "\n".join(lines))


def _staged_file(found: Evidence, there: Checks) -> Check:
    name, stages = "staged file", found.stages("staged file")
    if problem := unless_done(there, name, stages, found.resources.nodes, _DISK_REMEDY):
        return problem
    expected = hashlib.sha256(experiment.STAGED).hexdigest()
    if wrong := [stage for stage in stages if stage.sha256 != expected]:
        return there.failed(name, by_node(wrong, lambda _: "it is not what was uploaded"), _TELL)
    return there.passed(name, f"uploaded, staged and read back unchanged on {nodes(stages)}")


def _fetched_file(found: Evidence, there: Checks, name: str, prefix: str, remedy: str) -> Check:
    stages = found.stages(name)
    if problem := unless_done(there, name, stages, found.resources.nodes, remedy):
        return problem
    if not found.results:
        return there.failed(name, f"it could not be fetched: {found.fetch_error}", remedy)
    contents = {stage.node: found.output(f"{prefix}.{stage.node}.txt") for stage in stages}
    if wrong := [s for s in stages if contents[s.node] != f"{found.run.id} {s.node}\n"]:
        detail = by_node(
            wrong,
            lambda s: "it never arrived" if contents[s.node] is None else "it arrived changed",
        )
        return there.failed(name, detail, remedy)
    return there.passed(name, f"written on {nodes(stages)}, and fetched unchanged")


def _ending(found: Evidence, there: Checks) -> Check:
    run = found.run
    if run.state == "completed":
        return there.passed("GPU job", f"run {run.id}: completed")
    detail = f"run {run.id}: {run.reason or run.state}"
    if any(stage.state == "hung" for stage in found.stages("shutdown")):
        detail = f"run {run.id}: the ranks hung as they ended"
    quoted = process.last_lines(found.other_output, _LINES_QUOTED)
    # Advice for a training run, such as to resume it, is of no use for this job.
    has_advice = run.next_step and "ctk resume" not in run.next_step
    remedy = run.next_step if has_advice else f"`ctk logs {run.id}` shows all output. {_TELL}"
    return there.failed("GPU job", f"{detail}\n{quoted}".rstrip(), remedy or "")
