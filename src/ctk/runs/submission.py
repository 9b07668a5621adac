"""Uploads what one job needs, and queues it.

If the image is already on the cluster and there is no data to upload, that takes one SSH call.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from ctk.builds.obtain import send as send_image
from ctk.clusters import transfer, uploads
from ctk.clusters.host import read_reply, script
from ctk.common import messages, process
from ctk.common.errors import CtkError
from ctk.jobs import environment, snapshot
from ctk.jobs import script as job_script
from ctk.jobs.spec import JobSpec
from ctk.runs.records import RunRecord, SubmittedJob

_SUBMIT = script(__file__, "submit")
_TRIES = 3

Mode = Literal["check", "upload", "queue"]  # submit.sh describes them


class Refused(CtkError):
    """The job was certainly not queued."""


@dataclass(frozen=True)
class _Precondition:
    """What has to be on the cluster before the job is queued."""

    kind: Literal["image", "code", "path", "program"]
    subject: str
    needed_by: str = ""


class Submission:
    """The caller holds the record's claim."""

    def __init__(self, spec: JobSpec, record: RunRecord, job_to_wait_for: str | None) -> None:
        self._spec, self._record, self._job_to_wait_for = spec, record, job_to_wait_for
        self._cluster, self._folder = spec.cluster, record.run_folder
        self._script = job_script.render(spec, self._folder)
        self._layers = {
            self._folder.code_layer(layer): snapshot.layer_path(layer)
            for layer in spec.experiment.code_layers
        }
        self.may_be_queued = False

    def send(self) -> str | None:
        """Upload what the job needs and queue it. Return its id, if the scheduler gave it one."""
        spec, cluster = self._spec, self._cluster
        if self._must_upload(spec.image_path):
            self._call("check")  # so that a long upload is not followed by a refusal
        self._upload_datasets()

        # The cluster may have lost what ctk uploaded earlier. It is then sent again.
        for _ in range(_TRIES):
            if self._must_upload(spec.image_path):
                send_image(spec.image, cluster)
            cluster.host.connect()  # a login that fails must leave no record
            self._record.save_job(SubmittedJob.of(spec, self._script))
            self._record.save()
            self.may_be_queued = True
            job_id, missing = self._call("upload" if spec.kind == "terminal" else "queue")
            for path in (spec.image_path, *self._layers):
                cluster.note_upload(path, present=path not in missing)
            if not missing:
                return job_id
            self.may_be_queued = False
            if spec.image_path in missing:
                messages.say(f"The image is gone from {cluster.name}, or was changed there.")
        raise Refused(f"{missing[0]} keeps disappearing from {cluster.name}.")

    def _must_upload(self, path: PurePosixPath) -> bool:
        """A job on this machine reads the image and the code where they are."""
        return not self._cluster.is_local and not self._cluster.was_uploaded(path)

    def _upload_datasets(self) -> None:
        for dataset in self._spec.placement.datasets:
            if (source := dataset.uploaded_from) and (folder := dataset.upload_folder):
                # Noted first, so that gc can free an upload that was cut short.
                self._cluster.note_upload(folder, present=True)
                uploads.send(self._cluster.host, source, folder)

    def _call(self, mode: Mode) -> tuple[str | None, list[PurePosixPath]]:
        """Run submit.sh. Return the job's id, and the uploads that are not there after all."""
        record, preconditions = self._record, self._preconditions(mode)
        output = self._cluster.scheduler.call(
            _SUBMIT,
            mode,
            self._folder.path,
            record.submission,
            self._job_to_wait_for or "",
            " ".join(record.earlier_jobs),
            *(word for each in preconditions for word in (each.kind, each.subject)),
            feed=transfer.tar_of(self._files(mode)),
        )
        reply = read_reply(output)
        missing = self._missing_uploads(reply, preconditions)
        if "rejected" in reply and not (mode == "check" and self._spec.placement.options.force):
            said = process.last_lines("\n".join(reply["rejected"]))
            raise Refused(
                f"Slurm on {self._cluster.name} refuses this job:\n{said}",
                "`ctk run --dry-run` shows what was asked of it.",
            )
        return reply.get("job_id", [None])[0], missing

    def _files(self, mode: Mode) -> transfer.Files:
        folder, spec = self._folder, self._spec
        texts = {folder.SCRIPT: self._script}
        if mode == "check":
            return _as_bytes(texts)
        texts |= job_script.other_files(spec, folder)
        if secrets := {
            **environment.read_secrets(spec.placement.options.secret),
            **spec.own_secrets,
        }:
            texts[folder.SECRETS] = "".join(f"{name}={value}\0" for name, value in secrets.items())
        code = {
            there.name: here for there, here in self._layers.items() if self._must_upload(there)
        }
        return {**_as_bytes(texts), **code}

    def _preconditions(self, mode: Mode) -> list[_Precondition]:
        """A check comes before the uploads, so it leaves out what they bring."""
        placement, is_uploaded = self._spec.placement, mode != "check"
        found = []
        if is_uploaded:
            found += [_Precondition("code", str(path)) for path in self._layers]
        if is_uploaded and not self._cluster.is_local:
            found.append(_Precondition("image", str(self._spec.image_path)))
        for dataset in placement.datasets:
            name = f"dataset '{dataset.name}'"
            if is_uploaded or not dataset.uploaded_from:
                found.append(_Precondition("path", dataset.path, name))
            if dataset.archive_tool:
                found.append(_Precondition("program", dataset.archive_tool, name))
        return found + [_Precondition("path", bind.source, "--bind") for bind in placement.binds]

    def _missing_uploads(
        self, reply: dict[str, list[str]], preconditions: list[_Precondition]
    ) -> list[PurePosixPath]:
        """Return the image and code layers that are gone. Any other unmet precondition raises."""
        where, nothing = self._cluster.scheduler.where, "Nothing was submitted."
        if "gone" in reply:
            raise Refused(f"the run's folder, with its outputs, is no longer on {where}.", nothing)
        if "unset" in reply:
            number, _, sentence = reply["unset"][0].partition(" ")
            raise Refused(
                f"{preconditions[int(number)].needed_by}, on {where}: {sentence}", nothing
            )
        missing = []
        for line in reply.get("unmet", []):
            number, _, path = line.partition(" ")
            kind, needed_by = preconditions[int(number)].kind, preconditions[int(number)].needed_by
            if kind == "program":
                raise Refused(f"{needed_by} needs {path}, which is not on {where}.", nothing)
            if kind == "path":
                cause = f"{needed_by}: {path} does not exist, or cannot be read, on {where}."
                raise Refused(cause, nothing)
            missing.append(PurePosixPath(path))
        return missing


def _as_bytes(texts: dict[str, str]) -> dict[str, bytes]:
    return {name: os.fsencode(text) for name, text in texts.items()}
