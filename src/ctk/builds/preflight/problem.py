"""One thing that the check has found."""

from __future__ import annotations

from typing import NamedTuple


class Problem(NamedTuple):
    subject: str  # such as a module. A warning is given once for each subject
    cause: str  # a whole sentence
    is_certain: bool  # that the job would fail
    advice: str = ""
    addition: tuple[str, str] | None = None  # a key of [image], and the entry that it lacks
    is_unchecked: bool = False  # whether it only says that the check could not be made
    may_pass: bool = False  # whether what stopped the check may be gone at the next run
    is_in_branch: bool = False  # whether the import is in a function or a branch
