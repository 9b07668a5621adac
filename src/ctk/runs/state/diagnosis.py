"""Says why a job waits or failed, from the signatures in diagnoses.toml. It never guesses."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from ctk.common import userfiles
from ctk.runs.model import Progress
from ctk.runs.records import RunRecord

_LINES_SHOWN = 15
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def why_pending(slurm_reason: str) -> tuple[str | None, str | None]:
    if slurm_reason == "None":  # the scheduler has not looked at it yet
        return None, None
    for entry in _table()["pending"]:
        if re.match(entry["reason"], slurm_reason):
            return f"{entry['cause']} ({slurm_reason})", entry.get("next_step")
    return f"Slurm says: {slurm_reason}", None


def explain(
    part: Progress,
    *,
    run_id: str,
    facts: Mapping[str, str],
    log: str,
    rank_log: str,
    record: RunRecord | None = None,
) -> None:
    """Fill in the reason, the next step and the error of a job that did not complete.

    With the run's `record`, a file that the job did not find is looked for on this machine.
    """
    output = _COLOUR.sub("", rank_log.strip() or log)
    lines = [line.rpartition("\r")[2] for line in output.replace("\r\n", "\n").split("\n")]
    ending = "\n".join([line for line in lines if line.strip()][-_LINES_SHOWN:])
    part.error = ending if ending and part.state != "cancelled" else None
    # Only the last traceback or the last lines count: a warning further up is not the cause.
    traceback = output.rpartition("Traceback (most recent call last)")[2]
    evidence = {
        "state": part.state,
        "slurm": facts["slurm"],
        "job_id": facts.get("job_id", ""),
        "stopped": facts.get("stopped", ""),
        "died_of": facts.get("died_of", ""),
        "service": facts.get("service", ""),
        "exit_code": str(part.exit_code),
        "output": traceback if traceback != output else ending,
    }
    who = f"rank {facts['rank']}" if rank_log.strip() and "rank" in facts else "the job"
    if "service" in facts:
        who = "the service"
    for signature in _table()["failure"]:
        matches = [
            re.search(signature[key], text) for key, text in evidence.items() if key in signature
        ]
        if all(matches):
            names = {
                name: text for match in matches if match for name, text in match.groupdict().items()
            }
            names |= {"run": run_id, "who": who, **_advice_for(names)}
            part.reason = signature["cause"].format_map(names)
            if "service" in facts and part.state == "failed" and who not in part.reason:
                part.reason = f"{who} failed: {part.reason}"
            part.next_step = signature.get("next_step", "").format_map(names) or None
            return
    if record and (missed := _missed_file(record, evidence["output"])):
        part.reason, part.next_step = f"{who} {missed[0]}", missed[1]
        return
    code = f" with exit code {part.exit_code}" if part.exit_code else ""
    part.reason, part.next_step = f"{who} failed{code}", f"`ctk logs {run_id}` shows all output."


def _missed_file(record: RunRecord, output: str) -> tuple[str, str] | None:
    from ctk.runs.state import missing_files  # here, to keep `ctk status` quick to start

    return missing_files.explain(record, output)


def _advice_for(names: Mapping[str, str]) -> dict[str, str]:
    from ctk.builds.preflight import failures  # here, to keep `ctk status` quick to start

    advisers = {"module": failures.advice_for_module, "library": failures.advice_for_library}
    return {f"{key}_advice": advise(names[key]) for key, advise in advisers.items() if key in names}


@cache
def _table() -> dict[str, list[dict[str, Any]]]:
    return userfiles.read_toml(Path(__file__).with_name("diagnoses.toml"))
