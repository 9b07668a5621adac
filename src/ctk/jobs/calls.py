"""Finds the programs that a command starts, also behind `uv run` and in shell scripts."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path, PurePosixPath

from ctk.common import python_imports, userfiles
from ctk.common.shell_scripts import Reader, Statement, Word

_MOST_SCRIPTS_READ = 50
_SHELLS = ("bash", "sh", "zsh", "source", ".")
_PROGRAMS = {"ds": "deepspeed", "mpiexec": "mpirun", "accelerate-launch": "accelerate"}
_PROGRAMS |= {name: name for name in ("torchrun", "deepspeed", "mpirun")}
_MODULES = {
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torchrun",
    "accelerate.commands.launch": "accelerate",
}

# The programs that only run another, with a pattern for those of their options that take a value.
_WRAPPERS = {
    "exec": "",
    "time": "",
    "nohup": "",
    "timeout": "-[ks]",
    "env": "-u",
    "stdbuf": "-[ioe]",
    "uv run": "-p|--(with.*|(no-|only-)?(extra|group)|package|project|python|directory|env-file)",
    "poetry run": "",
    "pixi run": "-e|--environment",
    "conda run": "-[np]|--name|--prefix",
    "srun": "-[^lKuvQOk-]|--(?!label|unbuffered|exclusive|overlap|exact|pty|kill-on|overcommit|"
    "verbose|quiet|no-kill|preserve-env|whole).*",
    "apptainer exec": "-[BHWo]|--(bind|mount|env|env-file|home|pwd|cwd|workdir|overlay)",
}


@dataclass(frozen=True)
class Call:
    """One program with its arguments."""

    words: list[Word]
    statement: Statement  # of the outermost script, or of the command itself
    wrappers: dict[str, list[Word]] = field(default_factory=dict)  # each with its own options
    variables: dict[str, Word] = field(default_factory=dict)  # set for this program alone
    is_whole_command: bool = True  # or it is one of a shell script's statements

    @property
    def program(self) -> str:
        return PurePosixPath(self.words[0].text).name if self.words else ""

    @property
    def is_python(self) -> bool:
        return bool(re.fullmatch(r"python[0-9.]*|.*\.py", self.program))

    @property
    def launcher(self) -> str | None:
        """The launcher that this is: torchrun, accelerate, deepspeed or mpirun."""
        texts = [word.text for word in self.words]
        if self.program == "accelerate":
            return "accelerate" if texts[1:2] == ["launch"] else None
        if self.is_python:
            modules = (texts[at + 1] for at, text in enumerate(texts[:-1][:4]) if text == "-m")
            return _MODULES.get(next(modules, ""))
        return _PROGRAMS.get(self.program)

    @property
    def script_position(self) -> int | None:
        """Where the words name a Python file, or a module after -m."""
        if not (self.is_python or self.launcher):
            return None
        for position, word in enumerate(self.words):
            before = self.words[position - 1].text if position else ""
            if word.text.endswith(".py"):
                return position
            if before in ("-m", "--module") and word.text not in (*_MODULES, "mpi4py"):
                return None if word.text.startswith("-") else position
            if word.text == "-c" and not self.launcher:
                break
        return None

    @property
    def script(self) -> str | None:
        position = self.script_position
        return None if position is None else self.words[position].text

    def python_file(self, folders: Sequence[Path]) -> Path | None:
        if not self.script:
            return None
        if self.script.endswith(".py"):
            return first_file(self.script, folders)
        return python_imports.main_file(self.script, folders)


def in_command(words: Sequence[str], folders: Sequence[Path]) -> list[Call]:
    """List what a command runs. The shell scripts that it names are looked for in `folders`."""
    statement = Statement(1, False, [Word.of(word) for word in words])
    return list(_Finder(folders).calls(Call(statement.words, statement)))


def in_script(text: str) -> list[Call]:
    """List the statements of this one script. Those that only set variables have no words."""
    finder = _Finder(folders=[])
    return [
        call
        for statement in finder.reader.statements(text)
        for call in finder.calls(Call(statement.words, statement, {}, statement.variables))
    ]


def options_in(words: Sequence[Word]) -> dict[str, Word | None]:
    """Read `--name=value` and `--name value`. Each name is spelt with dashes, not underscores."""
    options: dict[str, Word | None] = {}
    for word, following in zip(words, [*words[1:], None], strict=False):
        name, equals, value = re.sub(r"^(-[a-zA-Z])(?=\d)", r"\1=", word.text).partition("=")
        if not name.startswith("-"):
            continue
        if equals:
            following = Word.of(value) if word.is_known else word
        elif following and following.text.startswith("-"):
            following = None
        options[name.replace("_", "-")] = following
    return options


class _Finder:
    def __init__(self, folders: Sequence[Path]) -> None:
        self.reader, self._folders, self._scripts_read = Reader(), folders, 0

    def calls(self, call: Call) -> Iterator[Call]:
        call = _unwrap(call)
        if self._scripts_read >= _MOST_SCRIPTS_READ:
            yield call
        elif (code := _inline_code(call)) is not None:
            yield from self._calls_in(code, call, may_be_whole=True)
        elif (name := shell_script_of(call)) and (path := first_file(name, self._folders)):
            yield replace(call, is_whole_command=False)
            if path.stat().st_size <= python_imports.MAX_SOURCE_BYTES:
                text = userfiles.read_text(path, errors="replace")
                yield from self._calls_in(text, call, may_be_whole=False)
        else:
            yield call

    def _calls_in(self, text: str, outer: Call, *, may_be_whole: bool) -> Iterator[Call]:
        self._scripts_read += 1
        statements = list(self.reader.statements(text))
        is_whole = may_be_whole and outer.is_whole_command and len(statements) == 1
        for statement in statements:
            is_conditional = statement.is_conditional or outer.statement.is_conditional
            inner = replace(
                outer,
                words=statement.words,
                statement=replace(
                    outer.statement,
                    is_conditional=is_conditional,
                    redirects=[*outer.statement.redirects, *statement.redirects],
                ),
                variables=outer.variables | statement.variables,
                is_whole_command=is_whole and not is_conditional,
            )
            yield from self.calls(inner)


def shell_script_of(call: Call) -> str | None:
    if call.program in _SHELLS:
        return next((word.text for word in call.words[1:] if not word.text.startswith("-")), None)
    return call.words[0].text if call.program.endswith((".sh", ".sbatch", ".slurm")) else None


def _inline_code(call: Call) -> str | None:
    texts = [word.text for word in call.words]
    if call.program == "eval":
        return " ".join(texts[1:])
    if call.program in _SHELLS:
        for option, code in pairwise(texts[1:4]):
            if re.fullmatch(r"-[a-z]*c", option):
                return code
    return None


def _unwrap(call: Call) -> Call:
    while call.words:
        program = "apptainer" if call.program == "singularity" else call.program
        two_words = " ".join([program, *(word.text for word in call.words[1:2])])
        name = two_words if two_words in _WRAPPERS else program
        if name not in _WRAPPERS:
            break
        words, end, variables = call.words[len(name.split()) :], 0, dict(call.variables)
        while end < len(words):
            text = words[end].text
            if name == "env" and re.match(r"\w+=", text) and words[end].is_known:
                variables[text.partition("=")[0]] = Word.of(text.partition("=")[2])
            elif name == "srun" and text.startswith("$") and text.endswith(("ARGS", "OPTS")):
                pass  # options that were not set in this script
            elif not text.startswith("-") or (name == "uv run" and text in ("-m", "--module")):
                break
            end += 2 if "=" not in text and re.fullmatch(_WRAPPERS[name], text) else 1
        if name in ("apptainer exec", "timeout"):
            end += 1  # the image, or the time
        rest = words[end:]
        if name == "uv run" and rest and rest[0].text in ("-m", "--module"):
            rest = [Word.of("python"), Word.of("-m"), *rest[1:]]
        wrappers = call.wrappers | {name: words[:end]}
        call = replace(call, words=rest, wrappers=wrappers, variables=variables)
    return call


def first_file(name: str, folders: Sequence[Path]) -> Path | None:
    name = re.sub(r".*\$[^/]*/", "", name)  # as in "$(dirname "$0")/train.py"
    if name.startswith("/"):  # a path in the container, not on this machine
        return None
    paths = (Path(os.path.normpath(folder / name)) for folder in folders)
    return next(filter(os.path.isfile, paths), None)
