"""Help pages whose entries are grouped under headings.

Typer groups entries only when it draws with rich, which takes longer to load than the rest of
`ctk --help`. These classes read the same `rich_help_panel` setting, and print plain text.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from typer.core import TyperCommand, TyperGroup

WORDS_AFTER_DASHES = "ctk.words_after_dashes"
_RANGE = re.compile(r"\s*\[x>=\d+\]")  # Click's note of a minimum


class GroupedCommands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        entries = (
            (_heading(command, "Commands"), name, command.get_short_help_str(formatter.width))
            for name, command in self.commands.items()
        )
        _write_sections(formatter, entries)


class GroupedOptions(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # Click drops the `--`, which tells `ctk exec` where its command begins.
        ctx.meta[WORDS_AFTER_DASHES] = args[args.index("--") + 1 :] if "--" in args else []
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *map(spelling_of, filter(_is_argument, self.params))]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        entries = []
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                heading = "Arguments" if _is_argument(parameter) else _heading(parameter, "Options")
                entries.append((heading, spelling_of(parameter), _RANGE.sub("", record[1])))
        _write_sections(formatter, sorted(entries, key=lambda entry: entry[0] != "Arguments"))


def spelling_of(parameter: Any) -> str:
    """Write an argument or an option as a user types it. Typer would add its Python type."""
    value: str = parameter.metavar or parameter.name.upper()
    if _is_argument(parameter):
        return value if parameter.required or parameter.metavar else f"[{value}]"
    names = ", ".join(sorted(parameter.opts, key=len) + parameter.secondary_opts)
    return names if parameter.is_flag else f"{names} {value}"


def examples(*lines: str) -> str:
    """The end of a help page. Click does not wrap a paragraph that starts with a backspace."""
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def _heading(entry: object, default: str) -> str:
    heading = getattr(entry, "rich_help_panel", None)
    return heading if isinstance(heading, str) else default


def _write_sections(formatter: Any, entries: Iterable[tuple[str, str, str]]) -> None:
    sections: dict[str, list[tuple[str, str]]] = {}
    for heading, name, description in entries:
        sections.setdefault(heading, []).append((name, description))
    for heading, rows in sections.items():
        with formatter.section(heading):
            formatter.write_dl(rows)
