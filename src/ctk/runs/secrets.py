"""Finds the secrets in a run's variables, command and code, for files that get passed on."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from ctk.builds.preflight.job import SEARCH_VARIABLE

MARK = "\0"  # on both sides of a variable's name, in a word. No real word has this character
REMOVED = "REMOVED"

_PRIVATE_FILES = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", "_netrc", ".pypirc", ".npmrc"),
    *(".git-credentials", ".pgpass", ".s3cfg", "kaggle.json", "*.p12", "*.pfx"),
)
_SAMPLE_ENDINGS = (".example", ".sample", ".template")
_PRIVATE_FOLDERS = {".aws", ".ssh", ".gnupg", ".kube"}
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:\s|\\n)+[\w+/]{4}")

_SECRET_WORD = (
    r"(?:passw(?:or)?d|passphrase|secret|api[_-]?key|^(?:--)?token"
    r"|(?<!use[_-])(?:hf|auth|access|api)[_-]?token)"
)
# A value under the first kind of name is a secret. One under the second may be, or may be an
# ordinary word of the code, as in METRIC_KEY=val_loss.
_PASSWORD_NAME = re.compile(rf"(?i){_SECRET_WORD}$")
_KEY_NAME = re.compile(
    r"(?i)(?:token|credentials?|(?:^|[^a-z])(?:key|pat|auth|pass|pwd))$"
    rf"|{_SECRET_WORD}[_-](?!(?:path|file|dir|name|size)$)"
)
_SWITCH = re.compile(r"(?i)\d?|true|false|yes|no|none|null")
_RANDOM_TEXT = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-][\w+/=.~-]{15,}")
# Group 1 of each is the secret. These are strict, since a match changes the user's code.
_PATTERNS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"://([^\s/:@'\"{}$<>%\\]*:[^\s/@'\"{}$<>\\]+|[\w-]{20,})@[\w.-]+",
        r"(?i)[?&](?:\w*token|api_?key|secret|password|sig|[\w-]*signature)=([\w.%~+-]{8,})",
        r"\b((?:hf_|gh[pousr]_)[A-Za-z0-9]{30,}|AKIA[A-Z0-9]{16}\b|AIza[\w-]{35})",
        r"(?<![\w-])((?:github_pat_|glpat-|pypi-Ag|wandb_v1_|xox[abp]-|sk-)(?=[\w-]*\d)[\w-]{20,})",
        r"hooks\.slack\.com/services/([A-Za-z0-9/]{20,})",
        r"(?i)(?:(?:api|access|secret)[_-]?key|(?:hf|auth|access|api)[_-]?token|secret|password"
        r"|login\(key)['\"]?[ \t]*[=: ][ \t]*['\"]?"
        r"((?=[a-z+/]*\d)[a-z0-9][a-z0-9+/]{23,})(?![\w(.])",
    )
]
_SHORTEST_KNOWN = 8  # a shorter value is in too many other words


def is_private_file(name: str, text: str) -> bool:
    path = PurePosixPath(name)
    is_named = any(fnmatchcase(path.name, pattern) for pattern in _PRIVATE_FILES)
    return (
        (is_named and not name.endswith(_SAMPLE_ENDINGS))
        or not _PRIVATE_FOLDERS.isdisjoint(path.parts)
        or bool(_PRIVATE_KEY.search(text))
    )


class Secrets:
    """Those of one run. `wanted` names the variables that whoever repeats the run has to set."""

    def __init__(
        self, declared: Sequence[str], given: Mapping[str, str], from_files: Mapping[str, str]
    ) -> None:
        """The arguments are what --secret, --env and --env-file gave."""
        self.wanted = dict.fromkeys(declared, "a secret of the run")
        self._known: set[str] = set()
        self._in_words: dict[str, str] = {}
        for name in declared:
            self._learn(os.environ.get(name, ""))
        for name, value in {**from_files, **given}.items():
            is_named = _PASSWORD_NAME.search(name) or _KEY_NAME.search(name)
            if found := self.found_in(value):
                self.wanted.setdefault(name, "its value held a secret")
                self._learn(*found)
            elif is_named and not _SWITCH.fullmatch(value):
                self.wanted.setdefault(name, "its name is that of a secret")
                if _PASSWORD_NAME.search(name) or _RANDOM_TEXT.fullmatch(value):
                    self._learn(value)
            # The PATH of another person's shell must not take the place of the container's.
            elif name not in given and not SEARCH_VARIABLE.fullmatch(name):
                self.wanted.setdefault(name, "it came from an env file")

    def found_in(self, text: str) -> list[str]:
        """Longest first, since one may hold another."""
        found = {value for value in self._known if value in text}
        found.update(match[1] for pattern in _PATTERNS for match in pattern.finditer(text))
        return sorted(found, key=len, reverse=True)

    def without(self, text: str) -> str:
        for secret in self.found_in(text):
            text = text.replace(secret, REMOVED)
        return text

    def marked(self, words: Sequence[str]) -> list[str]:
        """Put a variable's name, between two MARKs, in the place of each secret of a command."""
        marked = []
        for before, word in zip(["", *words], words, strict=False):
            has_value = word.count("=") == 1 or (word.startswith("-") and "=" in word)
            option, _, value = word.partition("=") if has_value else ("", "", word)
            option = option or (before if before.startswith("-") and "=" not in before else "")
            is_password = _PASSWORD_NAME.search(option) and not _SWITCH.fullmatch(value)
            is_key = _KEY_NAME.search(option) and _RANDOM_TEXT.fullmatch(value)
            if (is_password or is_key) and not value.startswith("-"):
                self._learn(value)
                word = word.removesuffix(value) + self._mark(value, f"the value of {option}")
            else:
                for secret in self.found_in(word):
                    word = word.replace(secret, self._mark(secret, "a part of the command"))
            marked.append(word)
        return marked

    def hidden(self, words: Sequence[str]) -> list[str]:
        """Put REMOVED in the place of each secret of a command."""
        return [re.sub(rf"{MARK}\w+{MARK}", REMOVED, word) for word in self.marked(words)]

    def _mark(self, secret: str, meaning: str) -> str:
        name = self._in_words.setdefault(secret, f"SECRET_{len(self._in_words) + 1}")
        self.wanted.setdefault(name, meaning)
        return f"{MARK}{name}{MARK}"

    def _learn(self, *values: str) -> None:
        """Look for these everywhere else too. An ordinary word or a path is not looked for."""
        for value in map(str.strip, values):
            if len(value) >= _SHORTEST_KNOWN and not re.fullmatch(r"[a-z]{,11}|[/<].*", value):
                self._known.add(value)
