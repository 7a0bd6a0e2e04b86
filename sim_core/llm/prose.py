"""Judges whether the words around a reply's JSON object leave that object standing.

No list of words can find every way to disown an object, in every language. So this looks for the
opposite: a few English forms that are known to be harmless. Anything else is in doubt, which costs
one more question and never a wrong action. The action's value plays no part, so none is favoured.

Every pattern here is applied to one sentence of bounded length.
"""

import re
from collections.abc import Callable

LONGEST_SENTENCE = 400
MOST_SENTENCES_AFTER = 5

_ENDS_SENTENCE = re.compile(r"(?<=[.!?])\s|\n")
_MARKUP = " \t\r\n`*_#>,"
_ENGLISH = re.compile(r"\b(I|[Tt]he|[Tt]hey|[Tt]heir|[Mm]y|our|and|[Ii]t|with|should|[Ww]e)\b")
_HEDGES = re.compile(
    r"\b(not|no|never|cannot|instead|rather|actually|wait|or|if|unless|but|however|maybe|perhaps"
    r"|would|could|might|last|previous(ly)?|earlier|first|was|sorry|oops|too|wrong)\b|n't\b",
    re.I,
)
# Words for something other than a choice of one's own.
_NO_CHOICE = re.compile(
    r"\b(refus|declin|abstain|example|e\.g|sample|illustrat|placeholder|template|hypothetic|draft"
    r"|format|ignore|disregard|error|invalid|sorry|unable|(cannot|can't|won't|will not) "
    r"(take part|participate|play|help|answer|comply|do|decide|choose))",
    re.I,
)
# A sentence must point at the object in order to say anything against it.
_POINTS = re.compile(
    r"\b(th(is|at|ese)|follow(s|ing)|below|next|here|such|like|reply|response|answer|object|json"
    r"|writ(e|es)|wrote|sen[dt]s?|sa(y|ys|id)|option|alternative)\b",
    re.I,
)
_OWN_ANSWER = (
    r"((here('s| is) )?(my|the) )?(final )?(json )?(answer|action|choice|decision|reply|response"
    r"|move|output|json( object)?)( in json)?( for this (step|round))?( is| will be)?"
)
_INTRODUCES = re.compile(
    rf"((so|therefore|thus|hence|okay|ok|sure|based on \w+( \w+)?),? )?({_OWN_ANSWER}|here it is"
    r"|(I( will|'ll)?|let me|let's) (choose|pick|go with|give|contribute|offer|bid|play|take|use"
    r"|call|check|look|ask)\b.*)?",
    re.I,
)
_STATES_A_CHOICE = re.compile(
    r"\b(?:I(?: will|'ll| am going to)? (?:choose|pick|go with|give|contribute|offer|bid|play)"
    r"|[Mm]y (?:final )?(?:answer|action|choice) is)(?: to)? [\"'*]*(-?\w+(?:\.\d+)?)"
)
_NOTHING = ("nothing", "none", "zero")
_WILL_NOT = re.compile(
    r"\bI( really| simply| just)?( cannot| can't| won't| will not| must not| shall not"
    r"| would rather not|('m| am) not (going|willing|able|comfortable))\b"
    r"(?! (be sure|know|tell|predict|trust|see))"
)
_COURTESY = re.compile(
    r"(good luck|thanks|thank you|cheers|(I )?hope (this|that) helps|let me know)\b[\w ']*", re.I
)
_RESTATES = re.compile(
    rf"({_OWN_ANSWER}[*:= ]*"
    r"|I( will|'ll)? ((choose|pick|go with|give|contribute|offer|bid|play) )?)"
    r"(?P<action>.+?)(( out)? of (my|the|our) \d+)?( (tokens?|coins?|points?|units?))?"
    r"(,? (because|since)\b(?!.*\b(but|actually|wait|instead|no)\b).*)?",
    re.I,
)
_POINT = (
    r"((dis)?(agree|satisfied|approve)|(un)?(likely|important|happy|fair|sure|certain|decided)"
    r"|neutral|oppose|support|favou?r|confident|content|good|poor|high|low|positive|negative"
    r"|never|rarely|sometimes|often|always)"
)
_SCALE_LABEL = re.compile(
    r"((very|strongly|somewhat|slightly|mostly|moderately|extremely|completely|fairly|quite"
    rf"|not at all|neither {_POINT} nor) )?{_POINT}( (strongly|somewhat))?",
    re.I,
)


def is_harmless_before(text: str, is_another_answer: Callable[[str], bool]) -> bool:
    """Return whether the object that follows `text` is plainly the model's own answer."""
    bare = _unfenced(text).rstrip(_MARKUP)
    if not bare.strip(_MARKUP):
        return True
    *earlier, last = _sentences(bare[-4 * LONGEST_SENTENCE :])
    if len(last) > LONGEST_SENTENCE or any(map(_NO_CHOICE.search, [*earlier[-2:], last])):
        return False
    stated = _STATES_A_CHOICE.findall(" ".join([*earlier[-2:], last]))[-1:]
    if _WILL_NOT.search(last) and not (stated and _STATES_A_CHOICE.search(last)):
        return False
    if any(is_another_answer("0" if word.lower() in _NOTHING else word) for word in stated):
        return False
    if not last.endswith((".", "!")):
        return bool(_INTRODUCES.fullmatch(last.rstrip(_MARKUP + ":")) and not _HEDGES.search(last))
    # Reasoning that is over, such as "They did not give much."
    is_pointed_at = any(_POINTS.search(s) and _HEDGES.search(s) for s in earlier[-1:])
    is_introduced = _INTRODUCES.fullmatch(last[:-1]) and not _HEDGES.search(last)
    is_english = last.isascii() and _ENGLISH.search(last)
    return bool(is_introduced or (is_english and not (_POINTS.search(last) or is_pointed_at)))


def is_harmless_after(text: str, is_the_answer: Callable[[str], bool]) -> bool:
    """Return whether `text` adds only courtesies to an object, or says its answer again."""
    if len(text := text.strip()) > MOST_SENTENCES_AFTER * LONGEST_SENTENCE:
        return False
    for sentence in _sentences(text.replace("```json", "")):
        if len(sentence := sentence.rstrip(_MARKUP + ".!")) > LONGEST_SENTENCE:
            return False
        if not sentence or (_COURTESY.fullmatch(sentence) and not _HEDGES.search(sentence)):
            continue
        restated = _RESTATES.fullmatch(sentence)
        if not is_the_answer(restated["action"] if restated else sentence):
            return False
    return True


def is_gloss(answer: str, text: str) -> bool:
    """Return whether `text` only spells `answer` out, as in "2 - somewhat agree" or "D) Defect"."""
    if text.isalpha() and text[0].upper() == answer.upper():
        return not (_HEDGES.search(text) or _NO_CHOICE.search(text))
    return bool(_SCALE_LABEL.fullmatch(text))


def _unfenced(text: str) -> str:
    text = text.rstrip()
    return text[: -len("json")] if text.lower().endswith("```json") else text


def _sentences(text: str) -> list[str]:
    parts = (part.strip(_MARKUP) for part in _ENDS_SENTENCE.split(text.replace("\u2019", "'")))
    return [part for part in parts if part] or [""]
