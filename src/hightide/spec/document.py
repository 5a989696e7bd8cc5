"""YAML and JSON files as plain values that remember their lines."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError, YAMLWarning
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from hightide.spec.problems import InputError, Problem

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 64
MAX_VALUES = 200_000

Location = tuple[str | int, ...]
_TAG = "tag:yaml.org,2002:"


class TypedInt(int):
    """A whole number that keeps its spelling, so that `007` can still be read as text."""

    text: str


class TypedFloat(float):
    """A number that keeps its spelling, so that version `1.30` does not become `1.3`."""

    text: str


@dataclass
class Document:
    file: str
    data: Any = None
    lines: dict[Location, int] = field(default_factory=dict)

    def problem(self, location: Sequence[str | int], message: str) -> Problem:
        """Place a message on the line of the nearest enclosing value that the file has."""
        place = tuple(location)
        while place and place not in self.lines:
            place = place[:-1]
        return Problem(message, self.file, self.lines.get(place))


def read_bytes(path: Path) -> bytes:
    """The file's content, up to one byte past the size limit."""
    try:
        with path.open("rb") as stream:
            return stream.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError([Problem(f"cannot be read: {getattr(error, 'strerror', error)}", str(path))]) from None


def read_document(path: Path) -> Document:
    return parse_document(read_bytes(path), str(path))


def parse_document(content: bytes | str, file: str) -> Document:
    documents = parse_documents(content, file)
    if not documents:
        raise InputError([Problem("the file is empty", file, 1)])
    if len(documents) > 1:
        raise InputError([documents[1].problem((), "a second document starts here; remove the `---` before it")])
    return documents[0]


def parse_documents(content: bytes | str, file: str) -> list[Document]:
    """Every document of the file that is not empty."""
    if len(content) > MAX_BYTES:
        raise InputError([Problem(f"larger than the limit of {MAX_BYTES // 1024} KiB", file)])
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", YAMLWarning)
            roots = list(yaml.compose_all(content))
    except ReaderError as error:
        message = f"not plain UTF-8 text ({error.reason} at position {error.position}); save it as UTF-8"
        raise InputError([Problem(message, file)]) from None
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise InputError([Problem(f"not valid YAML: {_explain(error)}{_pasted(content)}", file, line)]) from None
    except (YAMLError, ValueError, OverflowError, AssertionError, KeyError) as error:
        raise InputError([Problem(f"not valid YAML: {error}", file)]) from None
    reader = _Reader(yaml, file)
    documents = [reader.document(root) for root in roots]
    if reader.duplicates:
        raise InputError(dict.fromkeys(reader.duplicates))
    return [document for document in documents if document.data is not None]


def _explain(error: MarkedYAMLError) -> str:
    if "'\\t'" in str(error.problem):
        return "a tab is used for indentation; use spaces"
    if "depth" in str(error.problem):
        return f"nested deeper than the limit of {MAX_DEPTH} levels"
    return ", ".join(filter(None, [error.context, error.problem]))


def _pasted(content: bytes | str) -> str:
    """Names what copying from a web page leaves behind, which the parser's message does not."""
    raw = content if isinstance(content, bytes) else content.encode(errors="replace")
    for leftover, name in (("\N{NO-BREAK SPACE}", "a no-break space; type a plain one"), ("```", "```; remove it")):
        if (position := raw.find(leftover.encode())) >= 0:
            return f". Line {len(raw[: position + 1].splitlines())} has {name}"
    return ""


class _Reader:
    def __init__(self, yaml: YAML, file: str) -> None:
        self.yaml = yaml
        self.file = file
        self.values = 0
        self.lines: dict[Location, int] = {}
        self.duplicates: list[Problem] = []

    def document(self, root: Node) -> Document:
        self.lines = {(): root.start_mark.line + 1}
        return Document(self.file, self.value(root, ()), self.lines)

    def refuse(self, node: Node, message: str) -> NoReturn:
        raise InputError([Problem(message, self.file, node.start_mark.line + 1)])

    def count(self, node: Node, depth: int) -> None:
        self.values += 1
        if self.values > MAX_VALUES:
            self.refuse(node, f"aliases expand to more than the limit of {MAX_VALUES:,} values")
        if depth > MAX_DEPTH:
            self.refuse(node, f"nested deeper than the limit of {MAX_DEPTH} levels")

    def value(self, node: Node, place: Location) -> Any:
        self.count(node, len(place))
        if isinstance(node, ScalarNode):
            return self.scalar(node)
        if isinstance(node, SequenceNode):
            self.lines.update({(*place, index): item.start_mark.line + 1 for index, item in enumerate(node.value)})
            return [self.value(item, (*place, index)) for index, item in enumerate(node.value)]
        entries = self.entries(node, len(place))
        self.lines.update({(*place, name): key.start_mark.line + 1 for name, (key, _) in entries.items()})
        return {name: self.value(item, (*place, name)) for name, (_, item) in entries.items()}

    def entries(self, node: Node, depth: int) -> dict[str, tuple[Node, Node]]:
        if not isinstance(node, MappingNode):
            self.refuse(node, "only a mapping can be merged with `<<`")
        merged: dict[str, tuple[Node, Node]] = {}
        own: dict[str, tuple[Node, Node]] = {}
        for key, item in node.value:
            self.count(key, depth)
            if not isinstance(key, ScalarNode):
                self.refuse(key, "a key must be plain text; quote values that start with `{` or `[`")
            if key.tag == _TAG + "merge":
                for source in item.value if isinstance(item, SequenceNode) else [item]:
                    merged = self.entries(source, depth + 1) | merged
            elif key.value in own:
                message = f"`{key.value}` is already set on line {own[key.value][0].start_mark.line + 1}; keep one"
                self.duplicates.append(Problem(message, self.file, key.start_mark.line + 1))
            else:
                own[self.text(key)] = key, item
        return merged | own

    def text(self, node: ScalarNode) -> str:
        # JSON escapes a character beyond the first 65,536 as two halves, which YAML leaves apart.
        try:
            return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            self.refuse(node, "a `\\u` escape is only half of a character")

    def scalar(self, node: ScalarNode) -> Any:
        tag = str(node.tag).removeprefix(_TAG)
        if tag in ("str", "timestamp", "value", "merge"):
            return self.text(node)
        if tag not in ("null", "bool", "int", "float"):
            self.refuse(node, f"the tag `{node.tag}` is not supported")
        try:
            value = getattr(self.yaml.constructor, f"construct_yaml_{tag}")(node)
        except (ValueError, KeyError, IndexError):
            return node.value
        if tag in ("null", "bool") or repr(value) == node.value:
            return value
        number = TypedInt(value) if tag == "int" else TypedFloat(value)
        number.text = node.value
        return number
