"""One call of submit.sh, and what its reply means."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from ctk.clusters import transfer
from ctk.clusters.host import read_reply
from ctk.clusters.schedulers.base import Scheduler
from ctk.common import process
from ctk.common.errors import CtkError
from ctk.runs.folder_scripts import folder_script
from ctk.runs.records import RunRecord

_SUBMIT = folder_script(__file__, "submit")
NOTHING_SUBMITTED = "Nothing was submitted."

Mode = Literal["check", "upload", "queue"]  # submit.sh describes them


class Refused(CtkError):
    """The job was certainly not queued."""


class RefusedBySlurm(Refused):
    """The job's files are in order, but the scheduler will not take it."""


@dataclass(frozen=True)
class Precondition:
    """What has to be on the cluster before the job is queued."""

    kind: Literal[
        "image", "tool", "code", "upload", "path", "place", "outputs", "origin", "spared", "program"
    ]
    subject: str
    needed_by: str = ""
    size: int | None = None

    @property
    def words(self) -> tuple[str, str]:
        return self.kind if self.size is None else f"{self.kind}={self.size}", self.subject


@dataclass(frozen=True)
class Reply:
    job_id: str | None
    was_queued_earlier: bool  # by another call, whose files the job then has
    missing: list[Precondition]  # uploads that are gone or damaged, so nothing was queued


def call(
    scheduler: Scheduler,
    record: RunRecord,
    mode: Mode,
    files: transfer.Files,
    preconditions: Sequence[Precondition],
    jobs_to_wait_for: Iterable[str] = (),
) -> Reply:
    output = scheduler.call(
        _SUBMIT,
        mode,
        record.run.folder,
        record.submission,
        record.token,
        ":".join(jobs_to_wait_for),
        " ".join(record.earlier_jobs),
        *(word for each in preconditions for word in each.words),
        feed=transfer.tar_of(files),
    )
    reply = read_reply(output)
    missing = _missing_uploads(reply, preconditions, scheduler.where)
    if "released" in reply:
        raise Refused(
            f"allocation {record.run.allocation} has ended.", "`ctk alloc` holds a new one."
        )
    if "rejected" in reply:
        said = process.last_lines("\n".join(reply["rejected"]))
        raise RefusedBySlurm(
            f"Slurm on {scheduler.where} refuses this job:\n{said}",
            "`ctk run --dry-run` shows what was asked of it.",
        )
    return Reply(reply.get("job_id", [None])[0], "earlier" in reply, missing)


def _missing_uploads(
    reply: dict[str, list[str]], preconditions: Sequence[Precondition], where: str
) -> list[Precondition]:
    """Return what ctk can send again. Any other unmet precondition raises."""
    if "gone" in reply:
        cause = f"the run's folder, with its outputs, is no longer on {where}."
        raise Refused(cause, NOTHING_SUBMITTED)
    if "unset" in reply:
        number, _, sentence = reply["unset"][0].partition(" ")
        cause = f"{preconditions[int(number)].needed_by}, on {where}: {sentence}"
        raise Refused(cause, NOTHING_SUBMITTED)
    missing = []
    for line in reply.get("unmet", []):
        number, _, path = line.partition(" ")
        unmet = preconditions[int(number)]
        if unmet.kind == "program":
            cause = f"{unmet.needed_by} needs {path}, which is not on {where}."
            raise Refused(cause, NOTHING_SUBMITTED)
        if unmet.kind == "place":
            raise Refused(
                f"a dataset cannot be put at {path}: that is among your own files on {where}, "
                "and does not exist.",
                "Make it there first, as an empty folder or file like the dataset.",
            )
        if unmet.kind == "outputs":
            raise Refused(
                f"{unmet.needed_by}: there are no files at {path}, on {where}.",
                "`ctk fetch --list RUN` shows what the run wrote. "
                "A file in its workspace is run:RUN/../workspace/PATH.",
            )
        if unmet.kind in ("path", "origin"):
            cause = f"{unmet.needed_by}: {path} does not exist, or cannot be read, on {where}."
            raise Refused(cause, NOTHING_SUBMITTED)
        missing.append(unmet)
    return missing
