"""`transport: direct`: a lean client for OpenAI-compatible servers."""

import json

import aiohttp

from sim_core.experiment.schema import Model
from sim_core.llm.faults import Fault, from_response
from sim_core.llm.keys import key_of
from sim_core.llm.transport import Prompt, read_completion, request_body
from sim_core.store.records import Reply

_LITELLM_PREFIXES = ("openai", "hosted_vllm")


class DirectTransport:
    """Posts to `api_base`/chat/completions."""

    def __init__(self, model: Model) -> None:
        assert model.api_base
        prefix, slash, rest = model.model.partition("/")
        self._name = rest if slash and prefix in _LITELLM_PREFIXES else model.model
        self._url = model.api_base.rstrip("/") + "/chat/completions"
        self._model = model
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            headers={"Authorization": f"Bearer {key_of(model)}"},
        )

    async def send(self, prompt: Prompt) -> Reply:
        """Return the model's reply, or raise `Fault`."""
        body = {"model": self._name, **request_body(self._model, prompt)}
        try:
            async with self._session.post(self._url, json=body, allow_redirects=False) as response:
                text = (await response.read()).decode(errors="replace")
        except aiohttp.ClientConnectorError as error:
            raise Fault("outage", f"cannot connect: {error}", sent=False) from None
        except (aiohttp.ClientError, OSError) as error:
            raise Fault("outage", f"the connection broke: {error}") from None
        if response.status != 200:
            raise from_response(
                response.status, text, response.headers, with_schema=prompt.schema is not None
            )
        try:
            return read_completion(json.loads(text))
        except (ValueError, RecursionError):
            raise Fault("outage", f"the response is not JSON: {text}") from None

    async def close(self) -> None:
        """Release connections."""
        await self._session.close()
