"""What happens as a job's time limit, or a preemption, comes near."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from ctk.common import units
from ctk.common.errors import UsageError, suggest
from ctk.jobs.options import RunOptions

_DEFAULT_WARN_SECONDS = 300
_SIGNALS = ("HUP", "INT", "QUIT", "USR1", "USR2", "ALRM", "TERM", "XCPU")


@dataclass(frozen=True)
class StopPolicy:
    max_requeues: int
    warn_seconds: int
    signal: str | None
    is_signal_optional: bool = False  # whether only a rank with a handler gets it


def choose(
    options: RunOptions, limit_seconds: int | None, signs: Collection[str] = ()
) -> StopPolicy | None:
    """Return None if the user gave none of --requeue, --warn and --signal."""
    if options.requeue is None and not options.warn and not options.signal:
        return None
    signal = _signal_name(options.signal) if options.signal else None
    policy = StopPolicy(options.requeue or 0, _warn_seconds(options.warn, limit_seconds), signal)
    # Lightning's Trainer saves a checkpoint on USR1, and continues from it by itself.
    if not signal and "lightning" in signs and "stop_file" not in signs:
        return replace(policy, signal="USR1", is_signal_optional=True)
    return policy


def _warn_seconds(warn: str | None, limit_seconds: int | None) -> int:
    if not warn:
        quarter = limit_seconds // 4 if limit_seconds else _DEFAULT_WARN_SECONDS
        return min(_DEFAULT_WARN_SECONDS, quarter)
    seconds = units.parse_seconds(warn)
    if limit_seconds and seconds >= limit_seconds:
        raise UsageError(
            f"--warn {warn} is {units.duration(seconds)} ahead of a limit of "
            f"{units.duration(limit_seconds)}, so the job would stop as it starts.",
            "A bare number is minutes; for seconds, write it like 90s.",
        )
    return seconds


def _signal_name(text: str) -> str:
    name = text.strip().upper().removeprefix("SIG")
    if name not in _SIGNALS:
        raise UsageError(f"--signal cannot send '{text}'.", suggest(name, _SIGNALS))
    return name
