"""YAML as a tree of untyped text with line numbers.

The tree is built from the parser's events, so that limits and merge keys apply as it grows.
`yaml.compose` builds all of it first, recursing in C as deep as the file asks.
"""

import functools
import itertools
import json
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import yaml

from normcheck._core.errors import NormcheckError
from normcheck._core.limits import Limits
from normcheck._core.spellings import accepted_name

MAX_DEPTH = 32  # the language itself needs 11
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_PLAIN_TAGS = {"str", "int", "float", "bool", "null", "seq", "map", "merge"}
_NULLS = {"", "~", "null", "none"}
# Lines that derail the parser, often only further down.
_PASTED = (
    (re.compile("<<<<<<<"), "this is the marker of a merge conflict. Resolve it."),
    (re.compile("```"), "this is a Markdown fence. Remove it, and the closing one."),
    (re.compile("[^#]*:\u00a0"), "a no-break space follows the colon. Type a plain space."),
)

_P = ParamSpec("_P")
_T = TypeVar("_T")


class SpecError(NormcheckError):
    """A fault at one line. The file's name is added by whoever opened it."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(line, message)
        self.line = line
        self.message = message

    def __str__(self) -> str:
        return self.message


@dataclass(slots=True, eq=False)
class Node:
    """A scalar has `text`, a list `items`, and a mapping `entries`."""

    line: int
    key: str  # the keys that lead here, such as "inputs.x.normal"
    text: str | None = None
    items: "list[Node] | None" = None
    entries: "dict[str, KeyValue] | None" = None
    start: int = 0  # a scalar's position in the file
    size: int = 1  # in nodes, with aliases expanded
    depth: int = 0
    memo: dict[Hashable, Any] | None = None

    @property
    def is_null(self) -> bool:
        return self.text is not None and self.text.lower() in _NULLS

    def error(self, message: str) -> SpecError:
        return SpecError(self.line, f"{self.key}: {message}" if self.key else message)

    def at(self, *path: str) -> "Node":
        """Follow these keys, in any spelling, as far as they are there, to place an error."""
        if not (path and self.entries):
            return self
        spellings = [path[0], *(key for key in self.entries if accepted_name(key, path[:1]))]
        found = [self.entries[key].value for key in spellings if key in self.entries]
        return found[0].at(*path[1:]) if found else self

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Give this node's place to an error that has none."""
        try:
            yield
        except SpecError:
            raise
        except NormcheckError as error:
            raise self.error(str(error)) from None

    def __str__(self) -> str:
        """The node as it might have been written, cut short for a message."""
        text = "".join(itertools.islice(self._pieces(), 120))
        return text if len(text) < 60 else text[:57] + "..."

    def _pieces(self) -> Iterator[str]:
        if self.text is not None:
            yield self.text
            return
        is_list = self.entries is None
        yield "[" if is_list else "{"
        for position, item in enumerate(self.items or ()):
            yield ", " if position else ""
            yield from item._pieces()
        for position, (key, entry) in enumerate((self.entries or {}).items()):
            yield f", {key}: " if position else f"{key}: "
            yield from entry.value._pieces()
        yield "]" if is_list else "}"


class KeyValue(NamedTuple):
    key: Node
    value: Node
    is_merged: bool = False  # came through `<<`, so the mapping's own keys override it


def once(read: Callable[Concatenate[Node, _P], _T]) -> Callable[Concatenate[Node, _P], _T]:
    """Remember a reader's result on the node, which thousands of cases may share."""

    @functools.wraps(read)
    def remembered(node: Node, /, *arguments: _P.args, **keywords: _P.kwargs) -> _T:
        if node.memo is None:
            node.memo = {}
        key = (read, arguments, *keywords.items())
        if key not in node.memo:
            node.memo[key] = read(node, *arguments, **keywords)
        result: _T = node.memo[key]
        return result

    return remembered


def from_value(value: Any, key: str = "", depth: int = 0) -> Node:
    """The tree of Python values, as if they had been written on one line of a spec."""
    _check_depth(1, depth)
    if hasattr(value, "tolist"):  # an array, or one of its scalars
        value = value.tolist()
    node = Node(1, key)
    if isinstance(value, Mapping):
        node.entries = {}
        for name, entry in value.items():
            path = f"{key}.{name}" if key else str(name)
            node.entries[str(name)] = KeyValue(
                from_value(name, key), from_value(entry, path, depth + 1)
            )
    elif isinstance(value, Sequence) and not isinstance(value, str):
        node.items = [from_value(item, key, depth + 1) for item in value]
    elif value is None or isinstance(value, bool | float):
        node.text = json.dumps(value)  # null, true, NaN
    else:
        node.text = str(value)
    return node


def parse_documents(text: str, limits: Limits) -> list[Node]:
    """The documents of a YAML stream, empty ones aside."""
    try:
        return _Composer(text, limits).documents()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(error.character)), 0)) + 1
        message = f"the control character U+{error.character:04X} is not YAML. Remove it."
        raise SpecError(line, message) from None


class _Composer:
    def __init__(self, text: str, limits: Limits) -> None:
        self.next_event: Callable[[], Any] = _LOADER(text).get_event
        self.limits = limits
        self.anchors: dict[str, Node] = {}
        self.count = 0

    def documents(self) -> list[Node]:
        found = []
        while (event := self.next_event()) is not None:
            if isinstance(event, yaml.DocumentStartEvent):
                self.anchors = {}
                found.append(self.node(self.next_event(), "", 0))
                self.check_count(found[-1].line)
        return [document for document in found if document.text != ""]

    def node(self, event: Any, key: str, depth: int) -> Node:
        kind = type(event)
        mark = event.start_mark
        if kind is yaml.AliasEvent:
            return self.alias(event.anchor, mark.line + 1, depth)
        self.count += 1
        node = Node(mark.line + 1, key)
        if event.tag and event.tag.removeprefix("tag:yaml.org,2002:") not in _PLAIN_TAGS:
            raise node.error(f"a spec is plain data and takes no tag. Remove '{event.tag}'.")
        if kind is yaml.ScalarEvent:
            node.text, node.start = event.value, mark.index
        else:
            _check_depth(node.line, depth)
            read = self.items if kind is yaml.SequenceStartEvent else self.entries
            for child in read(node, depth + 1):
                node.size += child.size
                if child.depth >= node.depth:
                    node.depth = child.depth + 1
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def alias(self, anchor: str, line: int, depth: int) -> Node:
        if anchor not in self.anchors:
            raise SpecError(
                line,
                f"the alias *{anchor} needs an anchor &{anchor} that ends before it, "
                "in the same document.",
            )
        node = self.anchors[anchor]
        self.count += node.size
        self.check_count(line)
        _check_depth(line, depth + node.depth)
        return node

    def check_count(self, line: int) -> None:
        if self.count > self.limits.spec_values:
            with Node(line, "").blamed():
                subject = "with its aliases expanded, the spec has at least"
                self.limits.check("spec_values", self.count, subject)

    def items(self, node: Node, depth: int) -> list[Node]:
        node.items = []
        key = "" if node.key == "cases" else node.key
        while type(event := self.next_event()) is not yaml.SequenceEndEvent:
            node.items.append(self.node(event, key, depth))
        return node.items

    def entries(self, node: Node, depth: int) -> list[Node]:
        own: dict[str, KeyValue] = {}
        prefix = f"{node.key}." if node.key else ""
        while type(event := self.next_event()) is not yaml.MappingEndEvent:
            key = self.node(event, node.key, depth)
            if key.text is None:
                raise key.error(f"a key must be a name, not {key}.")
            if key.text in own and key.text != "<<":
                raise duplicate_key(key, own[key.text].key)
            event = self.next_event()
            value = self.node(event, prefix + key.text[:40], depth)
            if value.text is None and type(event) is not yaml.AliasEvent:
                value.line = key.line
            if key.text == "<<":
                node.entries = _merged(value, node.entries or {})
            else:
                own[key.text] = KeyValue(key, value)
        node.entries = node.entries | own if node.entries else own
        return [entry.value for entry in node.entries.values()]


def _merged(value: Node, entries: dict[str, KeyValue]) -> dict[str, KeyValue]:
    for source in [value] if value.items is None else value.items:
        if source.entries is None:
            raise value.error("a merge takes a mapping or a list of them, as in <<: *defaults.")
        for text, entry in source.entries.items():
            entries.setdefault(text, KeyValue(entry.key, entry.value, is_merged=True))
    return entries


def _check_depth(line: int, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise SpecError(line, f"lists and mappings are nested more than {MAX_DEPTH} deep.")


def duplicate_key(key: Node, first: Node) -> SpecError:
    spelling = "" if first.text == key.text else f", as '{first}'"
    return key.error(
        f"duplicate key '{key}': line {first.line} has it already{spelling}. Keep one of them."
    )


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> SpecError:
    lines = text.rstrip("\n").split("\n")
    line = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
    source = lines[line - 1]
    if "\t" in source[: len(source) - len(source.lstrip(" \t-"))]:
        return SpecError(line, "this line is indented with a tab. YAML needs spaces.")
    for number, earlier in enumerate(lines[:line], start=1):
        for pattern, message in _PASTED:
            if pattern.match(earlier):
                return SpecError(number, message)
    context = ""
    if error.context and error.context_mark and error.context_mark.line + 1 != line:
        context = f" ({error.context} that starts on line {error.context_mark.line + 1})"
    return SpecError(
        line,
        f"not valid YAML: {error.problem}{context}. "
        "Check the indentation, the brackets, and the space after each colon.",
    )
