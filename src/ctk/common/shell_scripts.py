"""Reads the statements of a user's shell script, without running it.

A variable that the script has set is replaced by its value. What only a running shell can know
stays as code.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from ctk.common import shell

if TYPE_CHECKING:
    from tree_sitter import Node

_LONGEST_VALUE = 100_000  # a script can double a variable's length in each line
_BRANCHES = {"if_statement", "case_statement", "function_definition", "while_statement"}
_BRANCHES |= {"for_statement", "c_style_for_statement"}
_EXPANSIONS = {"simple_expansion", "expansion", "command_substitution", "arithmetic_expansion"}
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?:\[[@*]\]|:?[-=].*)?\}", re.DOTALL)


class Piece(NamedTuple):
    text: str
    kind: Literal["text", "code", "quoted code", "space"] = "text"


@dataclass(frozen=True)
class Word:
    pieces: tuple[Piece, ...]

    @classmethod
    def of(cls, text: str) -> Word:
        return cls((Piece(text),))

    @property
    def is_known(self) -> bool:
        return all(piece.kind in ("text", "space") for piece in self.pieces)

    @property
    def text(self) -> str:
        """Its value, with code in the place of what is not known."""
        return "".join(piece.text for piece in self.pieces)

    @property
    def code(self) -> str:
        """What gives the same word in another script."""
        if self.is_known:
            return shell.quote(self.text)
        forms = {"code": "{}", "quoted code": '"{}"'}
        return "".join(
            forms[kind].format(text) if kind in forms else shell.quote(text)
            for text, kind in self.pieces
            if text
        )


@dataclass(frozen=True)
class Statement:
    line: int
    is_conditional: bool  # whether it is in a branch, a loop or a function
    words: list[Word] = field(default_factory=list)  # none, if it only sets variables
    variables: dict[str, Word] = field(default_factory=dict)  # what it exports, or gives a command
    redirects: list[str] = field(default_factory=list)


class Reader:
    """Holds the variables, which a script shares with the scripts that it starts."""

    def __init__(self) -> None:
        self._values: dict[str, list[Piece]] = {}
        self._exported: set[str] = set()

    def statements(self, text: str) -> Iterator[Statement]:
        pending = [(_parse(text.encode(errors="replace")), False)]
        while pending:
            node, is_conditional = pending.pop()
            if node.type == "command":
                yield self._command(node, is_conditional)
            elif node.type in ("declaration_command", "variable_assignment"):
                yield self._assignments(node, is_conditional)
            elif node.type not in _EXPANSIONS:
                if node.type == "for_statement":
                    self._values.pop(_text(node.child_by_field_name("variable")), None)
                in_branch = is_conditional or node.type in _BRANCHES
                # In `a && B=1`, the variable may not be set.
                pending += [
                    (child, in_branch or (node.type == "list" and _is_assignment(child)))
                    for child in reversed(node.named_children)
                ]

    def _command(self, node: Node, is_conditional: bool) -> Statement:
        name = node.child_by_field_name("name")
        parts = [*(name.children if name else []), *node.children_by_field_name("argument")]
        redirects = node.children_by_field_name("redirect")
        if node.parent and node.parent.type == "redirected_statement":
            redirects += node.parent.children_by_field_name("redirect")
        for redirect in redirects:  # as in `a >file --more`
            parts += redirect.children_by_field_name("destination")[1:]
        words = [word for part in parts for word in _split(self._pieces(part, is_quoted=False))]
        variables = {
            _text(child.child_by_field_name("name")): Word(tuple(self._value(child)))
            for child in node.children
            if child.type == "variable_assignment"
        }
        texts = [_text(redirect) for redirect in redirects]
        return Statement(node.start_point[0] + 1, is_conditional, words, variables, texts)

    def _assignments(self, node: Node, is_conditional: bool) -> Statement:
        variables = {}
        for child in [node] if node.type == "variable_assignment" else node.named_children:
            name = _text(child.child_by_field_name("name") or child)
            if node.children[0].type == "export":
                self._exported.add(name)
            if child.type == "variable_assignment":
                value = self._value(child)
                if child.children[1].type == "+=":
                    value = [*self._values.get(name, []), *value]
                if is_conditional or sum(len(piece.text) + 1 for piece in value) > _LONGEST_VALUE:
                    self._values.pop(name, None)
                else:
                    self._values[name] = value
            if name in self._exported:
                variables[name] = Word(tuple(self._values.get(name, [Piece(f"${name}", "code")])))
        return Statement(node.start_point[0] + 1, is_conditional, [], variables)

    def _value(self, assignment: Node) -> list[Piece]:
        value = assignment.child_by_field_name("value")
        if value and value.type == "array":
            items = (item for item in value.named_children if item.type != "comment")
            space = Piece(" ", "space")
            return [p for item in items for p in (space, *self._pieces(item, is_quoted=False))]
        return self._pieces(value, is_quoted=True) if value else []

    def _pieces(self, node: Node, *, is_quoted: bool) -> list[Piece]:
        text = _text(node)
        if node.type == "concatenation":
            return [p for child in node.children for p in self._pieces(child, is_quoted=is_quoted)]
        if node.type == "raw_string":
            return [Piece(text[1:-1])]
        if node.type == "string":
            return self._string(node)
        if node.type in _EXPANSIONS:
            return self._expansion(text, is_quoted=is_quoted)
        if node.type not in ("word", "number", "==", "=~", "$"):
            return [Piece(text, "code")]
        if text.startswith("~/"):
            return [Piece("$HOME", "quoted code"), Piece(text[1:])]
        if not is_quoted and re.search(r"[*?]", text):
            return [Piece(text, "code")]
        return [Piece(re.sub(r"\\(?:\n|(.))", r"\1", text))]

    def _string(self, node: Node) -> list[Piece]:
        source, position, pieces = node.text or b"", 1, []
        for child in [*(c for c in node.children if c.type in _EXPANSIONS), None]:
            # The parser counts the spaces before an expansion as a part of it.
            end = child.end_byte - node.start_byte if child else len(source) - 1
            start = end - len((child.text or b"").lstrip()) if child else end
            between = source[position:start].decode(errors="replace")
            if between or len(source) == 2:
                pieces.append(Piece(re.sub(r'\\(?:\n|([$`"\\]))', r"\1", between)))
            if child:
                pieces += self._expansion(_text(child).lstrip(), is_quoted=True)
            position = end
        return pieces

    def _number(self, variable: re.Match[str]) -> str:
        name = variable[1] or variable[2]
        value = Word(tuple(self._values.get(name, []))).text
        return value if value.isdecimal() else f"${name}"

    def _expansion(self, code: str, *, is_quoted: bool) -> list[Piece]:
        if code.startswith("$(("):
            code = re.sub(r"\$\{(\w+)\}|\$?\b([A-Za-z_]\w*)", self._number, code)
        match = _VARIABLE.fullmatch(code)
        value = self._values.get(match[1] or match[2]) if match else None
        if value is None or (not value and ":" in code):
            return [Piece(code, "quoted code" if is_quoted else "code")]
        if is_quoted:
            return value
        # Without quotes, the shell splits a value at its spaces.
        return [
            Piece(part, "space" if part.isspace() else kind)
            for text, kind in value
            for part in (re.findall(r"\s+|\S+", text) if kind == "text" else [text])
        ]


def _parse(source: bytes) -> Node:
    import tree_sitter
    import tree_sitter_bash

    language = tree_sitter.Language(tree_sitter_bash.language())
    parser = tree_sitter.Parser(language)
    root = parser.parse(source).root_node
    # The grammar ends a word at the second $ of `a/$B/$C/d`. With braces it does not.
    dollars = tree_sitter.QueryCursor(tree_sitter.Query(language, '"$" @dollar')).captures(root)
    found = dollars.get("dollar", [])
    if all(node.parent and node.parent.type == "simple_expansion" for node in found):
        return root
    starts = {node.end_byte - 1 for node in found}
    with_braces = re.sub(
        rb"\$([A-Za-z_]\w*|\d)", lambda m: b"${%b}" % m[1] if m.start() in starts else m[0], source
    )
    return parser.parse(with_braces).root_node


def _split(pieces: Iterable[Piece]) -> list[Word]:
    words: list[list[Piece]] = [[]]
    for piece in pieces:
        if piece.kind == "space":
            words.append([])
        else:
            words[-1].append(piece)
    return [Word(tuple(word)) for word in words if word]


def _is_assignment(node: Node) -> bool:
    return node.type in ("declaration_command", "variable_assignment")


def _text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""
