"""Levels, lists and numbers as they stand in sentences, for `compare` and the report alike."""

import math
from collections.abc import Callable, Sequence
from itertools import takewhile

from sim_core.experiment.paths import show

LONGEST_NAME = 36
LONGEST_WORD = 80  # A model's name, for one, is of no use without its end.
MINUS, NONE = "\N{MINUS SIGN}", "\N{EN DASH}"

_ROUNDING = 1e-13  # What is this small beside the other numbers is what arithmetic left of zero.

Writer = Callable[..., str]


def listed(items: Sequence[str], most: int = 12, joint: str = "and") -> str:
    """Return "a, b and c"."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return f" {joint} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def number_format(scale: float) -> Writer:
    """Return a writer of numbers with the digits that tell them apart, if they span `scale`."""
    decimals = 2 - math.floor(math.log10(scale)) if 0 < scale < math.inf else None

    def write(value: float | None, signed: bool = False) -> str:
        if value is None or not math.isfinite(value):
            return NONE
        if decimals is not None and abs(value) < scale * _ROUNDING:
            value = 0.0
        sign = "+" if signed and value else ""
        if decimals is None or decimals > 7 or abs(value) >= 1e12:
            text = f"{value + 0.0:{sign},.6g}"
        elif value and not round(value, max(decimals, 0)):  # It would pass for exactly zero.
            text = f"{value:{sign}.1g}"
        else:
            text = f"{value + 0.0:{sign},.{max(decimals, 0)}f}"
        return text.replace("-", MINUS)

    return write


def quoted(name: str) -> str:
    """Return a name in quotes, if it is several words."""
    return f"“{name}”" if " " in name else name


def spelled(value: object) -> str:
    """Return a swept value without JSON's quotes, such as a policy as "constant(action=C)"."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(spelled, value))}]"
    if not isinstance(value, dict):
        return show(value)
    kind = value["type"] if isinstance(value.get("type"), str) else ""
    rest = ", ".join(f"{k}={spelled(v)}" for k, v in value.items() if not (kind and k == "type"))
    return kind + f"({rest})" * bool(rest) if kind else f"{{{rest}}}"


def short_names(texts: Sequence[str]) -> list[str]:
    """Return names of about `LONGEST_NAME` characters for levels, and no two alike."""
    texts = [" ".join(text.split()) for text in texts]
    names = [shortened(text, LONGEST_NAME if " " in text else LONGEST_WORD) for text in texts]
    if len({*names}) < len(names):
        alike: dict[str, list[str]] = {}
        for name, text in zip(names, texts, strict=True):
            alike.setdefault(name, []).append(text)
        starts = {name: _last_shared_word(some, LONGEST_NAME // 3) for name, some in alike.items()}
        names = [
            "…" + shortened(text[starts[name] :], LONGEST_NAME - 1) if starts[name] else name
            for name, text in zip(names, texts, strict=True)
        ]
    if len({*names}) < len(names):
        return [f"#{number} {name}" for number, name in enumerate(names, 1)]
    return [name or '""' for name in names]


def _last_shared_word(texts: list[str], reach: int) -> int:
    """Return where a word starts, up to `reach` characters before the texts first differ."""
    if len({*texts}) == 1:
        return 0
    alike = takewhile(lambda letters: len({*letters}) == 1, zip(*texts, strict=False))
    shared = "".join(letters[0] for letters in alike)
    start = max(len(shared) - reach, 0)
    return shared.find(" ", start) + 1 or start


def shortened(text: str, limit: int) -> str:
    """Return `text` on one line of at most `limit` characters."""
    text = " ".join(text.split())
    if len(text) <= limit:
        return text
    words = text[:limit].rpartition(" ")[0]
    return (words if len(words) > 0.7 * limit else text[: limit - 1]) + "…"
