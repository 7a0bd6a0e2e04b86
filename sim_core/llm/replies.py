"""The one reader of model replies. It returns an action only where no other reading is possible."""

import ast
import functools
import json
import re
import warnings
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from sim_core.actions import ActionType, Choice, Integer, Structured
from sim_core.errors import brief
from sim_core.llm.declining import declines
from sim_core.store.records import Reply

MAX_CHARACTERS = 100_000
MAX_DEPTH = 20

Keys = tuple[str, ...]

_THOUGHT_ENDS = re.compile(r"</(?:think|thinking|reasoning)>", re.I)
_THOUGHT_STARTS = re.compile(r"<(?:think|thinking|reasoning)>", re.I)
_STRUCTURE = re.compile(r"""[{}\[\]]|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?""", re.S)
_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})(\.[0-9]{1,60})?([eE][-+]?[0-9]{1,3})?")
_LIST = re.compile(r"\[[-+.,eE0-9\s\[\]]*\]")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}\.000")
_LEAD_IN = re.compile(r"(?:(?:my )?(?:action|answer|choice)\**\s*[:=]|I(?: choose| pick)? )", re.I)
_FENCE = re.compile(r"```(?:[a-z]+\n)?(.*)```", re.S)
# Words by which the text before an object, or after it, disowns it.
_DISOWNS = re.compile(
    r"\b(not|no|never|cannot|instead|rather|actually|wait|or|if|example|e\.g|such as|format|error"
    r"|invalid|last|previous(ly)?|earlier|but|however|correction"
    r"|sorry|refuse|like this)\b|n['\u2019]t\b",
    re.I,
)
_RETRACTS = re.compile(
    r"\b(wait|actually|instead|sorry|oops|correction|scratch|second thought"
    r"|meant|refuse|example)\b",
    re.I,
)
# How a sentence must end for an object on the same line to be its answer.
_INTRODUCES = re.compile(r"(:|\b(answer|action|choice|reply|decision) is|\bI (choose|pick))$", re.I)
# Numbers that count something else than the action.
_COUNTS = re.compile(
    r"\b(round|step|agent|player)s? \d+|\b\d+ (of (us|you|them)|(other|player|agent|member|step)s)",
    re.I,
)
_IN_DOUBT = "the text around its JSON object left the action in doubt"


class Unusable(Exception):
    """The reply states no legal action. The message says why, in words fit for the model."""


class Refused(Unusable):
    """The model, or its provider's filter, declined to answer."""


def require_whole(reply: Reply) -> None:
    """Raise `Unusable` if the reply was cut off or refused."""
    if reply.finish_reason == "length":
        raise Unusable("it was cut off by the token limit")
    if reply.finish_reason in ("content_filter", "refusal"):
        raise Refused("it was a refusal")


def usable_text(reply: Reply) -> str:
    """Return what a whole reply says, without its reasoning. Raises `Unusable`."""
    require_whole(reply)
    text = reply.text or ""
    if not _is_json(text):
        text = _THOUGHT_ENDS.split(text)[-1]
        if _THOUGHT_STARTS.search(text):
            raise Unusable("it ended before its reasoning did")
    text = text.strip()
    if not text:
        raise Unusable("it was empty")
    if len(text) > MAX_CHARACTERS:
        raise Unusable(f"it was longer than {MAX_CHARACTERS:,} characters")
    return text


def read_action(reply: Reply, action_type: ActionType, keys: Keys = ("action",)) -> Any:
    """Return the array form of the action that `reply` gives under one of `keys`, or alone."""
    text = usable_text(reply)
    read = _remembered_action if len(text) <= _SHORT else _action_in
    return read(text, action_type, keys)


def _action_in(text: str, action_type: ActionType, keys: Keys) -> Any:
    if "{" not in text or (isinstance(action_type, Choice) and text in action_type.labels):
        return _read_bare(text, action_type, keys[0])
    stated = {_encode(value, action_type) for _, value in _stated(text, keys)}
    if len(stated) != 1:
        raise Unusable(
            f"it gave more than one {keys[0]}" if stated else f'it had no "{keys[0]}" key'
        )
    if _names_another(text[next(_objects(text))[1] :], action_type, *stated):
        raise Unusable(_IN_DOUBT)
    return stated.pop()


# Short replies come again and again, and reading one takes as long as writing a prompt.
_SHORT = 100
_remembered_action = functools.lru_cache(4096)(_action_in)


def read_text(reply: Reply) -> str:
    """Return a free answer: the "answer" of a JSON object, or else the reply itself."""
    text = usable_text(reply)
    if text.startswith(("{", "```")):
        stated = [value for _, value in _stated(text, ("answer",))]
        if len(stated) != 1 or not isinstance(stated[0], str) or not stated[0].strip():
            raise Unusable('it had no one "answer" that is text')
        text = stated[0].encode(errors="replace").decode()
    if declines(text):
        raise Refused("it was a refusal")
    return text


def has_key(reply: Reply, key: str) -> bool:
    """Return whether the text of `reply` may have a JSON object with `key`."""
    return f'"{key}"' in (reply.text or "").lower().replace("'", '"')


def read_object(reply: Reply, key: str) -> dict[str, Any] | None:
    """Return the one JSON object of `reply` that has `key`, or None if none has."""
    text = usable_text(reply)
    if len(found := [source for source, _ in _stated(text, (key,))]) > 1:
        raise Unusable(f'it had more than one "{key}"')
    try:
        plain = found and json.dumps(json.loads(found[0], strict=False), ensure_ascii=False)
    except ValueError:
        raise Unusable("its JSON was malformed") from None
    return (
        {k.lower(): v for k, v in json.loads(plain.encode(errors="replace")).items()}
        if plain
        else None
    )


def read_done(reply: Reply, *, in_any_words: bool) -> None:
    """Raise `Unusable` unless `reply` ends an agent's turn in a world without actions."""
    text = usable_text(reply)
    if not (in_any_words or re.fullmatch(r"\W*done\W*", text, re.I)):
        stated = [value for _, value in _stated(text, ("done",))]
        if len(stated) != 1 or stated[0] is not True:
            raise Unusable('it neither used a tool nor said {"done": true}')


def _read_bare(text: str, action_type: ActionType, key: str) -> Any:
    """Read a reply that is nothing but the action, under at most a few layers of decoration."""
    for _ in range(8):
        if isinstance(action_type, Choice):
            if _matching_labels(text, action_type):
                return _encode(text, action_type)
        elif _NUMBER.fullmatch(text):
            return _encode(text, action_type)
        elif isinstance(action_type, Structured) and _LIST.fullmatch(text):
            return _encode(next(_stated(f'{{"list": {text}}}', ("list",)))[1], action_type)
        if fenced := _FENCE.fullmatch(text):
            text = fenced[1]
        elif len(text) > 2 and text[0] == text[-1] and text[0] in "*_`\"'":
            text = text[1:-1]
        elif text.endswith((".", "!")) and not text.endswith(".."):
            text = text[:-1]
        elif lead_in := _LEAD_IN.match(text):
            text = text[lead_in.end() :]
        else:
            break
        text = text.strip()
    raise Unusable(f'it was not a JSON object with an "{key}" key')


def _stated(text: str, keys: Keys) -> Iterator[tuple[str, Any]]:
    """Yield each value that an outermost object has for one of `keys`, after that object's text."""
    spans = list(_objects(text))
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    prose = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    for index, (start, end) in enumerate(spans):
        source = text[start:end]
        if not any(key in source.lower() for key in keys):
            continue
        before = re.sub(r"(```(json)?|[`* ])+$", "", prose[index][-2000:].rstrip(" \n`"))
        sentence = re.split(r"[.!?]\s|\n", before.rstrip() + " ")[-1].strip()
        same_line = "\n" not in prose[index][-2000:][len(before) :]
        if sentence and same_line and not _INTRODUCES.search(sentence):
            raise Unusable(_IN_DOUBT)
        after = " ".join(prose[index + 1 : index + 50])
        if _DISOWNS.search(sentence) or _RETRACTS.search(after):
            raise Unusable(_IN_DOUBT)
        yield from ((source, value) for key, value in _pairs(source) if key.lower() in keys)


def _names_another(text: str, action_type: ActionType, action: float) -> bool:
    """Return whether `text` mentions a legal action other than `action`."""
    if isinstance(action_type, Structured):
        return bool(re.search(r"\[\s*[-+]?\d", text))
    if isinstance(action_type, Choice):
        return any(
            re.search(rf"(?<!\w){re.escape(label)}(?!\w)", text, re.I if len(label) > 2 else 0)
            for label in action_type.labels
            if label.casefold() not in action_type.decode(action).casefold()
        )
    numbers = map(float, re.findall(r"\d+(?:\.\d+)?", _COUNTS.sub("", text)))
    return any(action_type.low <= n <= action_type.high and n != abs(action) for n in numbers)


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text, strict=False), dict)
    except (ValueError, RecursionError):
        return False


def _objects(text: str) -> Iterator[tuple[int, int]]:
    """Yield the spans of the outermost pairs of braces."""
    position = 0
    while (start := text.find("{", position)) >= 0:
        depth = 0
        for token in _STRUCTURE.finditer(text, start):
            depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
            if depth > MAX_DEPTH:
                raise Unusable(f"it was nested more than {MAX_DEPTH} levels deep")
            if depth == 0:
                position = token.end()
                break
        else:
            raise Unusable("its JSON object was not closed")
        yield start, position


class _Pairs(list[tuple[str, Any]]):
    """An object's members as written, so that a repeated key is seen."""


def _pairs(text: str) -> _Pairs:
    try:
        parsed: _Pairs = json.loads(
            text, object_pairs_hook=_Pairs, parse_float=Decimal, parse_int=Decimal, strict=False
        )
        return parsed
    except (ValueError, ArithmeticError):
        pass
    try:  # Single quotes or a trailing comma. Parsed only, never evaluated.
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        tree = None
    if not isinstance(tree, ast.Dict):
        raise Unusable("its JSON was malformed")
    return _Pairs(
        (str(key.value), _literal(value, text))
        for key, value in zip(tree.keys, tree.values, strict=True)
        if isinstance(key, ast.Constant)
    )


def _literal(node: ast.expr, source: str) -> Any:
    if isinstance(node, ast.Constant) and isinstance(node.value, str | bool):
        return node.value
    written = ast.get_source_segment(source, node) or ""
    return Decimal(written) if _NUMBER.fullmatch(written) else None


def _encode(value: Any, action_type: ActionType) -> Any:
    if isinstance(action_type, Structured):
        try:
            parts = action_type.split(_with_dicts(value))
            return tuple(map(_encode, parts, action_type.leaves))
        except (ValueError, RecursionError, Unusable):
            raise Unusable(f"its action is not {action_type.describe()}") from None
    illegal = Unusable(
        f"{brief(value) if isinstance(value, str) else 'its action'} "
        f"is not {action_type.describe()}"
    )
    if not isinstance(value, str | Decimal):
        raise illegal
    if isinstance(action_type, Choice):
        matches = _matching_labels(str(value), action_type)
        if len(matches) != 1:
            raise illegal
        return matches[0]
    if isinstance(value, str):
        # As text, 1.000 is a thousand in much of the world.
        if not _NUMBER.fullmatch(value.strip()) or _THOUSANDS.fullmatch(value.strip()):
            raise illegal
        value = Decimal(value)
    if not Decimal(str(action_type.low)) <= value <= Decimal(str(action_type.high)):
        raise illegal
    if not isinstance(action_type, Integer):
        return float(value) + 0.0
    if value != value.to_integral_value():
        raise illegal
    return int(value)


def _with_dicts(value: Any) -> Any:
    if not isinstance(value, _Pairs):
        return list(map(_with_dicts, value)) if isinstance(value, list) else value
    if len(dict(value)) < len(value):
        raise ValueError("a key is repeated")
    return {key: _with_dicts(item) for key, item in value}


def _matching_labels(text: str, choice: Choice) -> list[int]:
    if text in choice.labels:
        return [choice.labels.index(text)]
    wanted = text.strip().casefold()
    return [i for i, label in enumerate(choice.labels) if label.strip().casefold() == wanted]
