"""What a plan keeps of its file. Comments are where keys get pasted, so they stay behind."""

import json
import re
from collections.abc import Sequence
from typing import Any

from sim_core.experiment.schema import Model
from sim_core.experiment.spec import Origin, Plan
from sim_core.llm import keys

# A comment for an editor, such as the one that names a schema, may come first.
_COMMENT = re.compile(r"\ufeff?\s*(?:#\s*yaml-language-server:.*\s*)?((?:#+.*\S.*\n?){1,4})")
_QUESTION = re.compile(r"[^?\uff1f\u061f]{8,240}\?(?=\s|$)|[^?\uff1f\u061f]{3,240}[\uff1f\u061f]")
_WIDE = "[\u2e80-\ua4cf\uff00-\uffef]"  # Chinese and Japanese, which have no spaces between words.
_BREAK_IN_WIDE = re.compile(f"(?<={_WIDE})\n(?={_WIDE})")


def origin_of(
    plan: Plan, content: bytes, values: Any, sets: Sequence[str], sweeps: Sequence[str]
) -> Origin:
    """Return the origin of a plan, whose file's `content` was read as `values`."""
    distinct = {repr(m): m for c in plan.conditions for m in c.spec.models.values()}
    judges = (judge.settings for _, judge in plan.judges)
    keys.protect(Model(**settings) for settings in (*distinct.values(), *judges))
    return Origin(
        keys.redact_written(json.dumps(values, ensure_ascii=False)),
        keys.redact_written(_question_in(content[:2000].decode(errors="replace"))),
        list(map(keys.redact_written, sets)),
        list(map(keys.redact_written, sweeps)),
    )


def _question_in(text: str) -> str:
    """Return the question that the file's opening comment starts with, over however many lines."""
    comment = _COMMENT.match(text)
    lines = [line.lstrip("#").strip() for line in comment[1].splitlines()] if comment else []
    # A line that ends a sentence is no part of a question that a later line asks.
    ends = [at for at, line in enumerate(lines, 1) if not line or line.endswith((".", "\u3002"))]
    joined = "\n".join(lines[: min(ends, default=None)])
    asked = _QUESTION.match(_BREAK_IN_WIDE.sub("", joined).replace("\n", " "))
    return asked[0] if asked else ""
