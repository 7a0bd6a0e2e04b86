"""Text within figures: escaped for plotly, and broken into lines for a phone and for paper."""

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator

# plotly reads either as a line break. Saved figures are wide, and leave out the second.
BREAK, NARROW_BREAK = "<br>", "<BR>"


def literal(text: str, narrow: int = 0, wide: int = 0) -> str:
    """Return `text` so that plotly, which reads some HTML, shows it as it is.

    Its lines have up to `narrow` characters on screen, and up to `wide` on paper.
    """
    if not narrow:
        return html.escape(text, quote=False)
    pieces = _pieces(" ".join(text.split()), narrow)
    return BREAK.join(
        NARROW_BREAK.join(literal("".join(part)) for part in _packed(line, narrow))
        for line in _packed(pieces, max(narrow, wide))
    )


def row(name: str) -> str:
    """Return the label of a row."""
    return literal(name, 20, 56)


def entry(name: str) -> str:
    """Return the name of a line in a legend."""
    return literal(name, 32, 84)


def lines_of(label: str, *, on_paper: bool) -> list[str]:
    """Return the lines in which a `literal` label is drawn."""
    return label.replace(NARROW_BREAK, "" if on_paper else BREAK).split(BREAK)


def width_of(text: str) -> int:
    """Return a text's width in Latin characters."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)


def _pieces(text: str, most: int) -> Iterator[str]:
    """Yield the words. One that is too long goes by its parts, or failing that by its letters."""
    for word in re.findall(r"\S+ ?", text):
        is_long = width_of(word.rstrip()) > most
        for part in re.findall(r"[^/_-]*[/_-]|[^/_-]+", word) if is_long else [word]:
            yield from part if width_of(part.rstrip()) > most else [part]


def _packed(pieces: Iterable[str], most: int) -> list[list[str]]:
    lines: list[list[str]] = [[]]
    for piece in pieces:
        if lines[-1] and width_of(("".join(lines[-1]) + piece).rstrip()) > most:
            lines.append([])
        lines[-1].append(piece)
    return lines
