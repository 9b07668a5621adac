"""Reads the samples that jobs/lib/usage.sh writes while a job runs."""

from __future__ import annotations

from dataclasses import dataclass

FILE = "live."  # in an attempt's folder; then the number of Slurm's task, a dot and the node


@dataclass(frozen=True)
class GpuSample:
    id: str
    percent: int | None
    megabytes: int | None
    total_megabytes: int | None
    idle_seconds: int | None


@dataclass(frozen=True)
class Sample:
    taken_at: int
    cpu_percent: int  # of one core, since the sample before
    megabytes: int
    gpus: list[GpuSample]


def parse(line: str) -> Sample | None:
    """Read `EPOCH CPU_PERCENT MEGABYTES GPU...`. The job can write there too, so it may be junk."""
    words = line.split()
    figures = [figure for figure in map(whole_number, words[:3]) if figure is not None]
    if len(figures) < 3:
        return None
    fields = (word.split(",") for word in words[3:])
    gpus = [GpuSample(gpu[0], *map(whole_number, gpu[1:5])) for gpu in fields if len(gpu) >= 5]
    taken_at, cpu_percent, megabytes = figures
    return Sample(taken_at, cpu_percent, megabytes, gpus)


def whole_number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 12 else None
