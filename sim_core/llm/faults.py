"""Sorts a failed request by what should happen next, from its status and the provider's words."""

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Literal

from sim_core.llm.keys import redact

Kind = Literal[
    "busy",  # Retry, and send less at once.
    "outage",  # Retry.
    "no_schema",  # Send again without the JSON schema.
    "refusal",  # The provider's filter answered in the model's place: a reply without content.
    "too_long",  # This run fails.
    "rejected",  # This run fails.
    "settings",  # Rejected by a model that has never answered. The sweep stops.
    "key",  # The sweep stops.
    "unknown_model",  # The sweep stops.
    "credit",  # The sweep pauses.
    "unsaved",  # The reply came and the journal could not take it. The sweep pauses.
]

# OpenAI reports an empty account as a 429, and Anthropic as a 400, so words come before status.
_WORDS: dict[Kind, re.Pattern[str]] = {
    "credit": re.compile(
        r"insufficient.quota|credit balance|insufficient (credits|balance|funds)"
        r"|billing.(hard.limit|error|not.active)|specified (workspace )?api usage limits"
    ),
    "too_long": re.compile(
        r"context.?(length|window|size|limit)|prompt is too long|request.too.large"
        r"|exceeds the maximum number of tokens|string_above_max_length"
    ),
    "key": re.compile(
        r"invalid.(x-)?api.key|incorrect api key|api key not valid|authentication.?error"
        r"|api_key client option must be set|missing credentials"
    ),
    "unknown_model": re.compile(
        r"model.not.found|provider not provided|unknown model|invalid model"
        r"|model\b.{0,120}\b(does not exist|not found)"
    ),
    "refusal": re.compile(r"content.?(policy|filter|management)|usage policy|safety system"),
}
_SCHEMA = re.compile(r"response_format|json_schema|output_format|structured output")
_SCHEMA_LOOSELY = re.compile(r"schema|grammar|guided|tool.?choice|tool.?call|json.?mode")
_BY_STATUS: dict[int, Kind] = {
    401: "key",
    402: "credit",
    403: "key",
    404: "unknown_model",
    408: "busy",
    409: "outage",
    413: "too_long",
    425: "outage",
    429: "busy",
    499: "outage",
    503: "busy",
    504: "busy",
    529: "busy",
}
# With these a gateway gave up, while the model behind it may have answered and been billed.
_MAYBE_BILLED = (408, 499, 502, 504, 524)


class Fault(Exception):
    """A request that brought no reply. `billed` is whether it may have cost money."""

    def __init__(
        self,
        kind: Kind,
        message: str,
        *,
        sent: bool = True,
        billed: bool = True,
        retry_after: float | None = None,
    ) -> None:
        self.kind = kind
        self.message = " ".join(redact(message).split())[:400]
        self.sent = sent
        self.billed = billed and sent
        self.retry_after = retry_after
        super().__init__(self.message)


def from_response(
    status: int, text: str, headers: Mapping[str, str], *, with_schema: bool, details: str = ""
) -> Fault:
    """Return the fault that an HTTP error stands for. `details` is searched but not shown."""
    return Fault(
        _kind(status, f"{text} {details}".lower(), with_schema),
        f"HTTP {status}: {text}",
        billed=status in _MAYBE_BILLED,
        retry_after=_retry_after({name.lower(): value for name, value in headers.items()}),
    )


def _kind(status: int, words: str, with_schema: bool) -> Kind:
    if status == 401:
        return "key"
    if status >= 500:
        # Some local servers answer a parameter that they do not know with a 500.
        if with_schema and status in (500, 501) and _SCHEMA.search(words):
            return "no_schema"
        if status == 500 and _WORDS["too_long"].search(words):
            return "too_long"
        return _BY_STATUS.get(status, "outage")
    for kind in ("credit", "too_long") if status == 429 else _WORDS:
        # A 403 with a filter's words may be a blocked account or a proxy, which is no reply.
        if _WORDS[kind].search(words) and (kind != "refusal" or status in (400, 422)):
            return kind
    if status == 403 and re.search("flagged|moderation", words):
        return "rejected"
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if with_schema and (_SCHEMA.search(words) or _SCHEMA_LOOSELY.search(words)):
        return "no_schema"
    return "rejected"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", value := headers.get(name, "").strip()):
            return float(value) * unit
    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
