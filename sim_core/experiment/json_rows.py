"""Reads JSON and JSON Lines as the rows of a table. Numbers stay as they were typed."""

import json
import re
from collections.abc import Iterator
from typing import Any

from sim_core.errors import InputError, brief
from sim_core.experiment.document import MAX_DEPTH

_SUFFIXES = (".json", ".jsonl", ".ndjson")
_OPENING = re.compile(r'\s*(\[\s*)?\{\s*"')
_SPACE = re.compile(r"\s*")
_WORDS = {None: "", True: "true", False: "false"}
_SHAPE = 'Give one object for each row, as in [{"name": "Ada"}, {"name": "Bo"}], or one to a line.'


def is_json(text: str, source: str) -> bool:
    """Return whether a file's name or beginning says that it is JSON."""
    return source.lower().endswith(_SUFFIXES) or bool(_OPENING.match(text))


def json_records(text: str, source: str) -> Iterator[tuple[int, list[tuple[str, str]]]]:
    """Yield each row's names and cells, with the line on which its JSON value starts.

    A row that is only text has the name `persona`. Raises `InputError`.
    """
    values = list(_values(text, source))
    if len(values) == 1:
        line, only = values[0]
        values = [(line, record) for record in _records_in(only, source)]
    for line, record in values:
        if isinstance(record, str):
            record = {"persona": record}
        if not isinstance(record, dict):
            raise InputError(f"{source}:{line}: {brief(record)} is no row. {_SHAPE}")
        try:
            cells = list(_cells(record, "", 0))
            "".join(name + cell for name, cell in cells).encode()
        except UnicodeError:
            raise InputError(f"{source}:{line}: an escape stands for half a character.") from None
        except ValueError as error:
            raise InputError(f"{source}:{line}: {error}.") from None
        yield line, cells


def _values(text: str, source: str) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder(
        parse_int=str,
        parse_float=str,
        parse_constant=lambda word: None if word == "NaN" else word,
        object_pairs_hook=_object,
    )
    line, start, end = 1, 0, 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line, start = line + text.count("\n", start, space.end()), space.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            message = f"{source}:{error.lineno}: this is not valid JSON: {error.msg}."
            raise InputError(message) from None
        except RecursionError:
            raise InputError(f"{source}:{line}: {_too_deep()}.") from None
        except ValueError as error:
            raise InputError(f"{source}:{line}: {error}.") from None
        yield line, value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {brief(key)} is given twice in one object")
        found[key] = value
    return found


def _records_in(value: Any, source: str) -> list[Any]:
    """Return the rows of a file that is one value: a list, an object around one, or one row."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    lists = [part for part in value.values() if isinstance(part, list)]
    of_objects = [part for part in lists if part and all(isinstance(row, dict) for row in part)]
    if len(lists) == 1 and (of_objects or len(value) == 1):
        return lists[0]
    if of_objects or all(isinstance(part, dict | list) for part in value.values()):
        raise InputError(f"{source}: it is unclear what the rows of this object are. {_SHAPE}")
    return [value]


def _cells(record: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict) and depth < MAX_DEPTH:
            yield from _cells(value, f"{prefix}{key}_", depth + 1)
        else:
            yield prefix + key, _spelled(value, depth)


def _spelled(value: Any, depth: int) -> str:
    if depth > MAX_DEPTH:
        raise ValueError(_too_deep())
    if isinstance(value, dict):
        parts = (f"{key}: {_spelled(part, depth + 1)}" for key, part in value.items())
        return f"({', '.join(parts)})"
    if isinstance(value, list):
        return ", ".join(_spelled(part, depth + 1) for part in value)
    return value if isinstance(value, str) else _WORDS[value]


def _too_deep() -> str:
    return f"nesting is deeper than the limit of {MAX_DEPTH} levels"
