"""Turns the bytes of a user's file into text."""

from sim_core.errors import InputError, brief

# What spreadsheets write. Windows-1252 is the only one of single bytes, because a few accented
# names are too little to tell such encodings apart.
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_LEGACY = ("cp1252", "gb18030", "big5hkscs", "cp932", "cp949")


def read_text(content: bytes, source: str, encoding: str | None) -> tuple[str, list[str]]:
    """Return a data file's text, and a notice if its encoding is a guess. Raises `InputError`."""
    remedy = f"Save it as UTF-8, or give its encoding: {{file: {source}, encoding: NAME}}"
    if encoding:
        return decode(content, source, encoding, remedy), []
    import chardet

    found = chardet.detect(
        content,
        max_bytes=len(content) + 1,
        include_encodings=_UNICODE + _LEGACY,
        no_match_encoding=None,
    )["encoding"]
    if found is None:
        raise InputError(f"{source} is not text that can be read. {remedy}")
    text = decode(content, source, found, remedy)
    if found.lower() in _UNICODE:
        return text, []
    sample = next((line for line in text.split("\n") if not line.isascii()), "")
    start = next((max(at - 20, 0) for at, letter in enumerate(sample) if not letter.isascii()), 0)
    return text, [
        f"{source} is not Unicode, and is read as {found}, which gives {brief(sample[start:])}. "
        f"Is that wrong? {remedy}"
    ]


def decode(content: bytes, source: str, encoding: str, remedy: str) -> str:
    """Return text with plain line ends. Raises `InputError` naming `source` and the line."""
    try:
        text = content.decode(encoding)
        text.encode()  # Some codecs let half a character through.
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"{source}:{line}: this is not {encoding} text. {remedy}") from None
    if "\0" in text:
        raise InputError(f"{source} is not text that can be read. {remedy}")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
