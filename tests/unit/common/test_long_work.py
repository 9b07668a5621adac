"""Long work says that it is still running, and work with a time limit ends."""

import time

import psutil
import pytest
from support import wait_until

from ctk.common import messages, process


def test_a_step_in_a_log_keeps_saying_what_it_is_and_how_long_it_has_run(monkeypatch, capsys):
    monkeypatch.setattr(messages, "_SECONDS_BETWEEN_REMINDERS", 0.01)
    shown = []
    with messages.step("Testing the image") as show:
        show("java -version")
        wait_until(lambda: shown.append(capsys.readouterr().err) or "1s" in "".join(shown))
    assert "\n  Testing the image: 1s  java -version\n" in "".join(shown)
    capsys.readouterr()
    time.sleep(0.05)
    assert capsys.readouterr().err == ""


@pytest.mark.linux
@pytest.mark.parametrize("on_line", [None, print])
def test_a_time_limit_ends_all_that_a_program_started(on_line):
    script = "trap '' TERM; setsid sleep 600 & echo $!; wait"
    with pytest.raises(process.TimedOut) as late:
        process.run(["sh", "-c", script], timeout=1, on_line=on_line)
    pid = int(str(late.value).split()[-1])
    wait_until(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie")
