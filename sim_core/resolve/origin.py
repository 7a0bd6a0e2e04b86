"""What a plan keeps of its file. Comments are where keys get pasted, so they stay behind."""

import json
import re
from collections.abc import Sequence
from typing import Any

from sim_core.experiment.schema import Model
from sim_core.experiment.spec import Origin, Plan
from sim_core.llm import keys

_QUESTION = re.compile(r"\ufeff?#+ *([^\n?]{8,240}\?)(?:\s|$)")


def origin_of(
    plan: Plan, content: bytes, values: Any, sets: Sequence[str], sweeps: Sequence[str]
) -> Origin:
    """Return the origin of a plan, whose file's `content` was read as `values`."""
    distinct = {repr(m): m for c in plan.conditions for m in c.spec.models.values()}
    judges = (judge.settings for _, judge in plan.judges)
    keys.protect(Model(**settings) for settings in (*distinct.values(), *judges))
    asked = _QUESTION.match(content[:1000].decode(errors="replace"))
    return Origin(
        keys.redact_written(json.dumps(values, ensure_ascii=False)),
        keys.redact_written(asked[1]) if asked else "",
        list(map(keys.redact_written, sets)),
        list(map(keys.redact_written, sweeps)),
    )
