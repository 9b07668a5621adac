"""Marks the unit tests that run the cluster's scripts through the stand-in for Slurm."""

import pytest


def pytest_itemcollected(item):
    if "sim" in item.fixturenames:
        item.add_marker(pytest.mark.linux)
