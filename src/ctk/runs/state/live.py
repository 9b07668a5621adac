"""What a job is doing now: its time, and what each of its nodes uses."""

from __future__ import annotations

from datetime import datetime, timezone
from pathlib import PurePosixPath

from ctk.clusters.slurm import State
from ctk.runs.model import ACTIVE_STATES, GpuUse, Live, NodeUse, Progress, Run
from ctk.runs.records import RunRecord
from ctk.runs.state.evidence import Evidence, TaskFiles, moment
from ctk.runs.state.samples import GpuSample, Sample, whole_number

# A sample comes every ten seconds. The rest allows for a slow filesystem, and for a node's clock.
_SECONDS_UNTIL_STALE = 60
_SECONDS_UNTIL_IDLE = 60


def update(record: RunRecord, evidence: Evidence) -> None:
    """Describe the parts that are running, once the same evidence has decided their states."""
    run = record.run
    for part in (run, *run.tasks):
        part.live = None
    running = [part for _, part in run.parts if _has_open_attempt(part)]
    job = record.job_if_known() if running else None
    for part in running:
        report = evidence.report_on(part, notes={})
        part.live = Live(
            seen_at=_time(evidence),
            seconds_used=0,
            ends_at=moment(report.end) if report else None,
            cpus_per_node=job.resources.share.cpus_per_node if job else None,
            megabytes_per_node=job.resources.share.megabytes_per_node if job else None,
            runs=_runs_inside(run, evidence) if record.is_allocation else None,
        )
    renew(run, evidence)


def renew(run: Run, evidence: Evidence) -> None:
    """Take what the job's files say now, and keep what Slurm last said."""
    for index, part in run.parts:
        if not (live := part.live):
            continue
        files, attempt = evidence.of_task(index), part.history[-1]
        live.seen_at = now = _time(evidence)
        live.seconds_used = _seconds_between(attempt.started_at or now, now)
        live.seconds_left = _seconds_between(now, live.ends_at) if live.ends_at else None
        live.released_at = _release(files, attempt.number, live.ends_at)
        samples = files.samples(attempt.number)
        live.nodes = [_node(name, samples.get(name, []), evidence.now) for name in attempt.nodes]


def _has_open_attempt(part: Progress) -> bool:
    """Slurm calls a job running from a little before its attempt until a little after."""
    if part.state != "running" or not part.history:
        return False
    attempt = part.history[-1]
    return bool(attempt.started_at) and not attempt.ended_at and attempt.job_id == part.job_id


def _runs_inside(allocation: Run, evidence: Evidence) -> dict[str, State]:
    """The queue lists them under the allocation's job. A sweep runs if any of its tasks does."""
    runs: dict[str, State] = {}
    for report in evidence.queue:
        is_inside = report.job_id == allocation.job_id and report.workdir != allocation.folder
        run_id = PurePosixPath(report.workdir).name
        if is_inside and report.state in ACTIVE_STATES and runs.get(run_id) != "running":
            runs[run_id] = report.state
    return runs


def _release(files: TaskFiles, attempt: int, ends_at: datetime | None) -> datetime | None:
    idle_until = moment(whole_number(files.notes(attempt).get("idle_until")))
    return min(idle_until, ends_at) if idle_until and ends_at else idle_until


def _node(name: str, samples: list[Sample], now: int) -> NodeUse:
    """Add up the node's tasks. They may all see the same GPUs, or each its own."""
    latest = max((sample.taken_at for sample in samples), default=None)
    node = NodeUse(name=name, sampled_at=moment(latest))
    if recent := [sample for sample in samples if now - sample.taken_at <= _SECONDS_UNTIL_STALE]:
        node.cpus = sum(sample.cpu_percent for sample in recent) / 100
        node.megabytes = sum(sample.megabytes for sample in recent)
        seen: dict[str, list[GpuSample]] = {}
        for gpu in (gpu for sample in recent for gpu in sample.gpus):
            seen.setdefault(gpu.id, []).append(gpu)
        node.gpus = [_gpu(index, views) for index, views in enumerate(seen.values())]
    return node


def _gpu(index: int, views: list[GpuSample]) -> GpuUse:
    gpu = min(views, key=lambda view: view.idle_seconds or 0)  # work that any task saw counts
    is_idle = (gpu.idle_seconds or 0) >= _SECONDS_UNTIL_IDLE
    return GpuUse(
        index=index,
        percent=gpu.percent,
        megabytes=gpu.megabytes,
        total_megabytes=gpu.total_megabytes,
        idle_seconds=gpu.idle_seconds if is_idle else None,
    )


def _time(evidence: Evidence) -> datetime:
    return datetime.fromtimestamp(evidence.now, timezone.utc)


def _seconds_between(earlier: datetime, later: datetime) -> int:
    return max(0, int((later - earlier).total_seconds()))
