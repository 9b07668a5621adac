"""Scripts on a connection that may die, and logins that fail. The bed tests the real OpenSSH."""

import os
import tempfile
from types import SimpleNamespace

import pytest

import ctk
from ctk.clusters import login, profile, session, sockets, ssh
from ctk.clusters.cluster import Cluster
from ctk.clusters.host import Host, Script
from ctk.common import locks
from ctk.common.errors import LoginRefused, Unreachable

FAILING_SSH = """#!/bin/bash
case " $* " in
    *" -G "*) exit 0 ;;
    *" -f "*) echo "$*" >>"${0%/*}/logins" && cat "${0%/*}/error" >&2 ;;
esac
exit 255
"""


@pytest.fixture
def script(tmp_path):
    def write(text):
        (tmp_path / "script.sh").write_text(text)
        return Script(tmp_path / "script.sh")

    return write


@pytest.fixture
def failing(project, tmp_path, monkeypatch):
    """The cluster `far`, whose every login fails with the text in `error`."""
    (tmp_path / "ssh").write_text(FAILING_SSH)
    (tmp_path / "ssh").chmod(0o755)
    (tmp_path / "logins").touch()
    clock = SimpleNamespace(now=0, time=None)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("SSH_ASKPASS_REQUIRE", raising=False)
    monkeypatch.setattr(sockets, "_folders", lambda: [tmp_path / "sockets"])
    monkeypatch.setattr(login, "_failures", {})
    monkeypatch.setattr(login, "time", SimpleNamespace(monotonic=lambda: clock.now))
    profile.save("far", {"host": "far.invalid"})

    def connect(at=0, **options):
        """Try as a new command of the same process would, and return the count of logins."""
        clock.now = at
        with pytest.raises(Unreachable):
            Cluster("far").host.connect(**options)
        return len((tmp_path / "logins").read_text().splitlines())

    return SimpleNamespace(error=tmp_path / "error", logins=tmp_path / "logins", connect=connect)


def test_a_silent_script_goes_on_while_the_connection_answers(script, tmp_path, monkeypatch):
    monkeypatch.setattr(session, "SECONDS_OF_SILENCE", 0)
    host, checked = Host("here"), tmp_path / "checked"
    host.check_connection = checked.touch

    assert host.call(script(f"until [[ -e {checked} ]]; do sleep 0.01; done; echo ok")) == "ok\n"


def test_much_on_all_three_pipes_needs_no_disk(script, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/nonexistent")
    sent = b"0123456789\n" * 100_000

    with pytest.raises(ctk.CtkError, match=r"0123456789\n  the cause$"):
        Host("here").call(
            script("cat >&2; echo the cause >&2; exit 1"), feed=lambda pipe: pipe.write(sent)
        )
    echoed = Host("here").call(script("cat"), feed=lambda pipe: pipe.write(sent))

    assert echoed == sent.decode()


def test_a_refused_login_is_not_repeated_unless_the_user_asks(failing):
    failing.error.write_text("me@far: Permission denied (keyboard-interactive).")

    assert failing.connect(may_ask=False) == 1
    assert failing.connect(at=10_000) == 1
    login._failures.clear()  # as in the next command
    assert failing.connect(may_ask=False) == 1
    assert failing.connect() == 2
    with pytest.raises(LoginRefused, match="ctk cluster login far"):
        ctk.login("far")
    assert failing.connect() == 3


def test_other_failures_are_repeated_ever_later(failing):
    failing.error.write_text("ssh: connect to host far port 22: Network is unreachable")
    moments = [0, 0.9, 1, 2.9, 3, 7, 15, 31, 63, 122, 123]

    assert [failing.connect(at) for at in moments] == [1, 1, 2, 2, 3, 4, 5, 6, 7, 7, 8]


def test_a_quick_login_never_asks_and_does_not_hold_up_one_that_may(failing, monkeypatch):
    monkeypatch.setattr(login, "_is_at_terminal", lambda: True)
    failing.error.write_text("ssh: Could not resolve hostname far")

    assert [failing.connect(at, may_ask=False) for at in (0, 59)] == [1, 1]
    assert failing.connect(at=59) == 2
    logins = failing.logins.read_text().splitlines()
    assert ["BatchMode=yes" in words for words in logins] == [True, False]


def test_a_quick_login_does_not_wait_for_another_ctks_prompt(failing, monkeypatch):
    monkeypatch.setattr(ssh, "_SECONDS_WITHOUT_ASKING", 0.3)

    with locks.exclusive(sockets.place_for(f"{Cluster('far').host._key}.lock")):
        assert failing.connect(may_ask=False) == 0


class _Shared(Host):
    """This machine, as if it were behind a shared connection. Each shell notes its start."""

    def __init__(self, starts):
        super().__init__("here")
        self.connection, self._starts = "first", starts

    def command(self, words, *, terminal=False):
        return ["bash", "-c", f"echo {self.connection} >>{self._starts}; exec bash"]

    command_if_connected = command


def test_a_shell_started_ahead_serves_the_next_call_only(script, tmp_path):
    host = _Shared(tmp_path / "starts")

    with host.shell_ahead():
        early = host._ahead[0][0].pid
        assert host.call(script("echo $$")) == f"{early}\n"
        assert host.call(script("echo $$")) != f"{early}\n"

    assert (tmp_path / "starts").read_text().split() == ["first", "first"]


@pytest.mark.parametrize("what", ["it has ended", "the connection is another", "no call comes"])
def test_a_shell_started_ahead_is_dropped_if(what, script, tmp_path):
    host = _Shared(tmp_path / "starts")

    with host.shell_ahead():
        early = host._ahead[0][0]
        if what == "it has ended":
            early.kill()
            early.wait()
        elif what == "the connection is another":
            host.connection = "second"
        if what != "no call comes":
            assert int(host.call(script("echo $$"))) != early.pid

    assert early.returncode is not None
