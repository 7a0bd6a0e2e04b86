"""`transport: direct`: a lean client for OpenAI-compatible servers."""

from sim_core.experiment.schema import Model
from sim_core.llm import keys
from sim_core.llm.completions import read_response
from sim_core.llm.http import HttpClient
from sim_core.llm.transport import OPENAI_COMPATIBLE, Body, as_json
from sim_core.store.records import Reply


class DirectTransport:
    """Posts to `api_base`/chat/completions."""

    def __init__(self, model: Model) -> None:
        prefix, slash, rest = model.model.partition("/")
        self._name = rest if slash and prefix in OPENAI_COMPATIBLE else model.model
        self._url = f"{(keys.address_of(model) or '').rstrip('/')}/chat/completions"
        self._headers = {
            "Authorization": f"Bearer {keys.key_of(model)}",
            "Content-Type": "application/json",
            **keys.headers_of(model),
        }
        self._client = HttpClient(model.options.get("ssl_verify", True))

    async def send(self, body: Body) -> Reply:
        """Return the model's reply, or raise `Fault`."""
        content = as_json({"model": self._name, **body})
        response = await self._client.post(self._url, self._headers, content)
        return read_response(*response, with_schema="response_format" in body)

    async def close(self) -> None:
        """Release connections."""
        await self._client.close()
