"""Uploads what one job needs, and queues it.

If the image is already on the cluster and there is no data to upload, that takes one SSH call.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Literal

from ctk.builds import runtime
from ctk.builds.obtain import send as send_image
from ctk.clusters import transfer, uploads
from ctk.common import messages
from ctk.jobs import environment, places, snapshot
from ctk.jobs import script as job_script
from ctk.jobs.spec import JobSpec
from ctk.runs import cluster_record
from ctk.runs.records import RunRecord, SubmittedJob
from ctk.runs.submitting import chains, submit_call
from ctk.runs.submitting.submit_call import Mode, Precondition, Refused, RefusedBySlurm, Reply

_TRIES = 3


class Submission:
    """The caller holds the record's lock for submitting."""

    def __init__(self, spec: JobSpec, record: RunRecord, after: Sequence[str]) -> None:
        self._spec, self._record, self._after = spec, record, after
        self._cluster, self._folder = spec.cluster, record.run_folder
        self._job = SubmittedJob.of(spec, job_script.render(spec, self._folder))
        self._layers = {
            self._folder.code_layer(layer): snapshot.layer_path(layer)
            for layer in spec.experiment.code_layers
        }
        self.may_be_queued = False

    def send(self) -> Reply:
        """Upload what the job needs and queue it."""
        spec, cluster = self._spec, self._cluster
        own_image = None if spec.image.in_place else spec.image_path
        if own_image and self._must_upload(own_image):
            self._check()  # so that a long upload is not followed by a refusal

        # The cluster may have lost what ctk uploaded earlier. It is then sent again.
        for _ in range(_TRIES):
            for dataset in spec.placement.datasets:
                if dataset.uploaded_from and dataset.upload_folder:
                    uploads.send(cluster.host, dataset.uploaded_from, dataset.upload_folder)
            if spec.runtime.own and self._must_upload(spec.runtime.own):
                runtime.install(cluster)
            if own_image and self._must_upload(own_image):
                send_image(spec.image, cluster)
            model_files = self._provide_models()
            self._find_jobs_to_wait_for()  # only now, since they may have ended during an upload
            files = {**self._files(), **model_files}
            cluster.host.connect()  # a login that fails must leave no record
            self._record.save_job(self._job)
            self._record.save()
            self.may_be_queued = True
            starts_later = spec.kind == "terminal" and not spec.placement.inside
            reply = self._call("upload" if starts_later else "queue", files)
            if reply.was_queued_earlier:
                return reply
            self.may_be_queued = not reply.missing
            gone = {each.subject for each in reply.missing}
            for path in filter(None, (own_image, spec.runtime.own, *self._layers)):
                cluster.note_upload(path, present=str(path) not in gone)
            if not reply.missing:
                return reply
            self._name_losses(reply.missing)
        raise Refused(f"{reply.missing[0].subject} keeps disappearing from {cluster.name}.")

    def _provide_models(self) -> transfer.Files:
        """Return the files that tell the job where they are."""
        if not self._spec.experiment.models:
            return {}
        from ctk.runs.models import cache  # here, to keep other runs quick to start

        texts = cache.provide(self._spec, before_download=self._check)
        return {name: os.fsencode(text) for name, text in texts.items()}

    def _find_jobs_to_wait_for(self) -> None:
        self._record.waits_for = chains.jobs_to_wait_for(
            self._spec.placement, self._after, has_terminal=self._spec.kind == "terminal"
        )

    def _check(self) -> None:
        self._find_jobs_to_wait_for()
        try:
            self._call("check", {self._folder.SCRIPT: os.fsencode(self._job.script)})
        except RefusedBySlurm:
            if not self._spec.placement.options.force:
                raise

    def _must_upload(self, path: PurePosixPath) -> bool:
        """A job on this machine reads the image and the code where they are."""
        return not self._cluster.is_local and not self._cluster.was_uploaded(path)

    def _name_losses(self, missing: list[Precondition]) -> None:
        where = self._cluster.scheduler.where
        for each in missing:
            layer = self._layers.get(PurePosixPath(each.subject))
            if layer and (self._cluster.is_local or not layer.exists()):
                raise Refused(
                    f"this run's code is neither on {where} nor on this machine any more.",
                    "Start a new run: ctk run",
                )
        for name in dict.fromkeys(each.needed_by for each in missing):
            messages.say(f"{name[0].upper()}{name[1:]} is gone from {where}, or was changed there.")

    def _call(self, mode: Mode, files: transfer.Files) -> Reply:
        preconditions = self._preconditions(is_uploaded=mode != "check")
        scheduler, wait_for = self._spec.placement.scheduler, list(self._record.waits_for.values())
        return submit_call.call(scheduler, self._record, mode, files, preconditions, wait_for)

    def _files(self) -> transfer.Files:
        folder, spec = self._folder, self._spec
        texts = {folder.SCRIPT: self._job.script, **job_script.other_files(spec, folder)}
        if secrets := {
            **environment.read_secrets(spec.placement.options.secret),
            **spec.own_secrets,
        }:
            # Each task has a copy that it deletes, so none has to know whether it is the last.
            text = "".join(f"{name}={value}\0" for name, value in secrets.items())
            tasks = [folder.task(task) for task in spec.tasks] or [folder.task(None)]
            texts |= {f"{task}/{folder.SECRETS}": text for task in tasks}
        # A laptop that resumes another's run has no copy of the code, and relies on the cluster's.
        code = {
            there.name: here
            for there, here in self._layers.items()
            if self._must_upload(there) and here.exists()
        }
        return {
            **{name: os.fsencode(text) for name, text in texts.items()},
            **cluster_record.files_for(self._record, self._job),
            **code,
        }

    def _preconditions(self, *, is_uploaded: bool) -> list[Precondition]:
        """A check comes before the uploads, so it leaves out what they bring."""
        placement = self._spec.placement
        found = []
        for there, here in self._layers.items() if is_uploaded else []:
            size = here.stat().st_size if here.exists() else None
            found.append(Precondition("code", str(there), "the code", size))
        if self._spec.image.in_place:
            found.append(Precondition("path", str(self._spec.image_path), "the image"))
        elif is_uploaded and not self._cluster.is_local:
            found.append(Precondition("image", str(self._spec.image_path), "the image"))
        if is_uploaded and self._spec.runtime.own:
            found.append(Precondition("tool", str(self._spec.runtime.own), "the Apptainer"))
        if origin := placement.experiment.origin:
            found.append(Precondition("origin", origin.folder, "--from"))
        if shared_from := placement.experiment.shared_from:
            found.append(Precondition("spared", shared_from))
        folders = placement.experiment.source_folders
        for dataset in placement.datasets:
            name = f"dataset '{dataset.name}'"
            if dataset.run in self._record.waits_for:  # its outputs are yet to come
                found.append(Precondition("path", folders[dataset.run], name))
            elif dataset.run:
                found.append(Precondition("outputs", dataset.path, name))
            elif not dataset.uploaded_from:
                found.append(Precondition("path", dataset.path, name))
            elif is_uploaded:
                found.append(Precondition("upload", dataset.path, name))
            if places.may_be_real(dataset.place):
                of_site = self._cluster.profile.folders  # which are bound, and may be read-only
                is_bound = any(places.is_within(dataset.place, each) for each in of_site)
                kind: Literal["path", "place"] = "path" if is_bound else "place"
                found.append(Precondition(kind, dataset.place, "the mount point of a dataset"))
            if dataset.archive_tool:
                found.append(Precondition("program", dataset.archive_tool, name))
        return found + [Precondition("path", bind.source, "--bind") for bind in placement.binds]
