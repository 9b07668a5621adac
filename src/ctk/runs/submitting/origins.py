"""`--from RUN`: finds the files that each task starts from. jobs/lib/origin.sh copies them."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from ctk.clusters.cluster import Cluster
from ctk.common import messages
from ctk.common.errors import CtkError, UsageError
from ctk.jobs.earlier_runs import Origin, Start
from ctk.jobs.experiment import Experiment
from ctk.jobs.folder import RunFolder
from ctk.jobs.sweeps import Parameters
from ctk.runs import lookup
from ctk.runs.model import Run
from ctk.runs.records import RunRecord, RunRef
from ctk.runs.results.listing import Listing, is_shared, list_results, task_of, within_task
from ctk.runs.submitting import chains

_COPIED = ("outputs/", "workspace/")
Pairs = dict[int, int | None]  # for each new task that has one, the earlier task


def with_origin(
    experiment: Experiment, ref: RunRef, cluster: Cluster, *, is_dry_run: bool = False
) -> Experiment:
    """Let the experiment start from a run, or from one task of it, which is `RUN/TASK`."""
    if ref is None:
        return experiment
    name, task = _split(ref)
    if is_dry_run:
        run = chains.find_for_dry_run(name, cluster)
        pairs = _pair(run, task, experiment) if run.tasks else _all_from(task, experiment)
        counts, submission = dict.fromkeys(pairs.values(), 1), 1
    else:
        record = chains.find_needed(lookup.find_cached(name).run.id, "--from", cluster)
        after = chains.ids_of(experiment.options(cluster.name).after)
        run, pairs = record.run, _pair(record.run, task, experiment)
        if not pairs and not _has_only_shared_files(record, cluster):
            raise _no_match(run, experiment)
        counts = _count_files(record, list(pairs.values()), cluster, after)
        submission = record.submission
    starts = {
        new: Start(task=pairs[new], files=counts[pairs[new]])
        if new in pairs and pairs[new] in counts
        else None
        for new in experiment.tasks or [0]
    }
    if not counts:
        messages.say(f"Only /shared is copied from run {run.id}, which has no other files for it.")
    elif fresh := [str(new) for new, start in starts.items() if not start]:
        messages.warn(
            f"run {run.id} has no files for task(s) {messages.abbreviated(fresh)}, "
            "so those start with empty outputs."
        )
    origin = Origin(id=run.id, folder=run.folder, submission=submission, starts=starts)
    return experiment.changed(origin=origin, shared_from=run.folder)


def check_again(
    experiment: Experiment, cluster: Cluster, after: Sequence[str], resumed: Run | None = None
) -> None:
    """For a rerun, or for the tasks of a `resumed` run that have yet to make their copies."""
    tasks: list[int | None] = [*experiment.tasks] or [None]
    if resumed:
        tasks = [index for index, part in resumed.parts if not part.attempts]
    origin = experiment.origin
    if not origin or not (starts := list(filter(None, map(origin.start_of, tasks)))):
        return
    record = chains.find_needed(origin.id, "--from", cluster)
    counts = _count_files(record, [start.task for start in starts], cluster, after)
    if any(counts.get(start.task, 0) < start.files for start in starts):
        raise CtkError(
            f"--from: run {origin.id} no longer has all of the files that it had.",
            f"`ctk run --from {origin.id}` starts from what is left.",
        )
    if record.submission != origin.submission:
        messages.warn(f"run {origin.id} was resumed since, so the job gets its later files.")


def _split(ref: Run | str | int) -> tuple[str, int | None]:
    text = ref.id if isinstance(ref, Run) else str(ref).strip()
    if not text:
        raise UsageError("--from needs a run.", "`ctk runs` lists them.")
    found = re.fullmatch(rf"(.+?)/(?:{RunFolder.TASKS}/)?([0-9]{{1,9}})/?", text)
    if not found or lookup.is_a_name(text):
        return text, None
    return found[1], int(found[2])


def _pair(run: Run, task: int | None, experiment: Experiment) -> Pairs:
    if task is not None and task not in (each.index for each in run.tasks):
        raise UsageError(f"run {run.id} has no task {task}.", f"`ctk status {run.id}` shows it.")
    if task is not None or not run.tasks:
        return _all_from(task, experiment)
    if pairs := _same_parameters(run, experiment.tasks):
        return pairs
    return _all_from(run.tasks[0].index, experiment) if len(run.tasks) == 1 else {}


def _has_only_shared_files(record: RunRecord, cluster: Cluster) -> bool:
    """The workers of a study may write nothing else, and then it is no matter which is which."""
    names = list_results(record, cluster).files
    return not record.run.is_active and not any(
        within_task(name).startswith(_COPIED) for name in names
    )


def _no_match(run: Run, experiment: Experiment) -> UsageError:
    cause = "none of its tasks has the new tasks' parameters" if experiment.tasks else "this is not"
    return UsageError(
        f"run {run.id} is a sweep, and {cause}.",
        f"Give the same sweep again to continue each task, or name one: --from {run.id}/TASK. "
        f"`ctk status {run.id}` lists them.",
    )


def _all_from(task: int | None, experiment: Experiment) -> Pairs:
    return dict.fromkeys(experiment.tasks or [0], task)


def _same_parameters(run: Run, tasks: Mapping[int, Parameters]) -> Pairs:
    """Pair tasks by the earlier sweep's parameters, so the new one may add keys and values.

    Tasks without parameters go by their numbers, and those with equal ones by their order.
    """
    keys = sorted({key for task in run.tasks for key in task.parameters})
    if not keys:
        numbers = {task.index for task in run.tasks}
        return {new: new for new in tasks if new in numbers}
    earlier = defaultdict(list)
    for task in run.tasks:
        earlier[tuple(map(task.parameters.get, keys))].append(task.index)
    pairs: Pairs = {}
    seen: Counter[object] = Counter()
    for new, parameters in tasks.items():
        equals, whole = earlier[tuple(map(parameters.get, keys))], frozenset(parameters.items())
        if seen[whole] < len(equals):
            pairs[new] = equals[seen[whole]]
        seen[whole] += 1
    return pairs


def _count_files(
    record: RunRecord, tasks: Sequence[int | None], cluster: Cluster, after: Sequence[str]
) -> dict[int | None, int]:
    """Return how many files each of these tasks must have, leaving out those that have none."""
    run, parts = record.run, dict(record.run.parts)
    if any(parts[task].is_active for task in tasks):
        if run.id in after:
            return dict.fromkeys(tasks, 1)
        raise CtkError(
            f"run {run.id} ({run.name}) is still {run.state}, so its files may change.",
            f"End it first with `ctk cancel {run.id}`, or add --after {run.id} to wait for it.",
        )
    listing = list_results(record, cluster)
    folders = {"" if task is None else RunFolder.task(task): task for task in tasks}
    names = [name for name in listing.files if _is_copied(name, folders)]
    _check_listing(listing, run, folders, has_files=bool(names))
    if named := next((name for name in names if run.id in name), None):
        messages.warn(
            f"{named} has the id of run {run.id} in its path. The new run has another "
            "$CTK_RUN_ID, so make sure that the script still finds it."
        )
    copied = [*names, *filter(is_shared, listing.files)]
    size = sum(listing.files[name].stamp.size for name in copied)
    messages.say(
        f"The job starts from run {run.id} ({run.name}), which is {run.state}: "
        f"{len(copied):,} file(s), {messages.size(size)}."
    )
    return dict(Counter(folders[task_of(name)] for name in names))


def _is_copied(name: str, folders: Mapping[str, object]) -> bool:
    return task_of(name) in folders and within_task(name).startswith(_COPIED)


def _check_listing(
    listing: Listing, run: Run, folders: Mapping[str, object], *, has_files: bool
) -> None:
    if listing.is_gone:
        raise CtkError(
            f"--from: the folder of run {run.id} is gone from {run.cluster}.",
            "It was purged, or `ctk gc` removed it once it was fetched. To use a fetched copy, "
            "upload it with --data NAME=local:PATH.",
        )
    for name, reason in listing.unreadable.items():
        if _is_copied(f"{name}/", folders):
            cause = f"--from: {run.folder}/{name} cannot be read on {run.cluster}: {reason}."
            raise CtkError(cause, "Change its permissions there, or remove it.")
    if not has_files and not any(map(is_shared, listing.files)):
        raise CtkError(
            f"--from: run {run.id} ({run.name}) has no files to start from. "
            "It wrote none, or they were purged.",
            "Leave out --from to start from nothing.",
        )
