"""Writes an archive's README."""

from __future__ import annotations

import json
from pathlib import Path, PurePosixPath

import jinja2

from ctk.common import messages
from ctk.runs.export.code import Changes
from ctk.runs.export.job import ExportedJob, join
from ctk.runs.secrets import REMOVED

_LONGEST_METRICS = 500


def render(job: ExportedJob, changes: Changes) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "words": join,
        "harmless": messages.harmless,
        "name": lambda path: PurePosixPath(path).name,
    }
    return environment.get_template("README.md.j2").render(
        job=job, facts=_facts(job), changes=changes, removed=REMOVED
    )


def _facts(job: ExportedJob) -> dict[str, object]:
    run, image, git = job.run, job.experiment.image, job.experiment.git
    metrics = job.secrets.without(json.dumps(run.metrics)) if run.metrics else ""
    edits = ", with edits that were not committed" if git and git.changed else ""
    return {
        "submitted": f"{run.submitted_at:%Y-%m-%d}",
        "state when exported": run.state,
        "resources": job.submitted.resources,
        "launcher": f"{job.submitted.launcher}, {job.submitted.resources.ranks} process(es) in all",
        "commit": git and git.commit and git.commit + edits,
        "image": image.digest,
        "CUDA": image.cuda,
        "metrics": metrics and len(metrics) <= _LONGEST_METRICS and f"`{metrics}`",
    }
