"""Dotted paths into an experiment, and how their values are read and shown."""

import json
from collections.abc import Sequence
from typing import Any

from sim_core.errors import InputError, brief, suggest
from sim_core.experiment.document import MAX_DEPTH, Key, KeyPath, parse, resolve_scalar
from sim_core.experiment.mistakes import ConfigError, dotted
from sim_core.experiment.spec import canonical

MOST_LISTED = 30
# In place of a value: there is none, not even null.
ABSENT: Any = object()

# The keys of these sections are the user's own names, so a path cannot add one by mistyping.
_NAMED_BY_USER = {("environment",): "module", ("agents",): "group", ("models",): "model"}


def split_path(text: str, data: Any) -> KeyPath:
    """Return the keys that `text` names. A key of `data` may itself hold dots."""
    words = text.split(".")
    if "" in words or len(words) > MAX_DEPTH:
        raise ConfigError((), f"{brief(text)} is not a dotted path, such as agents.rider.count.")
    path: list[Key] = []
    while words:
        taken = 1
        if isinstance(data, dict):
            matches = (n for n in range(len(words), 0, -1) if ".".join(words[:n]) in data)
            taken = next(matches, 1)
        key: Key = ".".join(words[:taken])
        if isinstance(data, list) and words[0].isdecimal():
            key = int(key)
            data = data[key] if key < len(data) else None
        else:
            data = data.get(key) if isinstance(data, dict) else None
        path.append(key)
        words = words[taken:]
    return tuple(path)


def value_at(data: Any, path: KeyPath, otherwise: Any = None) -> Any:
    """Return the value at `path`, or `otherwise` if `data` has none."""
    for key in path:
        in_list = isinstance(data, list) and isinstance(key, int) and key < len(data)
        if not (in_list or (isinstance(data, dict) and key in data)):
            return otherwise
        data = data[key]
    return data


def with_value(data: Any, path: KeyPath, value: Any, above: KeyPath = ()) -> Any:
    """Return a copy of `data` that has `value` at `path`, sharing every part left unchanged."""
    if not path:
        return value
    key, rest, here = path[0], path[1:], (*above, path[0])
    if isinstance(data, list) and isinstance(key, int) and key < len(data):
        return [*data[:key], with_value(data[key], rest, value, here), *data[key + 1 :]]
    if not isinstance(data, dict | None):
        raise ConfigError((*here, *rest), f"{dotted(above)} has no part {brief(key)}.")
    data = data or {}
    if rest and key not in data and above in _NAMED_BY_USER:
        message = f"{dotted(above)} has no {_NAMED_BY_USER[above]} {brief(key)}."
        raise ConfigError((*here, *rest), f"{message} {suggest(str(key), data)}")
    return {**data, key: with_value(data.get(key), rest, value, here)}


def split_assignment(text: str, flag: str) -> tuple[str, str]:
    """Split `PATH=VALUE` at its first `=`."""
    path, equals, value = text.partition("=")
    if not equals or not path.strip():
        raise InputError(f"{flag} takes PATH=VALUE, such as {flag} seed=7.")
    try:
        text.encode()
    except UnicodeError:
        raise InputError(f"{flag}: an argument is not valid UTF-8 text.") from None
    return path.strip(), value


def read_value(text: str, source: str) -> Any:
    """Return a number, truth value, list, mapping or quoted text; anything else is text, whole."""
    bare = text.strip()
    if bare[:1] + bare[-1:] in ("[]", "{}", '""', "''") and not bare.startswith(("{{", "{%")):
        return parse(bare, source).value
    try:
        value = resolve_scalar(bare) if bare else text
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None
    return text if isinstance(value, str) else value


def read_values(text: str, source: str) -> list[Any]:
    """Return the values of `A,B,C`. Commas within brackets or quotes separate nothing."""
    if any(mark in text for mark in "[{\"'"):
        values: list[Any] = parse(f"[{text}]", source).value
        return values
    pieces = [piece.strip() for piece in text.split(",")]
    if "" in pieces:
        raise InputError(f"{source}: a value is empty. Give them as A,B,C.")
    return [read_value(piece, source) for piece in pieces]


def show(value: Any, limit: int | None = None) -> str:
    """Return a swept value as text: itself if it is text, and otherwise JSON."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if limit is None or len(text) <= limit else text[: limit - 3] + "..."


def value_key(value: Any) -> tuple[Any, bool | None]:
    """Return a key that is equal for equal values: 2 and 2.0, but not 1 and true."""
    if isinstance(value, dict | list | tuple):
        return json.dumps(canonical(value)), None
    return value, isinstance(value, bool)


def choices(name: str, known: list[str]) -> str:
    """Return a sentence that lists `known`, after the nearest to `name` if one is near."""
    if not known:
        return "There are none."
    near = suggest(name, known[:1000])
    rest = f" and {len(known) - MOST_LISTED:,} more" if len(known) > MOST_LISTED else ""
    listed = f"Choose from: {', '.join(show(text, 80) for text in known[:MOST_LISTED])}{rest}."
    return f"{near} {listed}" if near.startswith("Did") else listed


def column_names(paths: Sequence[KeyPath], taken: Sequence[str]) -> list[str]:
    """Name each swept path by its shortest ending that no other path or `taken` name shares."""
    names: list[str] = []
    for path in paths:
        for length in range(1, len(path) + 1):
            name = _ending(path, length)
            rivals = [*taken, *(_ending(other, length) for other in paths if other != path)]
            if name.lower() not in map(str.lower, rivals) and isinstance(path[-length], str):
                break
        while name.lower() in map(str.lower, [*taken, *names]):
            name = f"swept_{name}"
        names.append(name)
    return names


def _ending(path: KeyPath, length: int) -> str:
    return "_".join(map(str, path[-length:]))
