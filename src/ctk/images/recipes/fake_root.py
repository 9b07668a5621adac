"""Starts a command as a pretended root, or as nobody: `python fake_root.py root|nobody COMMAND...`

A build runs in a user namespace with a single id, so it needs no subuid entries and every file that
it makes belongs to the user. There, dpkg's calls to change a file's owner would fail. A seccomp
filter answers them with success instead, which is harmless because all files of an image belong to
root. Unlike fakeroot, it does not depend on the image's C library.

This file runs as a script, so it imports nothing of ctk.
"""

import ctypes
import os
import signal
import struct
import sys
from contextlib import suppress
from pathlib import Path

NOBODY = 65534

# The audit code of the architecture; then the numbers of *chown*, set*id and setgroups.
_SYSCALLS = {
    "x86_64": (0xC000003E, (92, 93, 94, 260, 105, 106, 113, 114, 116, 117, 119)),
    "aarch64": (0xC00000B7, (54, 55, 143, 144, 145, 146, 147, 149, 159)),
}
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _SUCCEED_WITHOUT_DOING = 0x7FFF0000, 0x00050000
_SET_PDEATHSIG, _SET_SECCOMP, _SET_NO_NEW_PRIVS, _SECCOMP_FILTER = 1, 22, 38, 2
_NEW_USER_NAMESPACE = 0x10000000

_libc = ctypes.CDLL(None, use_errno=True)


def _prctl(*arguments: int) -> None:
    words = [ctypes.c_ulong(word) for word in (*arguments, 0, 0, 0, 0)[:5]]
    if _libc.prctl(*words):
        raise OSError(ctypes.get_errno(), "prctl failed")


def _pretend_to_change_owners() -> None:
    architecture, calls = _SYSCALLS[os.uname().machine]
    program = [
        (_LOAD, 0, 0, 4),
        (_JUMP_IF_EQUAL, 0, len(calls) + 1, architecture),
        (_LOAD, 0, 0, 0),
        *((_JUMP_IF_EQUAL, len(calls) - index, 0, call) for index, call in enumerate(calls)),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _SUCCEED_WITHOUT_DOING),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(code)))
    _prctl(_SET_NO_NEW_PRIVS, 1)
    _prctl(_SET_SECCOMP, _SECCOMP_FILTER, ctypes.addressof(header))


def _become_nobody() -> None:
    uid, gid = os.geteuid(), os.getegid()
    if _libc.unshare(_NEW_USER_NAMESPACE):
        raise OSError(ctypes.get_errno(), "cannot make a user namespace")
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{NOBODY} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{NOBODY} {gid} 1")


def _supervise(command: list[str]) -> int:
    """Run the command, and pass a request to stop on to all that it has started.

    With --fakeroot, Apptainer starts itself again as a child, and does not pass signals on to that.
    """

    def stop(*_: object) -> None:
        for member in _descendants(os.getpid()):
            with suppress(ProcessLookupError):
                os.kill(member, signal.SIGTERM)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    child = os.posix_spawn(command[0], command, os.environ, setsigdef=ignored_by_python)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return status if status >= 0 else 128 - status


def _descendants(pid: int) -> list[int]:
    family = [pid]
    for member in family:
        with suppress(OSError):  # it has ended meanwhile
            for thread in Path(f"/proc/{member}/task").iterdir():
                family += map(int, (thread / "children").read_text().split())
    return family[1:]


if __name__ == "__main__":
    role, *command = sys.argv[1:]
    if role == "root":
        _pretend_to_change_owners()
    elif os.geteuid() == 0:
        _become_nobody()
    os.umask(0o022)
    _prctl(_SET_PDEATHSIG, signal.SIGTERM)  # so that a killed build leaves nothing running
    sys.exit(_supervise(command))
