"""Finds the run that the user means."""

from __future__ import annotations

from pathlib import Path

from ctk.runs import records
from ctk.runs.records import RunRecord, RunRef


def find(ref: RunRef) -> RunRecord:
    return records.find(ref)


def project_folder(record: RunRecord) -> Path:
    return record.job().experiment.project_root
