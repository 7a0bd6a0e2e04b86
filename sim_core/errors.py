"""The errors that reach users as a message rather than a traceback."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

# The folders of an absolute path. One in quotes may have spaces.
_FOLDERS = re.compile(
    r"""(?<=['"])~?/(?:[^/'"\n]{1,255}/)+"""
    r"""|(?:(?<=file://)|(?<![^\s=(\[,'"]))~?/(?:[^\s/'"]{1,255}/)+"""
)


class SimsweepError(Exception):
    """A problem whose message says what was wrong, where, and what to do."""

    exit_code = 2


class InputError(SimsweepError):
    """The user gave something that cannot be used."""


class StoreUnwritable(SimsweepError):
    """The output folder refused a write. Everything committed before it stands."""

    exit_code = 3


class ServiceError(SimsweepError):
    """Prefect or Ray could not be kept running."""

    exit_code = 3


class RunFailed(Exception):
    """One run cannot go on, for a reason that needs no traceback."""


class Paused(Exception):
    """The sweep sends no more model calls, so a run that needs one stops where it is."""


class Disrupted(RunFailed):
    """A process that a job relies on was killed. The job ends, and another repeats its step."""


class Fenced(Exception):
    """This job's logs were sealed: its runs belong to another job."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence naming the nearest of `known`, or listing them if none is near."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    if near := get_close_matches(name.lower()[:100], by_lower, n=1):
        return f"Did you mean {by_lower[near[0]]!r}?"
    if not by_lower:
        return "There are none."
    return f"Choose from: {', '.join(list(by_lower.values())[:30])}."


def count(number: int, noun: str) -> str:
    """Return "1 run" or "2,000 runs"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def brief(value: object, limit: int = 60) -> str:
    """Return `repr(value)`, cut to fit in a message."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def without_paths(text: str, *folders: str) -> str:
    """Return `text` without the folders of the author's machine, but with the files' names."""
    for folder in sorted({*folders, str(Path.home())}, key=len, reverse=True):
        if folder.count("/") > 1:
            text = re.sub(re.escape(folder) + r"(?![\w-])", "…", text)
    return _FOLDERS.sub("…/", text)
