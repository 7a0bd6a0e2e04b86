"""Sorts a failed request by what should happen next, from its status and the provider's words."""

import json
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from sim_core.llm.keys import redact

Kind = Literal[
    "busy",  # Retry, and send less at once.
    "timeout",  # The same. The reply may have been written and billed.
    "outage",  # Retry.
    "no_schema",  # Send again without the JSON schema.
    "no_max_tokens",  # Send again with `max_completion_tokens` in its place.
    "refusal",  # The provider's filter answered in the model's place: a reply without content.
    "malformed",  # The provider withheld JSON or a tool call that was invalid: an unusable reply.
    "too_long",  # This run fails.
    "rejected",  # This run fails.
    "settings",  # Rejected by a model that has never answered. The sweep stops.
    "key",  # The sweep stops.
    "unknown_model",  # The sweep stops.
    "credit",  # The sweep pauses.
    "quota",  # The day's quota is spent. The sweep pauses.
    "account",  # The account is suspended. The sweep pauses.
    "unsaved",  # The reply came and the journal could not take it. The sweep pauses.
]

LONGEST_ERROR = 20_000

# OpenAI reports an empty account as a 429, and Anthropic as a 400, so words come before status.
_WORDS: dict[Kind, re.Pattern[str]] = {
    "malformed": re.compile(r"json_validate_failed|tool_use_failed|output_parse_failed"),
    "credit": re.compile(
        r"insufficient.quota|credit balance|insufficient (credits|balance|funds)"
        r"|billing.(hard.limit|error|not.active)|specified (workspace )?api usage limits"
    ),
    "too_long": re.compile(
        r"context.?(length|window|size|limit)|prompt is too long|request.too.large"
        r"|exceeds the maximum number of tokens|string_above_max_length"
    ),
    "account": re.compile(
        r"(account|organi[sz]ation|project|workspace|access|consumer|user)[^.]{0,80}"
        r"(suspended|deactivated|disabled|terminated|banned|restricted|locked\b|on hold)"
        r"|(disabled|terminated|blocked) your (account|access|org)"
        r"|suspended|deactivated|banned (from|for)"
    ),
    "key": re.compile(
        r"invalid.(x-)?api.key|incorrect api key|api key not valid|authentication.?error"
        r"|api_key client option must be set|missing credentials"
    ),
    "unknown_model": re.compile(
        r"model.not.found|provider not provided|unknown model|invalid model"
        r"|model\b.{0,120}\b(does not exist|not found)"
    ),
    "no_max_tokens": re.compile(r"max_tokens.{0,80}\buse.{0,10}max_completion_tokens"),
}
# A filter's verdict is on this prompt. Words about a policy alone may be about the account.
_FILTERED = re.compile(
    r"content.?(policy|filter|management|exists risk)|safety system|data_inspection_failed"
    r"|(prompt|input|request|message)\b.{0,40}(flagged|violat)"
)
_MODERATED = re.compile(r"(input|prompt|output) was flagged|requires moderation|flagged_input")
_POLICY = re.compile(r"usage polic|terms of (service|use)")
_DAILY = re.compile(r"per.?day|daily|\b[rt]pd\b")
_RETRY_DELAY = re.compile(r'"retrydelay": ?"(\d{1,9}(?:\.\d+)?)s"')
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
    """A request that brought no reply. `billed` is whether it may have cost money.

    `written` is what the model wrote, where the provider found it malformed.
    """

    def __init__(
        self,
        kind: Kind,
        message: str,
        *,
        sent: bool = True,
        billed: bool = True,
        retry_after: float | None = None,
        written: str | None = None,
    ) -> None:
        self.kind = kind
        self.message = " ".join(redact(message).split())[:400]
        self.sent = sent
        self.billed = billed and sent
        self.retry_after = retry_after
        self.written = written and redact(written)
        super().__init__(self.message)


def from_response(
    status: int, text: str, headers: Mapping[str, str], *, with_schema: bool
) -> Fault:
    """Return the fault that an error stands for. One inside a 200 goes by its own `code`."""
    error = _error_in(text)
    was_accepted = status == 200
    if was_accepted:
        code = str(error.get("code"))
        status = int(code) if re.fullmatch(r"[45]\d\d", code) else 200
    # These quote the prompt or the model, whose words say nothing about the fault.
    written = error.pop("failed_generation", None)
    if isinstance(about := error.get("metadata"), dict) and "flagged_input" in about:
        about["flagged_input"] = ""
    words = (json.dumps(error) if error else text)[:LONGEST_ERROR].lower()
    kind = _kind(status, words, with_schema)
    delay = _RETRY_DELAY.search(words)
    return Fault(
        kind,
        f"HTTP {status}: {_summary(error) if error else text}",
        billed=was_accepted or status in _MAYBE_BILLED,
        retry_after=_retry_after(headers) or (float(delay[1]) if delay else None),
        written=written if isinstance(written, str) else None,
    )


def _error_in(text: str) -> dict[str, Any]:
    """Return the error object of a JSON body, with a `message`, or else nothing."""
    try:
        body = json.loads(text)
        body = body[0] if isinstance(body, list) else body
        error = body.get("error") or (body["choices"][0]["error"] if "choices" in body else body)
        return {"message": "", **error} if isinstance(error, dict) else {**body, "message": error}
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        return {}


def _summary(error: dict[str, Any]) -> str:
    rest = {key: value for key, value in error.items() if value and key != "message"}
    details = (
        v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in rest.values()
    )
    return f"{error['message']} ({', '.join(details)})" if rest else str(error["message"])


def _kind(status: int, words: str, with_schema: bool) -> Kind:
    if status == 401:
        return "account" if _WORDS["account"].search(words) else "key"
    if status >= 500:
        # Some local servers answer a parameter that they do not know with a 500.
        if with_schema and status in (500, 501) and _SCHEMA.search(words):
            return "no_schema"
        if status == 500 and _WORDS["too_long"].search(words):
            return "too_long"
        return _BY_STATUS.get(status, "outage")
    for kind in ("credit", "too_long") if status == 429 else _WORDS:
        if _WORDS[kind].search(words):
            return kind
    if status == 429:
        return "quota" if _DAILY.search(words) else "busy"
    # Any other 403 with a filter's words may be a proxy's, which is no reply.
    if (_MODERATED if status == 403 else _FILTERED).search(words) and status in (
        200,
        400,
        403,
        422,
    ):
        return "refusal"
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if _POLICY.search(words):
        return "account"
    if with_schema and (_SCHEMA.search(words) or _SCHEMA_LOOSELY.search(words)):
        return "no_schema"
    return "outage" if status == 200 else "rejected"


def _retry_after(given: Mapping[str, str]) -> float | None:
    headers = {name.lower(): value for name, value in given.items()}
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", value := headers.get(name, "").strip()):
            return float(value) * unit
    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
