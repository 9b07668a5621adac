"""What Slurm and a run's own files say about it, gathered for many runs in one call."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone

from ctk.clusters import slurm
from ctk.clusters.cluster import Cluster
from ctk.clusters.host import read_reply, script
from ctk.jobs.folder import RunFolder
from ctk.runs.folder_scripts import folder_script
from ctk.runs.model import Attempt, Progress, Run, Task
from ctk.runs.records import RunRecord
from ctk.runs.state import packs, samples
from ctk.runs.state.samples import Sample, whole_number

_STATUS = folder_script(__file__, "status")
_READ_SAMPLES = script(__file__, "read_samples")
# The ends of logs explain failures. With thousands of tasks, each gets less.
_LOG_BYTES_IN_ALL, _MOST_LOG_BYTES, _FEWEST_LOG_BYTES = 8_000_000, 8000, 400

Files = dict[str, list[str]]


@dataclass
class Evidence:
    """About one run."""

    now: int = 0  # by the cluster's clock, since a laptop's may be wrong
    reports: dict[tuple[str, int | None], slurm.JobReport] = field(default_factory=dict)
    queue: Sequence[slurm.JobReport] = ()  # all of the user's jobs
    folders: dict[str, Files] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )

    @property
    def was_cancelled(self) -> bool:
        return RunFolder.CANCELLED in self.folders["."]

    @property
    def has_secrets(self) -> bool:
        return RunFolder.SECRETS in self.folders["."]

    @property
    def has_folder(self) -> bool:
        return "folder" in self.folders["."]

    @property
    def is_being_submitted(self) -> bool:
        return RunFolder.SUBMITTING in self.folders["."]

    @property
    def is_quiet(self) -> bool:
        """Whether the queue has no job of the run in a state that ctk does not know."""
        return all(report.state != "unknown" for report in self.reports.values())

    def contradicts(self, record: RunRecord) -> bool:
        """Whether the cluster has another submission than the record, or another try at it."""
        files = self.folders["."]
        numbers = (name.removeprefix(RunFolder.TRIED) for name in files)
        if any(number.isdigit() and int(number) > record.submission for number in numbers):
            return True
        if tokens := files.get(f"{RunFolder.TRIED}{record.submission}"):
            return tokens != [record.token]
        return record.is_abandoned and not self.is_being_submitted

    def job_ids(self, submission: int) -> list[str]:
        """Every job that may be this submission's."""
        noted = [
            line.removeprefix("job_id ")
            for files in self.folders.values()
            for name, lines in files.items()
            for line in lines
            if name.endswith(f"/{RunFolder.NOTES}") and line.startswith("job_id ")
        ]
        answered = self.folders["."].get(f"{RunFolder.JOB_ID}{submission}", [])
        return [*filter(None, answered), *(job_id for job_id, _ in self.reports), *noted]

    def report_on(self, part: Progress, notes: dict[str, str]) -> slurm.JobReport | None:
        """What Slurm says of a task, or of a run that is no array. `notes` are the part's."""
        report = self.reports.get((part.job_id or "", _array_index(part)))
        if report and isinstance(part, Task) and part.pack is not None:
            was_cancelled = self.of_task(part.index).was_cancelled
            return packs.report_on_task(report, notes, was_cancelled=was_cancelled)
        return report

    def of_task(self, index: int | None) -> TaskFiles:
        return TaskFiles(self.folders[RunFolder.task(index)])


@dataclass
class TaskFiles:
    files: Files

    @property
    def was_cancelled(self) -> bool:
        return RunFolder.CANCELLED in self.files

    def text(self, name: str) -> str:
        return _as_text("\n".join(self.files.get(name, [])))

    def notes(self, attempt: int) -> dict[str, str]:
        lines = self.files.get(f"{RunFolder.attempt(attempt)}/{RunFolder.NOTES}", [])
        return {key: value for key, _, value in (line.partition(" ") for line in lines)}

    def history(self) -> list[Attempt]:
        return [self._attempt(number) for number in self._attempt_numbers()]

    def commands(self) -> dict[int, list[str]]:
        """Each attempt's srun commands, and then each node's apptainer commands."""
        found = {
            number: [_as_text(line) for _, line in self._lines(number, RunFolder.COMMANDS)]
            for number in self._attempt_numbers()
        }
        return {number: commands for number, commands in found.items() if commands}

    def samples(self, attempt: int) -> dict[str, list[Sample]]:
        """The latest sample of each of Slurm's tasks, by node."""
        prefix, by_node = f"{RunFolder.attempt(attempt)}/{samples.FILE}", defaultdict(list)
        for name, lines in sorted(self.files.items()):
            if name.startswith(prefix) and lines and (sample := samples.parse(lines[0])):
                by_node[name.removeprefix(prefix).partition(".")[2]].append(sample)
        return by_node

    def metrics(self) -> bytes | None:
        lines = self.files.get("metrics")
        return None if lines is None else os.fsencode("\n".join(lines))

    def _attempt_numbers(self) -> list[int]:
        paths = (name.split("/") for name in self.files)
        names = {path[1] for path in paths if path[0] == RunFolder.ATTEMPTS}
        return sorted(int(name) for name in names if name.isdigit())

    def _attempt(self, number: int) -> Attempt:
        notes = self.notes(number)
        gpus = [
            line.split(", ", 1) for _, line in self._lines(number, RunFolder.GPUS) if ", " in line
        ]
        attempt = Attempt(
            number=number,
            job_id=notes.get("job_id"),
            nodes=notes.get("nodes", "").split(),
            gpus=[name for _, name in gpus],
            driver=min((driver for driver, _ in gpus), default=None),
            started_at=moment(whole_number(notes.get("started"))),
            ended_at=moment(whole_number(notes.get("ended"))),
            exit_code=whole_number(notes.get("exit_code")),
        )
        megabytes: dict[str, int] = defaultdict(int)
        seconds, percents = 0, []
        for name, line in self._lines(number, RunFolder.USE):
            figures = [int(word) for word in line.split() if word.isdigit()]
            if len(figures) == 3:
                seconds += figures[0]
                megabytes[name.split(".", 2)[-1]] += figures[1]
                percents.append(figures[2])
        if percents:
            attempt.cpu_seconds, attempt.peak_megabytes = seconds, max(megabytes.values())
            if gpus and not self._gpus_give_no_figure(number):
                attempt.gpu_percent = sum(percents) // len(percents)
        return attempt

    def _gpus_give_no_figure(self, attempt: int) -> bool:
        """The file of the averages has a 0 for that, as it has for GPUs that were idle."""
        taken = [sample for of_node in self.samples(attempt).values() for sample in of_node]
        percents = [gpu.percent for sample in taken for gpu in sample.gpus]
        return bool(percents) and all(percent is None for percent in percents)

    def _lines(self, attempt: int, kind: str) -> list[tuple[str, str]]:
        prefix = f"{RunFolder.attempt(attempt)}/{kind}"
        named = (item for item in self.files.items() if item[0].startswith(prefix))
        return [(name, line) for name, lines in named for line in lines]


def open_parts(run: Run) -> list[tuple[int | None, Progress]]:
    """The run, or those of its tasks whose outcome may still change."""
    if not run.tasks:
        return [(None, run)]
    return [(task.index, task) for task in run.tasks if task.is_active or task.state == "unknown"]


def _array_index(part: Progress) -> int | None:
    return part.array_index if isinstance(part, Task) else None


def first_task(run: Run) -> int | None:
    return run.tasks[0].index if run.tasks else None


def gather(cluster: Cluster, runs: Sequence[Run]) -> dict[str, Evidence]:
    if not runs:
        return {}
    job_ids, arguments = [], []
    for run in runs:
        parts = open_parts(run)
        job_ids += [slurm.task_id(p.job_id, _array_index(p)) for _, p in parts if p.job_id]
        open_tasks = " ".join(RunFolder.task(index) for index, _ in parts)
        arguments += [run.folder, open_tasks, RunFolder.task(first_task(run))]
    share = _LOG_BYTES_IN_ALL // (len(job_ids) + 1)
    log_bytes = max(_FEWEST_LOG_BYTES, min(share, _MOST_LOG_BYTES))
    output = cluster.scheduler.call(_STATUS, " ".join(job_ids), log_bytes, *arguments)
    head, *sections = f"\n{output}".split("\nrun ")

    reply = read_reply(head)
    queue = slurm.parse_jobs(reply.get("queue", []))
    evidence = {run.id: Evidence(now=_now(reply), queue=queue) for run in runs}
    by_folder = {run.folder: evidence[run.id] for run in runs}
    # Accounting lags behind, so it is believed only about endings, and the queue overrules it.
    ended = slurm.parse_jobs(reply.get("account", []))
    ended = [report for report in ended if report.state not in ("pending", "running")]
    for report in (*ended, *queue):
        if found := by_folder.get(report.workdir):  # Slurm reuses job ids; folders are unique
            found.reports[report.job_id, report.task] = report

    for section in sections:
        run_id, _, body = section.partition("\n")
        _add_files(evidence[run_id], read_reply(body))
    return evidence


def gather_samples(cluster: Cluster, run: Run) -> Evidence:
    """Only the notes and samples of the attempts that are running. Slurm is not asked."""
    attempts = [
        f"{RunFolder.task(index)}/{RunFolder.attempt(part.attempts)}"
        for index, part in run.parts
        if part.live
    ]
    reply = read_reply(cluster.host.call(_READ_SAMPLES, run.folder, *attempts))
    evidence = Evidence(now=_now(reply))
    _add_files(evidence, reply)
    return evidence


def _add_files(evidence: Evidence, reply: dict[str, list[str]]) -> None:
    for line in reply.get("line", []):
        path, _, text = line.partition(":")
        parts_of_path = path.split("/")
        depth = 2 if parts_of_path[0] == RunFolder.TASKS else 1
        folder, name = "/".join(parts_of_path[:depth]), "/".join(parts_of_path[depth:])
        evidence.folders[folder][name].append(text)


def _now(reply: dict[str, list[str]]) -> int:
    return whole_number(reply.get("now", [""])[0]) or int(time.time())


def moment(epoch: int | None) -> datetime | None:
    return datetime.fromtimestamp(epoch, timezone.utc) if epoch else None


def _as_text(output: str) -> str:
    """A job's files may have bytes that are not UTF-8, and JSON cannot hold those."""
    return output.encode(errors="replace").decode()
