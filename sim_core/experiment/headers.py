"""Tells a table's data from what people and survey tools put above and below it."""

import re
from collections import Counter

from sim_core.errors import InputError, brief

Rows = list[tuple[int, list[str]]]  # Each with its line.

_NUMBER = re.compile(r"[-+]?\d[\d.,]*")
_NO_ANSWER = re.compile(
    r"n/?a|nan|null|none|unknown|missing|skipped|refused|declined.*|no (answer|response)|dk"
    r"|(prefer|rather) not.*|do(n.?t| not) know|not (sure|stated|applicable)|[.?]|",
    re.I,
)
_UNIT = re.compile(
    r"[(\[].*[)\]]|in .+|[%$€£¥]|(years?|yrs?|months?|days?|hours?|usd|eur|gbp|[ck]?m|kg|units?"
    r"|percent|count|int(eger)?|float|num(ber|eric))\b.*",
    re.I,
)
_SURVEY_MONKEY = {"Response", "Open-Ended Response"}


def is_no_answer(cell: str) -> bool:
    """Return whether a cell is empty, or says that a person gave no answer."""
    return bool(_NO_ANSWER.fullmatch(cell))


def header_position(rows: Rows) -> int:
    """Return the first row that is about as full as most: those above it are titles."""
    filled = [sum(map(bool, cells)) for _, cells in rows[:200]]
    usual = max(Counter(filled).items(), key=lambda pair: pair[::-1])[0] if rows else 0
    return next((at for at, count in enumerate(filled) if 2 * count > usual), 0)


def header_and_body(rows: Rows, source: str, notices: list[str]) -> tuple[int, list[str], Rows]:
    """Return the header's line, the header, and the rows of data. Raises `InputError`."""
    start = header_position(rows)
    if start and _is_response_row(rows[start][1]):
        start -= 1  # A header with many questions of several columns is as empty as a title.
    (line, header), body = rows[start] if rows else (1, []), rows[start + 1 :]
    if start:
        notices.append(f"{source}: the header is taken to be line {line}: {brief(header, 100)}.")
    if body and _is_response_row(body[0][1]):
        header, further, tool = _joined(header, body[0][1]), 1, "SurveyMonkey"
    else:
        further, tool = _qualtrics_rows(header, body), "Qualtrics"
    if further:
        lines = " and ".join(f"line {at}" for at, _ in body[:further])
        notices.append(f"{source}: {tool} has a longer header, so the data leave out {lines}.")
    if not (body := body[further:]):
        raise InputError(f"{source}: a table needs a header, and at least one row below it.")
    if all(re.fullmatch(r"[-+\d.,]*", name) for name in header):
        raise InputError(f"{source}:{line}: this should be a header, which names the columns.")
    last_line, last = body[-1]
    if re.fullmatch(r"(grand )?totals?:?|sum|```", next(filter(None, last)), re.I):
        raise InputError(f"{source}:{last_line}: {brief(last)} is no row of data. Remove it.")
    _check_first_row(header, body, source, notices)
    return line, header, body


def _is_response_row(cells: list[str]) -> bool:
    return not cells[0] and not _SURVEY_MONKEY.isdisjoint(cells)


def _joined(questions: list[str], parts: list[str]) -> list[str]:
    """Name each column of a question that has several by the question and its part."""
    names, question = [], ""
    for at in range(max(len(questions), len(parts))):
        own, part = ("".join(cells[at : at + 1]) for cells in (questions, parts))
        question = own or question
        names.append(f"{question} {part}" if part and part not in _SURVEY_MONKEY else own)
    return names


def _qualtrics_rows(header: list[str], body: Rows) -> int:
    """Return how many rows of questions and import ids follow the header."""
    for count, (_, cells) in enumerate(body[:2], 1):
        if any(re.match(r"""\{["']ImportId["']:""", cell) for cell in cells):
            return count
    labels = zip(header, body[0][1] if body else (), strict=False)
    return int(any(_letters(name) == _letters(cell) == "responseid" for name, cell in labels))


def _check_first_row(header: list[str], body: Rows, source: str, notices: list[str]) -> None:
    """Refuse a row of units or labels. Words above numbers may also be a person's answers."""
    (line, first), below = body[0], zip(*(cells for _, cells in body[1:]), strict=False)
    above_numbers: list[str] = []
    above_text: list[str] = []
    for top, rest in zip(first, below, strict=False):
        (above_numbers if all(map(_NUMBER.fullmatch, rest)) else above_text).append(top)
    if len(body) < 3 or len(above_numbers) < 2:
        return
    if any(_NUMBER.fullmatch(top) or _NO_ANSWER.fullmatch(top) for top in above_numbers):
        return
    repeats_header = any(
        len(name) > 2 and re.search(rf"\b{re.escape(name)}\b", cell, re.I)
        for name, cell in zip(header, first, strict=False)
    )
    names_nobody = not any(map(_letters, above_text))
    if repeats_header or names_nobody or any(map(_UNIT.fullmatch, above_numbers)):
        raise InputError(f"{source}:{line}: {brief(first)} looks like units. Remove it.")
    notices.append(f"{source}:{line}: {brief(first)} has words above numbers, and is kept as data.")


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text).lower()
