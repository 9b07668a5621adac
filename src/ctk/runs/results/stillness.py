"""Judges whether a file is at rest. The login node cannot see what a job has open."""

from __future__ import annotations

from collections.abc import Sequence

from ctk.runs.results.listing import SECOND_NS, Listing

# Two writes can give a file the same time if they are closer together than its clock's step.
FINE_CLOCK_STEP_SECONDS = 0.02
COARSE_CLOCK_STEP_SECONDS = 2  # Lustre, for one, keeps whole seconds
_CLOCKS_DIFFER_SECONDS = 600  # at most, between the login node and whatever dates the files

# A running job's file replaces a different copy only after it was left alone for this long.
PAUSE_SECONDS = 5
PAUSE_IF_SHORTER_SECONDS = 300
_ONE_WRITE_BYTES = 4096  # programs buffer at least this much


def wait_for_clock_step(listing: Listing, names: Sequence[str]) -> None:
    """Wait until any further write to these files must give them other times than were listed.

    A file that is read after this, and then still has the listed times, was read unchanged.
    """
    recent_ns = (listing.cluster_time - _CLOCKS_DIFFER_SECONDS) * SECOND_NS
    times = [time for name in names if (time := listing.files[name].ctime_ns) > recent_ns]
    if times:
        is_coarse = all(time % SECOND_NS == 0 for time in times)
        listing.wait_until_older_than(
            COARSE_CLOCK_STEP_SECONDS if is_coarse else FINE_CLOCK_STEP_SECONDS
        )


def wait_for_pause(listing: Listing, names: Sequence[str]) -> None:
    """Give a job that is in the middle of one of these files the time to write more."""
    if ages := [listing.age_seconds(name) for name in names if listing.is_running(name)]:
        listing.wait_until_older_than(PAUSE_SECONDS - min(ages))


def was_just_written(listing: Listing, name: str) -> bool:
    return listing.is_running(name) and listing.age_seconds(name) < PAUSE_SECONDS


def looks_half_written(listing: Listing, name: str, earlier_size: int) -> bool:
    size = listing.files[name].stamp.size
    # A file such as metrics.json is written in one piece, and its length varies by a few digits.
    usual_size = earlier_size * 0.75 if earlier_size <= _ONE_WRITE_BYTES else earlier_size
    is_recent = listing.age_seconds(name) < PAUSE_IF_SHORTER_SECONDS
    return size < usual_size and is_recent and listing.is_running(name)
