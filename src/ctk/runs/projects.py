"""Which runs belong to a project, whose folder may have been renamed, or be on another laptop."""

from __future__ import annotations

import os
from collections import defaultdict
from pathlib import Path

from ctk.common import git
from ctk.common.project import Project, project_key
from ctk.runs import records
from ctk.runs.records import Entry, RunRecord

_RUNS_COMPARED = 3  # the latest of each other project


def entries_of(root: Path) -> list[Entry]:
    """The project's runs, newest first."""
    every, own_key = records.entries(), project_key(root)
    others: dict[str, list[Entry]] = defaultdict(list)
    for entry in every:
        if entry.project != own_key and len(others[entry.project]) < _RUNS_COMPARED:
            others[entry.project].append(entry)
    keys = {own_key} | {key for key, latest in others.items() if _any_has_moved_to(root, latest)}
    return [entry for entry in every if entry.project in keys]


def folder_of(record: RunRecord) -> Path:
    """The run's project if it is still there, and otherwise the project that the user is in."""
    job = record.job_if_known()
    if job and is_here(job.experiment.project_root):
        return job.experiment.project_root
    return Project.find().root


def is_here(path: Path) -> bool:
    """Another machine's path may be in a folder that this user cannot enter."""
    return os.path.exists(path)  # noqa: PTH110  # pathlib would raise


def _any_has_moved_to(root: Path, entries: list[Entry]) -> bool:
    for record in filter(None, map(Entry.load, entries)):
        if (job := record.job_if_known()) and is_here(job.experiment.project_root):
            return False
        if has_moved_to(root, record):
            return True
    return False


def has_moved_to(root: Path, record: RunRecord) -> bool:
    """Whether the run's project is no longer where it was, and this folder looks like it."""
    if not (job := record.job_if_known()) or is_here(job.experiment.project_root):
        return False
    old_root, script = job.experiment.project_root, job.experiment.python_script
    if script and script.is_relative_to(old_root):
        has_script = (root / script.relative_to(old_root)).exists()
        if not has_script:  # a new folder often gets the inode, or the name, of a deleted one
            return False
    if record.is_own and root.is_dir() and record.project_inode == root.stat().st_ino:
        return True
    if commit := job.experiment.git and job.experiment.git.commit:
        return git.output(root, "cat-file", "-e", commit) is not None
    return old_root.name == root.name
