"""Marks for single cases of a parametrized test."""

import pytest


def only_in_full(*cases):
    """Cases that `ci/test --full` adds to those of the usual run."""
    return [pytest.param(*_as_tuple(case), marks=pytest.mark.full) for case in cases]


def _as_tuple(case):
    return case if isinstance(case, tuple) else (case,)
