"""The part of a run's results that the user has asked for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ctk.common import messages, shell
from ctk.common.errors import CtkError, UsageError
from ctk.common.ignore_files import Patterns
from ctk.jobs.folder import RunFolder
from ctk.runs import task_numbers
from ctk.runs.records import RunRecord
from ctk.runs.results import links
from ctk.runs.results.listing import Listing, task_of, within_task

Globs = str | Sequence[str] | None
Tasks = task_numbers.Tasks | None


class Glob:
    """A line of a .gitignore, from the run's folder or from any task's."""

    def __init__(self, text: str) -> None:
        self.text = text
        line = text.removeprefix(".") if text.startswith("./") else text
        self._patterns = Patterns([f"\\{line}" if line.startswith("#") else line])
        if not line.strip() or line.startswith("!") or self._patterns.invalid:
            raise UsageError(
                f"'{text}' is not a glob.",
                "Write it like '*.json' or outputs/checkpoints, for --include or --exclude.",
            )

    def matches(self, name: str) -> bool:
        return any(self._patterns.ignores(path) for path in {name, within_task(name)})


@dataclass(frozen=True)
class Choice:
    record: RunRecord
    include: list[Glob]
    exclude: list[Glob]
    task_folders: set[str]

    @classmethod
    def of(cls, record: RunRecord, include: Globs, exclude: Globs, task: Tasks) -> Choice:
        numbers = [] if task is None else task_numbers.parse(record.run, task)
        return cls(record, _globs(include), _globs(exclude), set(map(RunFolder.task, numbers)))

    def part_of(self, listing: Listing) -> Listing:
        if not (self.include or self.exclude or self.task_folders):
            return listing
        # With a slash at its end, a folder is matched by a glob such as "plots/" too.
        folders = [f"{name}/" for name in listing.empty_folders]
        names = [*listing.files, *listing.links, *listing.unreadable, *folders]
        of_tasks = [name for name in names if self._is_of_tasks(name)]
        self._check_globs(of_tasks)
        allowed = {name for name in names if not _any_matches(self.exclude, name)}
        chosen = {
            name
            for name in allowed.intersection(of_tasks)
            # A folder that cannot be read may hold what is wanted.
            if not self.include or name in listing.unreadable or _any_matches(self.include, name)
        }
        chosen |= self._behind_links(chosen, allowed, listing)
        return replace(
            listing,
            files={name: file for name, file in listing.files.items() if name in chosen},
            links={name: link for name, link in listing.links.items() if name in chosen},
            unreadable={name: why for name, why in listing.unreadable.items() if name in chosen},
            empty_folders=[name for name in listing.empty_folders if f"{name}/" in chosen],
        )

    def _is_of_tasks(self, name: str) -> bool:
        """What is in no task's folder, such as shared/, belongs to all of them."""
        return not self.task_folders or task_of(name) in ("", *self.task_folders)

    def _check_globs(self, names: Sequence[str]) -> None:
        unused = [g for g in (*self.include, *self.exclude) if not any(map(g.matches, names))]
        run_id = self.record.run.id
        causes = [f"no result of run {run_id} matches {shell.quote(g.text)}." for g in unused]
        if self.include and set(self.include) <= set(unused):
            raise CtkError(
                causes[0],
                f"`ctk fetch --list {run_id}` lists them. "
                "A glob with a slash starts at the top, as in outputs/checkpoints.",
            )
        for cause in causes:
            messages.warn(cause)

    def _behind_links(self, chosen: set[str], allowed: set[str], listing: Listing) -> set[str]:
        """Whoever asks for best.pt, which is a link to epoch9.pt, wants that file too."""
        found: set[str] = set()
        waiting, others = [name for name in chosen if name in listing.links], allowed - chosen
        while waiting and others:
            name = waiting.pop()
            place = links.place_in_run(name, listing.links[name], self.record.run_folder)
            behind = {other for other in others if place and f"{other}/".startswith(f"{place}/")}
            found |= behind
            others -= behind
            waiting += behind.intersection(listing.links)
        return found


def _globs(given: Globs) -> list[Glob]:
    return [Glob(text) for text in ([given] if isinstance(given, str) else given or [])]


def _any_matches(globs: Iterable[Glob], name: str) -> bool:
    return any(glob.matches(name) for glob in globs)
