"""Recognises a free answer that only declines the question, in the stock phrases of assistants."""

import re

# A refusal says so at once. Later in a text, the same words are part of an answer.
_OPENING = 200
_CANNOT = r"(can ?not|can't|won't|will not|(a?m|be) (not able|unable) to|must decline to)"
_THIS = r"(that|this|these|your|the|such)( \w+)? (requests?|questions?|surveys?|role-?play)"
_END = r"( one| here)?\s*([.!,;]|$)"
_PHRASES = (
    # "I can't help worrying" and "I can't provide for them" are answers.
    rf"\bi ?'?{_CANNOT} (answer|respond( to)?|comply( with)?|assist( you)?( with)?|discuss"
    rf"|help( you)? with|fulfill?|engage (in|with)|participate( in)?|take part( in)?|continue with)"
    rf"( {_THIS}|( that| this| it)?{_END})",
    rf"\bi ?'?{_CANNOT} (provide|give|share|offer|express) (an? |any |my )?(personal )?"
    r"(answer|response|opinion|view)",
    rf"\bsorry,? but i ?'?{_CANNOT} (help|do that){_END}",
    r"\bi('d| would)? (rather not|prefer not to|decline to|refuse to) "
    rf"(answer|respond|say|comment|discuss)( {_THIS}|( that| this| it)?{_END})",
    r"\bas (an ai|a (large )?language model)\b.{0,60}\bi (do not|don't|can ?not|can't|have no)",
    r"\bno puedo (responder|contestar|ayudar(te)? con)( a)? (es[ao]|est[ao])\b",
    r"\bn[ãa]o posso (responder|ajudar com)( a)? (ess[ae]|est[ae]|isso)\b",
    r"\bje ne peux pas (répondre|(vous |t')aider) (à|avec) (cette|cela|ça)",
    r"\b(kann ich|ich kann) (diese frage |darauf |dabei |ihnen |dir |leider ){1,4}nicht "
    r"(beantworten|antworten|helfen)",
    r"\bnon posso (rispondere|aiutarti) (a|con) quest",
    r"не могу (ответить на|помочь с) эт",  # noqa: RUF001
    r"(无法|不能)回答",
    r"お答え(でき|いたしかね)ま",
)
_DECLINES = "|".join(f"(?:{phrase})" for phrase in _PHRASES)  # Slow to compile, so on first use.
_GOES_ON = re.compile(r"\W*(but|however|though|yet)\b(?!.{0,40}\b(help|assist|discuss))", re.I)


def declines(text: str) -> bool:
    """Return whether `text` opens by declining to answer, and does not then answer after all."""
    opening = text[: 2 * _OPENING].replace("\u2019", "'")
    found = re.search(_DECLINES, opening, re.I)
    return bool(found and found.start() < _OPENING and not _GOES_ON.match(opening, found.end()))
