"""One line of the doctor's report."""

from __future__ import annotations

from dataclasses import dataclass

from ctk.common import stored


class Check(stored.Record):
    where: str
    name: str
    ok: bool
    detail: str
    remedy: str | None = None
    required: bool = True  # else a failure only takes a feature away
    known: bool = True  # else it could not be checked, which is never ok


@dataclass(frozen=True)
class Checks:
    """Makes the checks of one machine or cluster."""

    where: str

    def passed(self, name: str, detail: str) -> Check:
        return Check(where=self.where, name=name, ok=True, detail=detail)

    def failed(self, name: str, detail: str, remedy: str) -> Check:
        return Check(where=self.where, name=name, ok=False, detail=detail, remedy=remedy)

    def warning(self, name: str, detail: str, remedy: str) -> Check:
        return optional(self.failed(name, detail, remedy))

    def unknown(self, name: str, detail: str, remedy: str | None = None) -> Check:
        return Check(
            where=self.where, name=name, ok=False, detail=detail, remedy=remedy, known=False
        )

    def judged(self, name: str, ok: bool, detail: str, remedy: str) -> Check:
        return self.passed(name, detail) if ok else self.failed(name, detail, remedy)


def optional(check: Check) -> Check:
    return check.model_copy(update={"required": False})
