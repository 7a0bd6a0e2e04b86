"""Turns failed validation into a sentence about one key of the file."""

import json
import re
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from sim_core.errors import brief, suggest
from sim_core.experiment.document import KeyPath

STRICT = ConfigDict(
    extra="forbid", strict=True, frozen=True, validate_default=True, protected_namespaces=()
)
# For the file's own schemas, which are known to be sound, and of which a job needs few.
DEFERRED = STRICT | ConfigDict(defer_build=True)

_Model = TypeVar("_Model", bound=BaseModel)
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+")
_PLAIN_WORDS = {
    "Input should be": "must be",
    "a valid integer": "a whole number",
    "a valid number": "a number",
    "a valid string": "text",
    "a valid boolean": "true or false",
    "a valid array": "a list",
    "an object": "a mapping of keys to values",
    "greater than or equal to": "at least",
    "less than or equal to": "at most",
    " after validation": "",
}


class ConfigError(Exception):
    """Something wrong with the value at `path`. The loader adds the file and line."""

    def __init__(self, path: KeyPath, message: str) -> None:
        super().__init__(path, message)
        self.path = path
        self.message = message


def dotted(path: KeyPath) -> str:
    """Return `path` as users write it."""
    return ".".join(map(str, path)) or "the experiment"


def validate(
    schema: type[_Model], value: Any, at: KeyPath, noun: str = "key", context: Any = None
) -> _Model:
    """Return `value` as a `schema`, or raise the `ConfigError` that most likely caused the rest."""
    try:
        # As JSON, so that a list may fill a tuple and text an enum, while "3" is still no number.
        return schema.model_validate_json(json.dumps(value, default=_spelled), context=context)
    except ValidationError as failure:
        error = min(failure.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise _explain(error, schema, value, at, noun) from None


def _spelled(value: Any) -> Any:
    """Return as a file would spell it a value that was given from Python."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _explain(
    error: ErrorDetails, schema: type[BaseModel], value: Any, at: KeyPath, noun: str
) -> ConfigError:
    inner = _written_path(error["loc"], value)
    path, given = (*at, *inner), error["input"]
    if error["type"] == "extra_forbidden":
        key, known = str(inner[-1]), _keys_at(schema, inner[:-1])
        hint = suggest(key, known) if known else "It takes none."
        return ConfigError(path, f"{dotted(path[:-1])} has no {noun} {brief(key)}. {hint}")
    if error["type"] == "missing":
        return ConfigError(path, f"{dotted(path)} needs the {noun} {error['loc'][-1]!r}.")
    if error["type"] in ("value_error", "assertion_error"):
        # The value stays out of the message, because it may be a pasted secret.
        return ConfigError(path, f"{dotted(path)}: {error['ctx']['error']}")
    message = error["msg"]
    for jargon, plain in _PLAIN_WORDS.items():
        message = message.replace(jargon, plain)
    if error["type"] in ("too_short", "string_too_short") and not given:
        return ConfigError(path, f"{dotted(path)} must not be empty.")
    if not message.startswith("must be"):
        return ConfigError(path, f"{dotted(path)}: {message}.")
    if {"api_key_env", "api_base_env", "headers_env"} & {*path}:
        return ConfigError(path, f"{dotted(path)} {message}.")
    if isinstance(given, str) and _DECIMAL_COMMA.fullmatch(given):
        fixed = given.replace(",", ".")
        if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", given):
            fixed += f", or {given.replace(',', '')} if the comma separates thousands"
        return ConfigError(path, f"{dotted(path)}: {given} has a decimal comma. Write {fixed}.")
    quote = error["type"] == "string_type" and isinstance(given, int | float)
    hint = " Put it in quotes." if quote else ""
    shown = {dict: "a mapping", list: "a list", type(None): "empty"}.get(type(given), brief(given))
    return ConfigError(path, f"{dotted(path)} {message}, not {shown}.{hint}")


def _written_path(location: KeyPath, value: Any) -> KeyPath:
    """Drop the parts of pydantic's `location` that name a branch of a union rather than a key."""
    path = []
    for key in location:
        in_list = isinstance(value, list) and isinstance(key, int) and key < len(value)
        if in_list or (isinstance(value, dict) and key in value):
            path.append(key)
            value = value[key]
    return tuple(path)


def _keys_at(schema: type[BaseModel], path: KeyPath) -> list[str]:
    for key in path:
        if key in schema.model_fields:
            schema = _model_in(schema.model_fields[str(key)].annotation) or schema
    return [field.alias or name for name, field in schema.model_fields.items()]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
