"""Reads YAML 1.2 or JSON into plain data that remembers its line numbers.

The tree is built from the parser's events, which is what lets it refuse repeated keys, deep nesting
and exploding aliases before they cost anything.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from sim_core.errors import InputError, brief
from sim_core.experiment.text import decode

MAX_BYTES = 1_000_000
MAX_DEPTH = 40
MAX_VALUES = 500_000
MAX_CHARACTERS = 20_000_000

Key = str | int
KeyPath = tuple[Key, ...]

_WORDS = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
_PLAIN_ONLY_IN_JSON = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_INTEGER = re.compile(r"[-+]?[0-9]{1,400}")
_PREFIXED = re.compile(r"0o[0-7]{1,400}|0x[0-9a-fA-F]{1,300}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
# What comes along when YAML is copied from a page or a chat.
_PASTED = [
    (re.compile(r"^ *\u00a0|[:-]\u00a0", re.M), "a no-break space is here. Use a plain one."),
    (re.compile(r"^```", re.M), "this line is a Markdown fence. Remove it, and its partner."),
    (re.compile(r"^[ \t]*//", re.M), "a comment starts with #, not with //."),
]


@dataclass
class Node:
    """A value, the line it is on, and the nodes of its parts."""

    value: Any
    line: int
    parts: dict[Key, "Node"] = field(default_factory=dict)
    values: int = 1
    characters: int = 0
    depth: int = 0

    def line_of(self, path: KeyPath) -> int:
        """Return the line of the value at `path`, or of its nearest ancestor that is written."""
        if path and path[0] in self.parts:
            return self.parts[path[0]].line_of(path[1:])
        return self.line


def read_document(content: bytes, source: str) -> Node:
    """Parse a file's bytes. Raises `InputError` naming `source` and the line."""
    if len(content) > MAX_BYTES:
        raise InputError(f"{source}: the file is larger than the limit of {MAX_BYTES:,} bytes.")
    # YAML is Unicode, and shows its encoding in its first bytes as JSON does.
    encoding = json.detect_encoding(content)
    return parse(decode(content, source, encoding, "Save the file as UTF-8."), source)


def parse(text: str, source: str) -> Node:
    """Parse YAML text. Raises `InputError` naming `source` and the line."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if _is_json(text):
        text = _PLAIN_ONLY_IN_JSON.sub(lambda c: f"\\u{ord(c[0]):04x}", text).replace("\t", " ")
    try:
        return _Builder(YAML(typ="safe", pure=True).parse(text), source).document()
    except MarkedYAMLError as error:
        raise InputError(_syntax_message(error, text, source)) from None
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        reason = str(error).partition("\n")[0]
        raise InputError(f"{source}:{line}: this is not valid YAML: {reason}.") from None


def resolve_scalar(text: str) -> Any:
    """Return what unquoted `text` means in YAML 1.2. Raises `ValueError` for NaN and infinity."""
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _PREFIXED.fullmatch(text):
        return int(text, 0)
    if _FLOAT.fullmatch(text) and math.isfinite(number := float(text)):
        return number
    if _FLOAT.fullmatch(text) or _NOT_FINITE.fullmatch(text):
        raise ValueError(f"{brief(text)} is not a finite number. If it is text, put it in quotes.")
    return text


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _syntax_message(error: MarkedYAMLError, text: str, source: str) -> str:
    index = error.problem_mark.line if error.problem_mark else 0
    line = "".join(text.split("\n")[index : index + 1])
    indent = line[: len(line) - len(line.lstrip())]
    if "\t" in indent:
        key = line.strip().partition(":")[0]
        return f"{source}:{index + 1}: {brief(key)} is indented with a tab. Indent with spaces."
    for pattern, remedy in _PASTED:
        if (found := pattern.search(text)) and (at := text.count("\n", 0, found.end())) <= index:
            return f"{source}:{at + 1}: {remedy}"
    context = ""
    if error.context and error.context_mark and error.context_mark.line != index:
        context = f" ({error.context} that starts on line {error.context_mark.line + 1})"
    hint = " Text that starts with '{{' needs quotes." if "{{" in line else ""
    return f"{source}:{index + 1}: this is not valid YAML: {error.problem}{context}.{hint}"


class _Builder:
    def __init__(self, stream: Iterator[Any], source: str) -> None:
        self._stream = stream
        self._source = source
        self._anchors: dict[str, Node] = {}

    def document(self) -> Node:
        root = Node(None, 1)
        for event in self._stream:
            if isinstance(event, events.NodeEvent):
                node = self._node(event, 0)
                if root.value is None:
                    root = node
                elif node.value is not None:
                    raise self._refuse(event, "a second document starts here. Keep one per file.")
        return root

    def _refuse(self, event: Any, message: str) -> InputError:
        return InputError(f"{self._source}:{event.start_mark.line + 1}: {message}")

    def _node(self, event: Any, depth: int) -> Node:
        node = Node(None, event.start_mark.line + 1)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._refuse(event, f"*{event.anchor} names no anchor that ends before it.")
            node = self._anchors[event.anchor]
        if depth + node.depth > MAX_DEPTH:
            raise self._refuse(event, f"nesting is deeper than the limit of {MAX_DEPTH} levels.")
        if isinstance(event, events.AliasEvent):
            return node
        as_text = event.tag == "tag:yaml.org,2002:str" and isinstance(event, events.ScalarEvent)
        if event.tag is not None and not as_text:
            raise self._refuse(event, f"the tag {brief(event.tag)} is not supported. Remove it.")
        if isinstance(event, events.ScalarEvent):
            node.value = self._scalar(event, as_text)
            node.characters = len(event.value)
        elif isinstance(event, events.SequenceStartEvent):
            while not isinstance(item := next(self._stream), events.SequenceEndEvent):
                self._add(node, len(node.parts), self._node(item, depth + 1), item)
            node.value = [part.value for part in node.parts.values()]
        else:
            self._fill_mapping(node, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _scalar(self, event: Any, as_text: bool) -> Any:
        try:
            # JSON spells characters beyond U+FFFF as two escapes, which arrive here unjoined.
            text = event.value.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            raise self._refuse(event, "an escape here stands for half a character.") from None
        try:
            return text if as_text or event.style else resolve_scalar(text)
        except ValueError as error:
            raise self._refuse(event, str(error)) from None

    def _fill_mapping(self, node: Node, depth: int) -> None:
        written: dict[str, int] = {}
        while not isinstance(event := next(self._stream), events.MappingEndEvent):
            if not isinstance(event, events.ScalarEvent):
                raise self._refuse(event, "a key must be text. Text with '{{' needs quotes.")
            key, line = self._scalar(event, as_text=True), event.start_mark.line + 1
            if key in written:
                message = f"the key {brief(key)} is given twice, here and on line {written[key]}."
                raise self._refuse(event, message)
            part = self._node(next(self._stream), depth + 1)
            if key.isdigit() and part.value is None and written:
                before = next(reversed(written))
                if before in node.parts and type(whole := node.parts[before].value) is int:
                    message = f"{before}: {whole},{key} has a decimal comma. Write {whole}.{key}."
                    raise self._refuse(event, message)
            written[key] = line
            if key == "<<" and not event.style:
                self._merge(node, part, event)
            else:
                at_key = Node(
                    part.value, line, part.parts, part.values, part.characters, part.depth
                )
                self._add(node, key, at_key, event)
        node.value = {key: part.value for key, part in node.parts.items()}

    def _merge(self, node: Node, given: Node, event: Any) -> None:
        for source in given.parts.values() if isinstance(given.value, list) else [given]:
            if not isinstance(source.value, dict):
                raise self._refuse(event, "<< merges mappings only.")
            for key, part in source.parts.items():
                if key not in node.parts:
                    self._add(node, key, part, event)

    def _add(self, node: Node, key: Key, part: Node, event: Any) -> None:
        node.parts[key] = part
        node.values += part.values
        node.characters += part.characters + len(str(key))
        node.depth = max(node.depth, part.depth + 1)
        if node.values > MAX_VALUES or node.characters > MAX_CHARACTERS:
            raise self._refuse(
                event,
                f"with its aliases expanded, the file passes the limit of {MAX_VALUES:,} values "
                f"or {MAX_CHARACTERS:,} characters.",
            )
