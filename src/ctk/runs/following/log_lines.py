"""Picks one attempt out of a log, and labels the lines of an array's tasks, as the bytes come."""

from __future__ import annotations

import re

from ctk.clusters.schedulers.base import Write
from ctk.jobs.folder import RunFolder

_ATTEMPT_HEADER = re.compile(RunFolder.ATTEMPT_HEADER.pattern.encode())
_MOST_BYTES_HELD = 2048  # of an unfinished line, for each of an array's tasks


class Output:
    """Where the lines of several logs go. No two logs share a line there."""

    def __init__(self, write: Write) -> None:
        self.write = write
        self._line_begun_by: Lines | None = None
        self._is_at_left_edge = True

    def add(self, lines: Lines, text: bytes) -> None:
        if self._line_begun_by is not lines:
            self.end_line()
        # A progress bar writes over its label after each \r, so the label is repeated there too.
        labelled = lines.label.join(text.splitlines(keepends=True)) if lines.label else text
        self.write(lines.label + labelled if self._is_at_left_edge else labelled)
        self._line_begun_by = None if text.endswith(b"\n") else lines
        self._is_at_left_edge = text.endswith((b"\n", b"\r"))

    def end_line(self) -> None:
        if self._line_begun_by:
            self.write(b"\n")
        self._line_begun_by, self._is_at_left_edge = None, True


class Lines:
    """One log on its way to the output."""

    def __init__(self, output: Output, label: str, only_attempt: int | None) -> None:
        self.label = label.encode()
        self._output, self._only_attempt = output, only_attempt
        self._is_wanted = only_attempt is None
        self._held = b""

    def begin_inside_attempt(self) -> None:
        """The first bytes will be from the wanted attempt, though its header is not among them."""
        self._is_wanted = True

    def add(self, block: bytes) -> None:
        if not self.label and self._only_attempt is None:
            self._output.write(block)
            return
        text = self._show_up_to_last_attempt(self._held + block)
        # The last line waits for its end, so that other tasks do not split it, and so that an
        # attempt's header is seen whole. A last \r waits too, since \n may follow.
        end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
        end = max(end, len(text) - _MOST_BYTES_HELD)
        self._show(text[:end])
        self._held = text[end:]

    def flush(self) -> None:
        self._show(self._held)
        self._held = b""
        self._output.end_line()

    def _show_up_to_last_attempt(self, text: bytes) -> bytes:
        """Return the rest. A header is in the middle of a line if the attempt before was killed."""
        start = 0
        for header in _ATTEMPT_HEADER.finditer(text) if self._only_attempt else ():
            self._show(text[start : header.start()])
            start, was_wanted = header.start(), self._is_wanted
            self._is_wanted = header[1].decode() == str(self._only_attempt)
            if was_wanted and not self._is_wanted:
                self._output.end_line()
        return text[start:]

    def _show(self, text: bytes) -> None:
        if text and self._is_wanted:
            self._output.add(self, text)
