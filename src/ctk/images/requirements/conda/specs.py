"""Conda's package specs. People write them in many ways, and the solver takes only a few."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ctk.common import stored, userfiles
from ctk.common.errors import UsageError
from ctk.images.requirements import poetry_versions, summaries

# These need no parser, which takes longer to import than all the rest of planning.
_PLAIN = re.compile(r"([a-z0-9_][a-z0-9_.-]*)(?:(=|==|>=|<=|<|>)(\d{1,9}(?:\.\d{1,9})*))?")
_PACKAGE_URL = re.compile(r"(.+)/[\w-]+/([^/]+)-([^/-]+)-([^/-]+)\.(?:conda|tar\.bz2)(?:#\S*)?")
_CHANNEL_HOST = re.compile(r"^https?://(conda\.anaconda\.org|(repo\.)?prefix\.dev)/")
_LONGEST_SPEC = 1000


class Spec(stored.Record):
    text: str  # as the solver takes it
    name: str
    version: str = ""  # such as ==1.2, 1.2.* or >=1,<2
    build: str = ""
    channel: str = ""


class _Specs(stored.Record):
    specs: list[Spec]


def normalized(texts: Sequence[str], where: str) -> list[str]:
    """Respell specs for the solver. One that it takes already stays, so that locks stay fresh."""
    return [spec.text for spec in parse_all(texts, where)]


def parse_all(texts: Sequence[str], where: str) -> list[Spec]:
    def parse_each() -> _Specs:
        return _Specs(specs=[parse(text, where) for text in texts])

    if all(map(_PLAIN.fullmatch, texts)):
        return parse_each().specs
    return summaries.cached(_Specs, repr(list(texts)), parse_each).specs


def parse(text: str, where: str) -> Spec:
    if plain := _PLAIN.fullmatch(text):
        name, operator, version = plain.groups("")
        return Spec(
            text=text, name=name, version=f"{version}.*" if operator == "=" else operator + version
        )
    if found := from_url(text):
        return found
    try:
        return _parse_with_rattler(text)
    except Exception:  # rattler's exceptions share no narrower base
        raise UsageError(
            f"{where}: {userfiles.excerpt(text)!r} is not a conda package.",
            "Write it as in numpy, numpy=2.1 or numpy>=2,<3.",
        ) from None


def from_url(url: str) -> Spec | None:
    """Return the spec of exactly the file at this address."""
    if "://" not in url or len(url) > _LONGEST_SPEC or not (found := _PACKAGE_URL.fullmatch(url)):
        return None
    spec = of(found[2], f"=={found[3].replace('%21', '!').replace('%2B', '+')}", found[4])
    return spec.model_copy(update={"channel": channel_name(found[1])})


def of(name: str, version: str = "", build: str = "") -> Spec:
    text = _as_patterns(" ".join(filter(None, (name, version or ("*" if build else ""), build))))
    return Spec(text=text, name=name, version=version, build=build)


def channel_name(channel: str) -> str:
    return _CHANNEL_HOST.sub("", channel).rstrip("/")


def python_version(spec: Spec) -> str | None:
    """Return the version, or the PEP 440 range, that a spec of Python asks for."""
    if exact := re.fullmatch(r"(?:==)?(3\.\d+(?:\.\d+)?)(?:\.\*|[a-z]\w*)?", spec.version):
        return exact[1]
    return pip_specifier(spec) or None


def pip_specifier(spec: Spec) -> str:
    """Return the PEP 440 form of a spec's version, or '' if it has none."""
    try:
        return poetry_versions.specifier(re.sub(r"^(\d+\.\d+\.\d+)\.\*$", r"\1", spec.version))
    except ValueError:
        return ""


def _as_patterns(text: str) -> str:
    """The solver refuses a dot in a build string, as in py3.7_0, but it takes a pattern."""
    words = text.split(" ")
    return " ".join([*words[:2], *(re.sub(r"\**[.+][.+*]*", "*", build) for build in words[2:])])


def _parse_with_rattler(text: str) -> Spec:
    from rattler import MatchSpec

    if len(text) > _LONGEST_SPEC or not text.isascii():
        raise ValueError(text)
    try:
        parsed = MatchSpec(text, strict=True)
    except Exception:
        parsed = MatchSpec(re.sub(r"(?<=\d)\.(?=$|[\s,|=])", "", text))  # conda takes zlib=1.
        text = _as_patterns(str(parsed))
        MatchSpec(text, strict=True)
    channel, _, rest = str(parsed).partition("[")[0].rpartition("::")
    return Spec(
        text=text,
        name=rest.split()[0],
        version="" if parsed.version in (None, "*") else str(parsed.version),
        build=parsed.build or "",
        channel=channel_name(re.sub(r"/(noarch|(linux|osx|win)-\w+)$", "", channel)),
    )
