"""Finds secrets in what users write, so that they are refused before anything is stored."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import urlsplit

from sim_core.experiment.document import KeyPath
from sim_core.experiment.mistakes import ConfigError, dotted
from sim_core.experiment.schema import Model

# The forms of providers' keys.
KEY_FORM = re.compile(
    r"(?<![\w-])(?:(?:sk|xai|pplx|nvapi|csk)-(?=[\w-]{0,200}\d)[\w-]{20,}"
    r"|(?:hf|gsk|ghp|r8|fw)_[A-Za-z0-9]{20,}|AIza[\w-]{30,}|AKIA[A-Z0-9]{16}"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)"
)

_SECRET_VARIABLE = re.compile(r".*(API_?KEY|ACCESS_KEY|SECRET_KEY|TOKEN|SECRET|PASSWORD)")
_SECRET_NAME = re.compile(
    r"(^|_)(key|token)(_header|_value)?$"
    r"|(^|_)(api_?key|secret|password|credentials?|auth|authorization|cookie|jwt)(_|$)"
)
_HARMLESS_NAME = re.compile(
    r"(cache|idempotency|partition|routing|session|sort|output|input)_key$"
    r"|(^|_)([be]os|pad|stop|start|end|first|last|per|max|min|special)_token$"
)
_AUTHORIZATION = re.compile(r"(Bearer|Basic|Token) \S+", re.I)
_RANDOM_WORD = re.compile(
    r"(?=[A-Za-z]{0,200}\d)(?=\d{0,200}[A-Za-z])[A-Za-z0-9]{20,}|[0-9a-f-]{36}"
)
# What follows these in an address is a name.
_NAMED_SEGMENT = re.compile(r"/(deployments|models|projects|accounts|endpoints)/[^/]+")
_TOKEN_SEGMENT = re.compile(r"/(api-?key|key|token|tok|secret|auth)s?[-_=:/][\w-]{8,}", re.I)
_SHORTEST = 16


def known_keys(named: Iterable[str] = ()) -> list[str]:
    """Return the values of the `named` variables, and of others that surely hold secrets."""
    wanted = {*named}
    values = (
        value.strip()
        for name, value in os.environ.items()
        if name in wanted or _SECRET_VARIABLE.fullmatch(name)
    )
    return [value for value in values if len(value) >= _SHORTEST and re.search(r"\d", value)]


def holds_key(text: str, known: list[str]) -> bool:
    """Return whether `text` holds one of the `known` keys, or something in the form of a key."""
    return any(key in text for key in known) or KEY_FORM.search(text) is not None


def refuse_keys(data: Any, known: list[str]) -> None:
    """Raise `ConfigError` if any text in an experiment holds a key."""
    for path, value in _leaves(data):
        for depth, text in enumerate([*path, value]):
            if isinstance(text, str) and len(text) >= _SHORTEST and holds_key(text, known):
                raise ConfigError(
                    path[:depth],
                    f"{dotted(path[:depth])} holds what looks like a key, which would be stored, "
                    "and perhaps sent to a model. Take it out. A model's key goes in an "
                    "environment variable that api_key_env or headers_env names.",
                )


def refuse_secret_settings(name: str, model: Model) -> None:
    """Raise `ConfigError` if a model's `options` or `api_base` hold a secret."""
    for path, value in _leaves(model.options):
        if _is_secret(path, value):
            remedy = "Use api_key_env, or the provider's own environment variable."
            if "headers" in str(path[0]):
                remedy = f"Give it as headers_env: {{{path[-1]}: VARIABLE}}."
            at = ("models", name, "options", *path)
            raise ConfigError(at, f"{dotted(at)} would put a secret in the store. {remedy}")
    if any(map(_holds_token, model.addresses)):
        raise ConfigError(
            at := ("models", name, "api_base"),
            f"{dotted(at)} seems to hold a token, and would be stored. Put the address in an "
            "environment variable, and give the variable's name as api_base_env.",
        )


def _holds_token(address: str) -> bool:
    parts = urlsplit(address)
    # Cloudflare's addresses hold the account's id, which opens nothing.
    is_plain = (parts.hostname or "").endswith(".cloudflare.com")
    rest = _NAMED_SEGMENT.sub("", parts.path)
    return not is_plain and any(form.search(rest) for form in (_RANDOM_WORD, _TOKEN_SEGMENT))


def without_secrets(options: dict[str, Any], at: KeyPath = ()) -> dict[str, Any]:
    """Return `options` without secrets, so that moving one to the environment costs no reply."""
    kept = {}
    for name, value in options.items():
        if isinstance(value, dict) and value:
            if rest := without_secrets(value, (*at, name)):
                kept[name] = rest
        elif not _is_secret((*at, name), value):
            kept[name] = value
    return kept


def _is_secret(path: KeyPath, value: Any) -> bool:
    if not isinstance(value, str):
        return False
    inner = re.findall(r'"([\w-]{1,40})" ?: ?"', value)  # A gateway's header may hold JSON.
    names = (re.sub(r"-|(?<=[a-z])(?=[A-Z])", "_", str(name)).lower() for name in (*path, *inner))
    return _AUTHORIZATION.fullmatch(value) is not None or any(
        _SECRET_NAME.search(name) and not _HARMLESS_NAME.search(name) for name in names
    )


def _leaves(data: Any, at: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(data, dict | list) and data:
        for name, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _leaves(value, (*at, name))
    else:
        yield at, data
