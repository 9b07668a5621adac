"""Marks the unit tests that run the cluster's scripts, and keeps all of them from real sites."""

import os
import shutil

import pytest

from ctk.clusters import site

# `ssh -G` only prints settings.
GUARD = """#!/bin/sh
case " $* " in
    *" -G "*) ;;
    {real_hosts}) echo "$*" >>'{attempts}'; exit 255 ;;
esac
exec '{ssh}' "$@"
"""


def pytest_itemcollected(item):
    if "sim" in item.fixturenames:
        item.add_marker(pytest.mark.linux)


@pytest.fixture(scope="session")
def guarded_ssh(tmp_path_factory):
    """A folder with a stand-in for ssh, which notes and refuses the built-in sites' hosts."""
    folder = tmp_path_factory.mktemp("guarded-ssh")
    hosts = {site.read(name).get("host") for name in site.built_in_names()} - {None}
    patterns = "|".join(f"*{host}*" for host in hosts)
    script = GUARD.format(
        real_hosts=patterns, attempts=folder / "attempts", ssh=shutil.which("ssh")
    )
    (folder / "ssh").write_text(script)
    (folder / "ssh").chmod(0o755)
    return folder


@pytest.fixture(autouse=True)
def no_real_site(guarded_ssh, monkeypatch):
    """Many tests make a profile for a built-in site, whose host name is a real one."""
    attempts = guarded_ssh / "attempts"
    attempts.write_text("")
    monkeypatch.setenv("PATH", str(guarded_ssh), prepend=os.pathsep)
    yield
    assert not attempts.read_text(), "the test tried to connect to a real site"
