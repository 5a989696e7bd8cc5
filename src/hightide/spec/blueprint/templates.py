"""Finds the expressions in a blueprint's text and in Terraform's templates."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from hightide.spec.blueprint.functions import ExpressionError

_CLOSERS = {"(": ")", "[": "]", "{": "}", "${": "}", "%{": "}", '"': '"'}
_IN_CODE = re.compile(r'[][(){}"]')
_IN_STRING = re.compile(r'\\.|\$\$\{|%%\{|[$%]\{|"', re.DOTALL)
_BLUEPRINT_OPENING = re.compile(r"(?<!\\)(\\*)\$\(")
_TEMPLATE_OPENING = re.compile(r"\$\$\{|%%\{|[$%]\{")
_FOR = re.compile(r"for\s+([-\w]+)(?:\s*,\s*([-\w]+))?\s+in\b(.*)", re.DOTALL)


@dataclass
class Code:
    source: str
    line: int = 1


@dataclass
class If(Code):
    body: list["Part"] = field(default_factory=list)
    otherwise: list["Part"] = field(default_factory=list)


@dataclass
class For(Code):
    names: list[str] = field(default_factory=list)
    body: list["Part"] = field(default_factory=list)


Part = str | Code


def blueprint_parts(text: str) -> list[Part]:
    """Text and `$(…)`. Backslashes before `$(` escape it, and each other."""
    parts: list[Part] = []
    position = 0
    while opening := _BLUEPRINT_OPENING.search(text, position):
        parts.append(text[position : opening.start()] + "\\" * (len(opening[1]) // 2))
        position = opening.end()
        if len(opening[1]) % 2:
            parts.append("$(")
        else:
            end = _closing(text, position, ")")
            parts.append(Code(text[position:end]))
            position = end + 1
    return [part for part in [*parts, text[position:]] if part]


def template_parts(text: str) -> list[Part]:
    """Text, `${…}`, and the `%{ if }` and `%{ for }` directives with their bodies."""
    parts: list[Part] = []
    blocks: list[tuple[If | For, list[Part]]] = []
    for piece, is_directive in _pieces(text):
        if isinstance(piece, str) or not is_directive:
            parts.append(piece)
            continue
        source, block = piece.source.strip(), blocks[-1][0] if blocks else None
        if (loop := _FOR.fullmatch(source)) or re.match(r"if\b", source):
            names = [name for name in loop.groups()[:2] if name] if loop else []
            block = For(loop[3], piece.line, names) if loop else If(source[2:], piece.line)
            parts.append(block)
            blocks.append((block, parts))
            parts = block.body
        elif source == "else" and isinstance(block, If) and parts is block.body:
            parts = block.otherwise
        elif block and source == ("endif" if isinstance(block, If) else "endfor"):
            parts = blocks.pop()[1]
        else:
            raise ExpressionError(f"`%{{ {source} }}` on line {piece.line} is not expected")
    if blocks:
        raise ExpressionError(f"the directive on line {blocks[-1][0].line} has no `endif` or `endfor`")
    return [part for part in parts if part]


def _pieces(text: str) -> Iterator[tuple[Part, bool]]:
    position, line, strip_next = 0, 1, False
    while opening := _TEMPLATE_OPENING.search(text, position):
        before = text[position : opening.start()]
        line += before.count("\n")
        if len(opening[0]) == 3:
            yield _stripped(before + opening[0][1:], strip_next, False), False
            position, strip_next = opening.end(), False
            continue
        end = _closing(text, opening.end(), "}")
        source = text[opening.end() : end]
        yield _stripped(before, strip_next, source.startswith("~")), False
        yield Code(source.removeprefix("~").removesuffix("~"), line), opening[0] == "%{"
        position, line, strip_next = end + 1, line + source.count("\n"), source.endswith("~")
    yield _stripped(text[position:], strip_next, False), False


def _stripped(text: str, start: bool, end: bool) -> str:
    # As in Terraform, `~` reaches one line only, so the next keeps its indentation.
    lines = text.splitlines(keepends=True) or [""]
    lines[0] = lines[0].lstrip() if start else lines[0]
    lines[-1] = lines[-1].rstrip() if end else lines[-1]
    return "".join(lines)


def _closing(text: str, start: int, closer: str) -> int:
    expected, position = [closer], start
    while found := (_IN_STRING if expected[-1] == '"' else _IN_CODE).search(text, position):
        position = found.end()
        if found[0] == expected[-1]:
            expected.pop()
        elif found[0] in _CLOSERS:
            expected.append(_CLOSERS[found[0]])
        if not expected:
            return found.start()
    raise ExpressionError(f"`{text[start - 2 : start + 30].strip()}` has no closing `{expected[-1]}`")
