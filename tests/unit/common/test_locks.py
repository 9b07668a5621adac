import fcntl
import threading
import time

import pytest

from ctk.common import locks


def test_a_lock_keeps_others_out_until_it_is_left(tmp_path):
    path = tmp_path / "new/lock"
    with locks.exclusive(path):
        with pytest.raises(TimeoutError), locks.exclusive(path, seconds=0):
            pass
        assert locks.is_held(path)
    assert not locks.is_held(path)
    with locks.exclusive(path, seconds=0):
        assert locks.is_held(path)


def test_a_waiter_says_so_and_locks_the_new_file_if_the_holder_deletes_its_own(tmp_path, capsys):
    path, seen = tmp_path / "lock", []

    def wait():
        with locks.exclusive(path, waiting_for="the holder"):
            seen.append(locks.is_held(path))

    waiter = threading.Thread(target=wait)
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        waiter.start()
        said, deadline = "", time.monotonic() + 20
        while "\n" not in said and time.monotonic() < deadline:
            time.sleep(0.05)
            said += capsys.readouterr().err
        assert not seen
        path.unlink()
    waiter.join()
    assert said == "Waiting for the holder ...\n"
    assert seen == [True]
