"""The one reader of model replies. It returns an action only where no other reading is possible.

Reading takes time in proportion to a reply's length, whatever the reply is.
"""

import ast
import functools
import json
import re
import warnings
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from sim_core.actions import ActionType, Choice, Integer, Structured, Text
from sim_core.errors import brief
from sim_core.llm import prose
from sim_core.llm.declining import declines
from sim_core.store.records import Reply

MAX_CHARACTERS = 100_000
MAX_DEPTH = 20

Keys = tuple[str, ...]

_THOUGHT = r"(?:seed:)?(?:think|thinking|thoughts?|reasoning|scratchpad|analysis)"
# The marks of DeepSeek and Qwen, Mistral, Gemma, Kimi, OpenThinker, Cohere and gpt-oss.
_THOUGHT_STARTS = re.compile(
    rf"<{_THOUGHT}>|\[think\]|<\|channel>thought|◁think▷|<\|begin_of_thought\|>"
    r"|<\|start_thinking\|>|<\|channel\|>analysis",
    re.I,
)
_THOUGHT_ENDS = re.compile(
    rf"</{_THOUGHT}>|\[/think\]|<channel\|>|◁/think▷|<\|end_of_thought\|>"
    r"|<\|end_thinking\|>|<\|channel\|>final<\|message\|>",
    re.I,
)
_MAY_MARK_THOUGHT = re.compile(r"[<\[◁]")
_INVISIBLE = "\ufeff\u200b\u200e\u200f\u2060"
_STRUCTURE = re.compile(r"""[{}\[\]]|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?""", re.S)
_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})(\.[0-9]{1,60})?([eE][-+]?[0-9]{1,3})?")
_LIST = re.compile(r"\[[-+.,eE0-9\s\[\]]*\]")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}\.000")
_LEAD_IN = re.compile(
    r"(?:(?:my )?(?:final )?(?:action|answer|choice)\**+\s*+[:=]\**+|I(?: choose| pick)? )", re.I
)
_FENCE = re.compile(r"```(?:[a-z]++\n)?(.*)```", re.S)
_WRAPPINGS = (
    *((mark, mark) for mark in "*_`\"'$"),
    *(("(", ")"), ("[", "]"), ("\\(", "\\)"), ("\\[", "\\]"), ("\u201c", "\u201d")),
    *((f"\\{command}{{", "}") for command in ("boxed", "text", "textbf")),
    ("<answer>", "</answer>"),
)
_GLOSSED = re.compile(r"(\S{1,40}?)(?: [-\u2013\u2014=] |[:)] | \()(.{1,60}?)\)?")
# An object with one of these is a part of the answer, and any other is a part of the text.
_ANSWER_KEYS = re.compile(r"""["'](?:action|answer|tool|done)["']\s*+:""", re.I)
_IN_DOUBT = "the text around its JSON object left the action in doubt"


class Unusable(Exception):
    """The reply states no legal action. The message says why, in words fit for the model."""


class InDoubt(Unusable):
    """The reply has an answer, and words that may take it back."""


class Refused(Unusable):
    """The model, or its provider's filter, declined to answer."""


def own_words(reply: Reply) -> str | None:
    """Return what the model wrote. The first release kept a filter's error in its place."""
    is_error = reply.finish_reason == "content_filter" and (reply.text or "").startswith("HTTP 4")
    return None if is_error else reply.text


def require_whole(reply: Reply) -> None:
    """Raise `Unusable` if the reply was cut off, refused or malformed."""
    if reply.finish_reason == "length":
        raise Unusable("it was cut off by the token limit")
    if reply.finish_reason in ("content_filter", "refusal"):
        raise Refused("it was a refusal")
    if reply.finish_reason == "malformed":
        raise Unusable("its JSON or its tool call was malformed")


def usable_text(reply: Reply) -> str:
    """Return what a whole reply says, without its reasoning. Raises `Unusable`."""
    require_whole(reply)
    text = (reply.text or "").strip().strip(_INVISIBLE)
    if _MAY_MARK_THOUGHT.search(text) and not _is_json(text):
        text = _THOUGHT_ENDS.split(text)[-1]
        if _THOUGHT_STARTS.search(text):
            raise Unusable("it ended before its reasoning did")
    text = text.strip().strip(_INVISIBLE).strip()
    if not text:
        raise Unusable("it was empty")
    if len(text) > MAX_CHARACTERS:
        raise Unusable(f"it was longer than {MAX_CHARACTERS:,} characters")
    return text


def read_value(reply: Reply, kind: ActionType, key: str, *, in_role: bool = False) -> Any:
    """Return the checked `action` or `answer` that `reply` gives. Raises `Unusable`.

    An agent that speaks `in_role` may well say no, so its text in the form asked for is no refusal.
    """
    if isinstance(kind, Text):
        return _encode(read_text(reply, key, in_role=in_role), kind)
    return kind.decode(read_action(reply, kind, (key,) if key == "action" else (key, "action")))


def read_action(reply: Reply, action_type: ActionType, keys: Keys = ("action",)) -> Any:
    """Return the array form of the action that `reply` gives under one of `keys`, or alone."""
    text = usable_text(reply)
    read = _remembered_action if len(text) <= _SHORT else _action_in
    return read(text, action_type, keys)


def _action_in(text: str, action_type: ActionType, keys: Keys) -> Any:
    if (bare := _bare_action(text, action_type)) is not None:
        return bare
    if "{" not in text:
        if (glossed := _GLOSSED.fullmatch(text)) and _bare_action(
            glossed[1], action_type
        ) is not None:
            raise InDoubt("the words after its answer left that in doubt")
        raise Unusable(f'it was not a JSON object with an "{keys[0]}" key')
    found = _Objects(text, keys)
    stated = {_encode(value, action_type) for value in found.values}
    if len(stated) != 1:
        raise Unusable(
            f"it gave more than one {keys[0]}" if stated else f'it had no "{keys[0]}" key'
        )
    (action,) = stated

    def reading(words: str) -> Any:
        try:
            return _bare_action(words, action_type)
        except Unusable:
            return None

    found.require_standing(
        lambda words: bool(reading(words) == action),
        lambda word: reading(word) not in (None, action),
    )
    return action


# Short replies come again and again, and reading one takes as long as writing a prompt.
_SHORT = 100
_remembered_action = functools.lru_cache(4096)(_action_in)


def read_text(reply: Reply, key: str = "answer", *, in_role: bool = False) -> str:
    """Return a free answer: the `key` of a JSON object, or else the reply itself."""
    text = usable_text(reply)
    if is_object := text.startswith(("{", "```")) or _has_key(text, key):
        found = _Objects(text, (key,))
        if (
            len(found.values) != 1
            or not isinstance(said := found.values[0], str)
            or not said.strip()
        ):
            raise Unusable(f'it had no one "{key}" that is text')
        found.require_standing()
        text = said.encode(errors="replace").decode()
    if not (in_role and is_object) and declines(text):
        raise Refused("it was a refusal")
    return text


def has_key(reply: Reply, key: str) -> bool:
    """Return whether the text of `reply` may have a JSON object with `key`."""
    return _has_key(reply.text or "", key)


def _has_key(text: str, key: str) -> bool:
    return "{" in text and f'"{key}":' in text.lower().replace("'", '"').replace(" ", "")


def read_object(reply: Reply, key: str) -> dict[str, Any] | None:
    """Return the one JSON object of `reply` that has `key`, or None if none has."""
    if not (found := _Objects(usable_text(reply), (key,))).sources:
        return None
    if len(found.sources) > 1:
        raise Unusable(f'it had more than one "{key}"')
    found.require_standing()
    try:
        plain = json.dumps(json.loads(found.sources[0], strict=False), ensure_ascii=False)
    except ValueError:
        raise Unusable("its JSON was malformed") from None
    return {k.lower(): v for k, v in json.loads(plain.encode(errors="replace")).items()}


def read_done(reply: Reply, *, in_any_words: bool) -> None:
    """Raise `Unusable` unless `reply` ends an agent's turn in a world without actions."""
    text = usable_text(reply)
    if not (in_any_words or re.fullmatch(r"\W*+done\W*+", text, re.I)):
        found = _Objects(text, ("done",))
        if len(found.values) != 1 or found.values[0] is not True:
            raise Unusable('it neither used a tool nor said {"done": true}')


def _bare_action(text: str, action_type: ActionType) -> Any:
    """Return the action that is all of `text`, under a few layers of decoration, or None."""
    for _ in range(8):
        if isinstance(action_type, Choice):
            if _matching_labels(text, action_type):
                return _encode(text, action_type)
        elif _NUMBER.fullmatch(text):
            return _encode(text, action_type)
        elif isinstance(action_type, Structured) and _LIST.fullmatch(text):
            return _encode(_Objects(f'{{"list": {text}}}', ("list",)).values[0], action_type)
        if (inner := _undecorated(text, action_type)) is None:
            break
        text = inner.strip()
    return None


def _undecorated(text: str, action_type: ActionType) -> str | None:
    """Return `text` without its outermost decoration, or None if it has none."""
    if fenced := _FENCE.fullmatch(text):
        return fenced[1]
    for opening, closing in _WRAPPINGS:
        if (
            len(text) > len(opening + closing)
            and text.startswith(opening)
            and text.endswith(closing)
        ):
            return text[len(opening) : -len(closing)]
    if text.endswith((".", "!", "\u3002")) and not text.endswith(".."):
        return text[:-1]
    if lead_in := _LEAD_IN.match(text.lstrip("*")):
        return text.lstrip("*")[lead_in.end() :]
    if (glossed := _GLOSSED.fullmatch(text)) and prose.is_gloss(glossed[1], glossed[2]):
        names_a_label = isinstance(action_type, Choice) and any(
            _matching_labels(words, action_type) for words in (glossed[2], *glossed[2].split())
        )
        return None if names_a_label else glossed[1]
    return None


class _Objects:
    """The `values` that a text's outermost objects have for `keys`, and each one's source."""

    def __init__(self, text: str, keys: Keys) -> None:
        self.values: list[Any] = []
        self.sources: list[str] = []
        self._around: list[str] = []  # The text before, between and after the answer's objects.
        position = 0
        for start, end in _spans(text):
            source = text[start:end]
            pairs = _pairs(source) if any(key in source.lower() for key in keys) else _Pairs()
            values = [value for key, value in pairs if key.lower() in keys]
            self.values += values
            self.sources += [source] * len(values)
            if values or _ANSWER_KEYS.search(source):
                self._around.append(text[position:start])
                position = end
        self._around.append(text[position:])

    def require_standing(
        self,
        is_the_answer: Callable[[str], bool] = lambda _: False,
        is_another_answer: Callable[[str], bool] = lambda _: False,
    ) -> None:
        """Raise `InDoubt` unless the text around the objects is harmless."""
        before, *after = self._around
        if any(self._around) and not (
            prose.is_harmless_before(before, is_another_answer)
            and prose.is_harmless_after("\n".join(after), is_the_answer)
        ):
            raise InDoubt(_IN_DOUBT)


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text, strict=False), dict)
    except (ValueError, RecursionError):
        return False


def _spans(text: str) -> Iterator[tuple[int, int]]:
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


_AS_PAIRS = json.JSONDecoder(
    object_pairs_hook=_Pairs, parse_float=Decimal, parse_int=Decimal, strict=False
)


def _pairs(text: str) -> _Pairs:
    try:
        parsed: _Pairs = _AS_PAIRS.decode(text)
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
    lines = text.encode(errors="replace").splitlines()
    return _Pairs(
        (str(key.value), _literal(value, lines))
        for key, value in zip(tree.keys, tree.values, strict=True)
        if isinstance(key, ast.Constant)
    )


def _literal(node: ast.expr, lines: list[bytes]) -> Any:
    if isinstance(node, ast.Constant) and isinstance(node.value, str | bool):
        return node.value
    # As written, since Python would round it. `ast.get_source_segment` reads all lines each time.
    written = lines[node.lineno - 1][node.col_offset : node.end_col_offset].decode(errors="replace")
    is_number = node.lineno == node.end_lineno and _NUMBER.fullmatch(written)
    return Decimal(written) if is_number else None


def _encode(value: Any, action_type: ActionType) -> Any:
    if isinstance(action_type, Text):
        try:
            text = action_type.encode(value)
        except ValueError:
            raise Unusable(f"its answer is not {action_type.describe()}") from None
        return text.encode(errors="replace").decode()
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
