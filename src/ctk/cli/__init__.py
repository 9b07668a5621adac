"""The `ctk` command. It parses and prints; the work is done by the Python API."""

from __future__ import annotations

import atexit
import errno
import gc
import os
import signal
import sys
from typing import NoReturn

from ctk.common import messages
from ctk.common.errors import CtkError

_INTERRUPTED = 128 + signal.SIGINT


def main() -> None:
    if sys.getfilesystemencoding() != "utf-8" and not sys.flags.utf8_mode:
        # Scripts, records and the cluster all speak UTF-8, whatever this terminal's locale.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    gc.set_threshold(200_000)  # start-up makes many objects and no garbage
    atexit.register(gc.freeze)  # or Python searches all of them for garbage before it exits
    # Otherwise pydantic reads the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # Being told to stop cleans up just as Ctrl-C does.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        from ctk.cli.app import run_command_line

        run_command_line(sys.argv[1:])
    except CtkError as error:
        _fail(str(error), error.exit_code)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except OSError as error:
        _fail(_describe(error), 1)


def _describe(error: OSError) -> str:
    cause = f"{error.filename}: {error.strerror}." if error.filename else f"{error}."
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{cause}\nFree some space (`ctk gc` helps), then run the same command again."
    return cause


def _fail(message: str, exit_code: int) -> NoReturn:
    if os.environ.get("CTK_TRACEBACK"):
        raise
    messages.error(message)
    sys.exit(exit_code)
