"""YAML and JSON text to elements.

PyYAML gives the events, and the tree is built here, so that scalars stay as they were typed and keep their lines.
Limits are checked as the events arrive, so a hostile file is refused early.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from hardpoint.documents.element import DocumentError, Element

MAX_DEPTH = 64
MAX_VALUES = 200_000
_CHARACTERS_PER_VALUE = 64  # Long text counts as many values, since an alias repeats all of it.
_TOO_DEEP = f"the nesting is too deep; the limit is {MAX_DEPTH} levels"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_PLAIN_TAGS = {None, "!", *(f"tag:yaml.org,2002:{t}" for t in ("str", "int", "float", "bool", "null", "map", "seq"))}
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")


def parse(text: str, source: str) -> list[Element]:
    """The documents that are not empty."""
    if bad := _UNPRINTABLE.search(text):
        line = text.count("\n", 0, bad.start()) + 1
        raise DocumentError(source, line, f"the control character {bad[0]!r} cannot be in a YAML or JSON file")
    if text.lstrip()[:1] in ("{", "["):
        text = _json_as_yaml(text)
    events = yaml.parse(re.sub(r"(?m)^[ \t]++(?=#|$)", "", text) if "\t" in text else text, Loader=_LOADER)
    try:
        return list(_Builder(source, events).documents())
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, source) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise DocumentError(source, 1, f"this is not YAML or JSON: {error}") from None


def parse_one(text: str, source: str) -> Element:
    documents = parse(text, source)
    if len(documents) > 1:
        raise documents[1].error("a second document starts here, but this file takes only one")
    return documents[0] if documents else Element(None, source, 1)


def _json_as_yaml(text: str) -> str:
    """JSON has two things that YAML lacks: tabs anywhere between values, and escaped surrogate pairs."""

    def join(escape: re.Match[str]) -> str:
        if not escape[1]:  # An escaped backslash, which is matched so that no pair begins in it.
            return escape[0]
        high, low = int(escape[1], 16) & 0x3FF, int(escape[2], 16) & 0x3FF
        return chr(0x10000 + high * 0x400 + low)

    return re.sub(r"(?i)\\\\|\\u(d[89ab][0-9a-f]{2})\\u(d[c-f][0-9a-f]{2})", join, text.replace("\t", " "))


def _syntax_error(error: yaml.MarkedYAMLError, text: str, source: str) -> DocumentError:
    lines = text.split("\n")
    number = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    message = f"this is not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line != number:
        message += f", {error.context} that began on line {error.context_mark.line + 1}"
    line = lines[number]
    if "nesting depth" in message:  # Newer versions of libyaml have a limit too, and look ahead.
        message = _TOO_DEEP
    elif "\t" in line[: len(line) - len(line.lstrip())]:
        message += "; indent with spaces, not tabs"
    elif "\xa0" in line:
        message += "; the line has a no-break space, so type it again"
    elif re.search(r"\S\{\w+\}|: \{\w+\}\S|: \*", line):
        message += "; put quotes around a value that has braces or starts with *"
    return DocumentError(source, number + 1, message)


class _Builder:
    """Builds the documents of one file from its events.

    An alias is not copied, but it counts towards the limits of size and depth as if it were. So whoever walks the tree
    later does a bounded amount of work.
    """

    def __init__(self, source: str, events: Iterator[Any]) -> None:
        self._source = source
        self._events = events
        self._anchors: dict[str, Element] = {}
        self._values = 0

    def documents(self) -> Iterator[Element]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors = {}
                node = self._node(next(self._events), 0)
                if node.value is not None:
                    yield node

    def _node(self, event: Any, depth: int) -> Element:
        node = Element(None, self._source, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            target = self._anchors.get(event.anchor or "")
            if target is None:
                raise node.error(
                    f"the alias *{event.anchor} names no anchor above it; quote a value that starts with *"
                )
            self._count(node, target.size, depth + target.depth)
            return target
        before = self._values
        self._count(node, 1, depth)
        if event.tag not in _PLAIN_TAGS:
            raise node.error(f"the YAML tag {event.tag!r} is not supported; quote a value that starts with !")
        if isinstance(event, yaml.ScalarEvent):
            self._scalar(node, event)
        elif isinstance(event, yaml.SequenceStartEvent):
            node.value = list(self._children(yaml.SequenceEndEvent, node, depth))
        else:
            self._mapping(node, self._children(yaml.MappingEndEvent, node, depth))
        node.size = self._values - before
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _count(self, node: Element, values: int, depth: int) -> None:
        self._values += values
        if depth > MAX_DEPTH:
            raise node.error(_TOO_DEEP)
        if self._values > MAX_VALUES:
            raise node.error(f"too many values, with aliases expanded; the limit is {MAX_VALUES:,}")

    def _scalar(self, node: Element, event: Any) -> None:
        if "\ufffd" in event.value:
            raise node.error("this value is not valid text; save the file as UTF-8")
        self._count(node, len(event.value) // _CHARACTERS_PER_VALUE, 0)
        node.quoted = bool(event.style) or event.tag == "tag:yaml.org,2002:str"
        node.value = None if event.value in _NULLS and not node.quoted else event.value

    def _children(self, end: type, parent: Element, depth: int) -> Iterator[Element]:
        for event in self._events:
            if isinstance(event, end):
                return
            child = self._node(event, depth + 1)
            parent.depth = max(parent.depth, child.depth + 1)
            yield child

    def _mapping(self, node: Element, children: Iterator[Element]) -> None:
        entries: dict[str, Element] = {}
        lines: dict[str, int] = {}
        bases: list[Element] = []
        for key in children:
            value = next(children)
            if not isinstance(key.value, str):
                raise key.error(f"a key must be text, not {key.kind}; put quotes around a value that has braces")
            if key.value == "<<" and not key.quoted:
                bases += value.value if isinstance(value.value, list) else [value]
            elif key.value in entries:
                raise key.error(f"duplicate key {key.value!r}: it is repeated from line {lines[key.value]}")
            else:
                entries[key.value], lines[key.value] = value, key.line
        for base in bases:
            if not isinstance(base.value, dict):
                raise base.error(f"'<<' merges mappings, not {base.kind}")
            for name in [name for name in base.value if name not in entries]:
                entries[name], lines[name] = base.value[name], (base.key_lines or {})[name]
        node.value, node.key_lines = entries, lines
