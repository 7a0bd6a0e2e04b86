"""OpenAI's and Anthropic's batch APIs: sending a batch, finding it again, and its results."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp

from sim_core.llm.faults import Fault, from_response
from sim_core.llm.http import HttpClient
from sim_core.llm.transport import Response

TIMEOUT_S = 900.0
MAX_RESULT_BYTES = 2_000_000_000
# How far the provider's clock may be behind this machine's.
SKEW_S = 3600.0

_ANTHROPIC_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}


class BatchEnd(NamedTuple):
    """The responses by request id, without those that expired or were never run.

    `problem` says why the batch was cancelled or turned down as a whole.
    """

    responses: dict[str, Response]
    problem: str = ""
    is_too_large: bool = False


class BatchApi:
    """One account's batches. `url` and `headers` are those of an ordinary request.

    The id of each request in a batch begins with the batch's `name`. All methods raise `Fault`.
    """

    def __init__(self, client: HttpClient, url: str, headers: Mapping[str, str]) -> None:
        self._client, self._url = client, url
        self._headers = {k: v for k, v in headers.items() if k.lower() != "content-type"}

    async def submit(self, name: str, bodies: Mapping[str, Any]) -> str:
        """Send a batch of requests by their ids, and return the provider's id for it."""
        raise NotImplementedError

    async def find(self, name: str, size: int, sent_at: float) -> str | bool:
        """Return the id of a batch that may have been sent, or else whether it may yet show."""
        raise NotImplementedError

    async def end(self, batch_id: str) -> BatchEnd | None:
        """Return what came of a batch, or None while it lasts."""
        raise NotImplementedError

    async def _lines(self, url: str) -> list[Any]:
        response = await self._exchange(url, None)
        try:
            return [json.loads(line) for line in response.splitlines() if line.strip()]
        except ValueError:
            raise Fault("outage", "a batch's results are not JSON") from None

    async def _object(self, url: str, body: Any = None) -> Any:
        try:
            return json.loads(await self._exchange(url, body))
        except ValueError:
            raise Fault("outage", "the response is not JSON") from None

    async def _exchange(self, url: str, body: Any) -> bytes:
        headers = self._headers
        if isinstance(body, dict):
            headers, body = (
                headers | {"Content-Type": "application/json"},
                json.dumps(body).encode(),
            )
        try:
            async with asyncio.timeout(TIMEOUT_S):
                method = "GET" if body is None else "POST"
                response = await self._client.request(method, url, headers, body, MAX_RESULT_BYTES)
        except TimeoutError:
            raise Fault("timeout", f"no response within {TIMEOUT_S:g} s") from None
        if response.status != 200:
            text = response.body.decode(errors="replace")
            raise from_response(response.status, text, response.headers, with_schema=False)
        return response.body

    async def _since(self, url: str, after: str, sent_at: float) -> AsyncIterator[Any]:
        """Yield the batches made since a time. Both providers list the newest first."""
        page = await self._object(f"{url}?limit=100")
        while True:
            for batch in page["data"]:
                made = batch["created_at"]
                made = datetime.fromisoformat(made).timestamp() if isinstance(made, str) else made
                if made < sent_at - SKEW_S:
                    return
                yield batch
            if not page.get("has_more"):
                return
            page = await self._object(f"{url}?limit=100&{after}={quote(page['data'][-1]['id'])}")


class OpenAiBatches(BatchApi):
    """A batch is an uploaded file, and carries our name in its metadata."""

    _ENDPOINT = "/v1/chat/completions"

    @property
    def _base(self) -> str:
        return self._url.removesuffix("/chat/completions")

    async def submit(self, name: str, bodies: Mapping[str, Any]) -> str:
        lines = (
            json.dumps({"custom_id": key, "method": "POST", "url": self._ENDPOINT, "body": body})
            for key, body in bodies.items()
        )
        form = aiohttp.FormData({"purpose": "batch"})
        form.add_field("file", "\n".join(lines).encode(), filename=f"simsweep-{name}.jsonl")
        batch = {
            "input_file_id": (await self._object(f"{self._base}/files", form))["id"],
            "endpoint": self._ENDPOINT,
            "completion_window": "24h",
            "metadata": {"simsweep": name},
        }
        return str((await self._object(f"{self._base}/batches", batch))["id"])

    async def find(self, name: str, size: int, sent_at: float) -> str | bool:
        async for batch in self._since(f"{self._base}/batches", "after", sent_at):
            if (batch.get("metadata") or {}).get("simsweep") == name:
                return str(batch["id"])
        return False

    async def end(self, batch_id: str) -> BatchEnd | None:
        batch = await self._object(f"{self._base}/batches/{quote(batch_id)}")
        if batch["status"] not in ("completed", "expired", "cancelled", "failed"):
            return None
        responses = {}
        for file in filter(None, (batch.get("output_file_id"), batch.get("error_file_id"))):
            for line in await self._lines(f"{self._base}/files/{quote(file)}/content"):
                if got := line.get("response"):
                    responses[line["custom_id"]] = _response(got["status_code"], got["body"])
        errors = (batch.get("errors") or {}).get("data") or [{"message": "no reason given"}]
        problems = {"cancelled": "was cancelled", "failed": f"failed ({errors[0].get('message')})"}
        is_too_large = errors[0].get("code") == "token_limit_exceeded"
        return BatchEnd(responses, problems.get(batch["status"], ""), is_too_large)


class AnthropicBatches(BatchApi):
    """A batch has no metadata, so only the ids in its results show whose it is."""

    async def submit(self, name: str, bodies: Mapping[str, Any]) -> str:
        requests = [{"custom_id": key, "params": body} for key, body in bodies.items()]
        return str((await self._object(f"{self._url}/batches", {"requests": requests}))["id"])

    async def find(self, name: str, size: int, sent_at: float) -> str | bool:
        may_show = False
        async for batch in self._since(f"{self._url}/batches", "after_id", sent_at):
            if sum(batch["request_counts"].values()) != size:
                continue
            if batch["processing_status"] != "ended":
                may_show = True
            elif (await self._results(batch["id"]))[0]["custom_id"].startswith(name):
                return str(batch["id"])
        return may_show

    async def end(self, batch_id: str) -> BatchEnd | None:
        batch = await self._object(f"{self._url}/batches/{quote(batch_id)}")
        if batch["processing_status"] != "ended":
            return None
        responses = {}
        for line in await self._results(batch_id):
            if (result := line["result"])["type"] == "succeeded":
                responses[line["custom_id"]] = _response(200, result["message"])
            elif result["type"] == "errored":
                status = _ANTHROPIC_STATUSES.get(result["error"]["error"]["type"], 500)
                responses[line["custom_id"]] = _response(status, result["error"])
        return BatchEnd(responses, "was cancelled" if batch.get("cancel_initiated_at") else "")

    async def _results(self, batch_id: str) -> list[Any]:
        # Not its `results_url`: the key goes to no address that a response names.
        return await self._lines(f"{self._url}/batches/{quote(batch_id)}/results")


def _response(status: int, body: Any) -> Response:
    return Response(status, {}, json.dumps(body).encode())
