"""Writes a command's result to standard output, and its messages to standard error."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

# All but tab and newline, so that no text of a user's or a model's can drive the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Result(NamedTuple):
    """A command's result in both forms, each made only if it is wanted."""

    data: Callable[[], Any]
    page: Callable[[], str]
    exit_code: int = 0
    error: str | None = None


def failure(message: str, exit_code: int) -> Result:
    """Return the result of a command that has nothing to show but an error."""
    return Result(lambda: {"error": message}, str, exit_code, message)


def harmless(text: str) -> str:
    """Return `text` with its control characters spelled out."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def say(message: str) -> None:
    """Print a message. A terminal that has gone away stops no sweep."""
    with contextlib.suppress(OSError):
        print(harmless(message), file=sys.stderr, flush=True)


def emit(result: Result, as_json: bool) -> None:
    """Print the result."""
    text = json.dumps(result.data(), allow_nan=False) if as_json else harmless(result.page())
    encoding = sys.stdout.encoding or "utf-8"
    try:
        if text:
            print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # As after `| head`. Python would try again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
