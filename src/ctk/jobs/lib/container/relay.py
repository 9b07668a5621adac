"""relay.py LABEL COPY HELD NOISE

Copies its input to the file COPY, and to its output with LABEL before each line.

When one rank fails, the others usually print a traceback too, and so does their launcher. So from a
line that matches NOISE, the output goes to the file HELD instead. If no rank has failed a little
later, it was no failure and is shown. Otherwise failure.sh shows only the first failing rank's.

This runs in the user's image, so it has to work with Python 3.6.
"""

import os
import re
import select
import sys
import time
from contextlib import suppress
from pathlib import Path

SECONDS_FOR_A_LINE = 0.2  # after that, a part of a line is shown, such as a progress bar
SECONDS_HELD = 10
ATOMIC_BYTES = select.PIPE_BUF  # the most that one write keeps apart from other ranks' writes


class Relay:
    def __init__(self, label: bytes, held: Path, noise: bytes) -> None:
        self.label, self.held, self.noise = label, held, re.compile(noise) if noise else None
        self.torch_label = label.replace(b" ", b"") + b": "  # PyTorch's own, in tracebacks
        self.is_at_left_edge = True
        self.held_until = 0.0  # not while it is 0

    def add(self, text: bytes) -> None:
        batch = b""
        for line in text.splitlines(keepends=True):
            starts_noise = not self.held_until and self.noise and self.noise.search(line)
            if starts_noise or len(batch) + len(self.label) + len(line) > ATOMIC_BYTES:
                self.write(batch)
                batch = b""
            if starts_noise:
                self.held_until = time.monotonic() + SECONDS_HELD
            batch += self.labelled(line)
        self.write(batch)

    def labelled(self, line: bytes) -> bytes:
        needs_label = self.label and self.is_at_left_edge and line != b"\r"
        self.is_at_left_edge = line.endswith((b"\n", b"\r"))
        if not needs_label:
            return line
        is_labelled = line.startswith(self.torch_label)
        return self.label + (line[len(self.torch_label) :] if is_labelled else line)

    def write(self, text: bytes) -> None:
        if text and not (self.held_until and append(self.held, text)):
            show(text)

    def release_if_due(self) -> None:
        if not self.held_until or time.monotonic() < self.held_until:
            return
        if self.label and any(self.held.parent.glob("rank_failur[e]")):  # a pattern, because of NFS
            self.held_until += SECONDS_HELD
            return
        self.held_until = 0
        with suppress(OSError):
            show(self.held.read_bytes())
            self.held.unlink()


def show(text: bytes) -> None:
    with suppress(OSError):  # a full disk must not end the rank
        sys.stdout.buffer.write(text)
        sys.stdout.buffer.flush()


def append(path: Path, text: bytes) -> bool:
    with suppress(OSError), path.open("ab") as file:
        file.write(text)
        file.flush()
        return True
    return False


def main(label: str, copy: str, held: str, noise: str) -> None:
    relay = Relay(label.encode(), Path(held), noise.encode())
    unfinished, shown_by = b"", 0.0
    with Path(copy).open("ab", buffering=0) as log:
        with suppress(OSError):
            Path(os.path.realpath("/proc/self/fd/0")).unlink()  # end_relay waits for this
        while True:
            timeout = SECONDS_FOR_A_LINE if unfinished or relay.held_until else None
            if select.select([0], [], [], timeout)[0]:
                block = os.read(0, 1 << 16)
                if not block:
                    break
                with suppress(OSError):
                    log.write(block)
                lines, newline, rest = (unfinished + block).rpartition(b"\n")
                relay.add(lines + newline)
                if newline or not unfinished:
                    shown_by = time.monotonic() + SECONDS_FOR_A_LINE
                unfinished = rest
            if unfinished and (time.monotonic() >= shown_by or len(unfinished) > 1 << 20):
                relay.add(unfinished)
                unfinished = b""
            relay.release_if_due()
    relay.add(unfinished)
    if label and not relay.is_at_left_edge:
        relay.add(b"\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
