"""The user's own machine."""

import copy
import os
import shutil
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

from support.host import USER_PATH
from support.layout import CACHE, LAPTOP_DIR, LAPTOP_UID, LAPTOP_USER
from support.user import CtkUser


class Laptop(CtkUser):
    """`project`, `folder` and `home` have the same paths for pytest as for the laptop's user."""

    # With no PID namespace to enter, a started process is the command itself and gets signals.
    namespaces = ("--mount", "--uts", "--ipc")

    def __init__(self):
        folder = Path(tempfile.mkdtemp(prefix="t", dir=LAPTOP_DIR / "tests"))
        folder.chmod(0o755)
        super().__init__(
            "laptop", LAPTOP_USER, folder=folder, cache=CACHE, home=LAPTOP_DIR / "home"
        )
        # Short, because it holds sockets. Private, so that tests share no SSH connection.
        self.runtime_dir = Path("/run/user", folder.name)
        self.path(self.runtime_dir).mkdir(mode=0o700, parents=True)
        os.chown(self.path(self.runtime_dir), LAPTOP_UID, LAPTOP_UID)
        self.env["XDG_RUNTIME_DIR"] = str(self.runtime_dir)
        self._hidden_files = ()

    def sh(self, script, **options):
        """Run a script in bash, with `env` as it is."""
        return self.run(["bash", "-c", script], **options)

    def with_real_processors(self):
        """The same user, whose programs see this machine's processors instead of 48."""
        other = copy.copy(self)
        other._hidden_files += ("/etc/ld.so.preload",)
        return other

    def hide_program(self, name):
        """From this user's commands alone, so the test need not be exclusive."""
        paths = [f"{folder}/{name}" for folder in USER_PATH.split(":")]
        self._hidden_files += tuple(path for path in paths if self.path(path).exists())

    def _before_dropping_root(self):
        if not self._hidden_files:
            return []
        hide = "".join(f"mount --bind /dev/null {file} && " for file in self._hidden_files)
        return ["unshare", "--mount", "--propagation=slave", "sh", "-c", f'{hide}exec "$@"', "sh"]

    def disconnect(self):
        """End the shared SSH connections whose sockets are in `runtime_dir`."""
        runtime_dir = self.path(self.runtime_dir)
        for path in [path for path in runtime_dir.rglob("*") if path.is_socket()]:
            socket = self.runtime_dir / path.relative_to(runtime_dir)
            ssh = ["/usr/bin/ssh", "-S", socket, "-O", "exit", "testcluster"]
            self.run(ssh, check=False, cwd="/", timeout=30)

    def close(self):
        super().close()
        self.disconnect()
        self._end_background_processes()
        shutil.rmtree(self.path(self.runtime_dir), ignore_errors=True)
        if not os.environ.get("CTK_TEST_KEEP"):
            shutil.rmtree(self.folder, ignore_errors=True)

    def _end_background_processes(self):
        mark = f"XDG_RUNTIME_DIR={self.runtime_dir}\0".encode()
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if process.stat().st_uid == LAPTOP_UID and mark in _environment(process):
                    os.kill(int(process.name), signal.SIGKILL)


def _environment(process):
    return (process / "environ").read_bytes()
