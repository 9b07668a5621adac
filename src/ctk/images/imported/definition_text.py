"""Skims a definition file for its build arguments and for the files that it reads."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass

from ctk.common import messages, userfiles
from ctk.common.errors import UsageError

_ARGUMENT = re.compile(r"{{\s*(\w+)\s*}}")
_STAGE_START = re.compile(r"(?im)^(?=bootstrap:)")
_BOOTSTRAP = re.compile(r"(?im)^bootstrap:\s*(\S+)")
_FROM = re.compile(r"(?im)^([^\S\n]*from:\s*)(?=[^#\s])([^#\n]*[^#\s])")
_SECTION = re.compile(r"(?m)^[ \t]*%(?P<name>\w+)(?P<options>.*)\n?(?P<body>(?:(?![ \t]*%).*\n?)*)")
_COPY = re.compile(r'(?m)^[ \t]*(?:"(?P<quoted>[^"\n]+)"|(?P<bare>[^\s#]+))[ \t]*(?P<to>[^\s#]*)')
_FROM_A_FILE = ("localimage", "oci", "oci-archive", "docker-archive")


def argument_names(text: str) -> set[str]:
    return set(_ARGUMENT.findall(text))


def fill(text: str, values: Mapping[str, str]) -> str:
    if (
        sum(len(values.get(name, "")) for name in _ARGUMENT.findall(text))
        > userfiles.MAX_FILE_BYTES
    ):
        raise UsageError(
            f"the build arguments add more than {messages.size(userfiles.MAX_FILE_BYTES)} to the "
            "definition file.",
            "Put long text in a file, and copy that with %files.",
        )
    return _ARGUMENT.sub(lambda match: values.get(match[1], match[0]), text)


def stages(text: str) -> list[Stage]:
    return [Stage(_with_defaults(part)) for part in _STAGE_START.split(text)[1:]]


@dataclass(frozen=True)
class Stage:
    text: str

    @property
    def bootstrap(self) -> str:
        match = _BOOTSTRAP.search(self.text)
        return match[1].lower() if match else ""

    @property
    def base_file(self) -> str | None:
        match = _FROM.search(self.text)
        return match[2].partition(":")[0] if match and self.bootstrap in _FROM_A_FILE else None

    @property
    def downloads_base(self) -> bool:
        return self.bootstrap not in ("scratch", *_FROM_A_FILE)

    @property
    def sections(self) -> set[str]:
        return {section["name"] for section in _SECTION.finditer(self.text)}

    @property
    def copies(self) -> list[tuple[str, str]]:
        """Each source on the building machine, and its destination."""
        return [
            (copy["quoted"] or copy["bare"], copy["to"])
            for section in filter(_copies_from_host, _SECTION.finditer(self.text))
            for copy in _COPY.finditer(section["body"])
        ]

    def relocated(self, root: str) -> str:
        """Return the text for a machine that has this one's files under `root`."""

        def move_copy(copy: re.Match[str]) -> str:
            source = copy["quoted"] or copy["bare"]
            if not source.startswith("/"):
                return copy[0]
            same_place = f"{posixpath.dirname(source)}/" if re.search(r"[*?[{]", source) else source
            return f'    "{root}{source}" ' + (copy["to"] or f'"{same_place}"')

        def move_section(section: re.Match[str]) -> str:
            if section["name"] == "arguments":
                return ""  # already filled in, and unknown to Apptainer 1.1
            if not _copies_from_host(section):
                return section[0]
            return section[0].removesuffix(section["body"]) + _COPY.sub(move_copy, section["body"])

        text = _SECTION.sub(move_section, self.text)
        if (self.base_file or "").startswith("/"):
            return _FROM.sub(lambda line: line[1] + root + line[2], text, count=1)
        return text


def _with_defaults(text: str) -> str:
    bodies = [
        section["body"] for section in _SECTION.finditer(text) if section["name"] == "arguments"
    ]
    lines = re.findall(r"(?m)^[^\S\n]*(\w+)[ \t]*=[ \t]*(.*)", "".join(bodies))
    defaults = {name: value.rstrip() for name, value in lines}
    return fill(fill(text, defaults), defaults)  # twice: a default may name another


def _copies_from_host(section: re.Match[str]) -> bool:
    is_from_a_stage = bool(section["options"].partition("#")[0].strip())
    return section["name"] == "appfiles" or (section["name"] == "files" and not is_from_a_stage)
