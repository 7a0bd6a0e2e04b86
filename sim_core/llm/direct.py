"""A lean client for OpenAI's API, and the models for which it sends what litellm would."""

import os
import re

from sim_core.experiment.schema import Model
from sim_core.llm import keys
from sim_core.llm.completions import read_response
from sim_core.llm.prices import is_chat_model, provider_of
from sim_core.llm.transport import OPENAI_COMPATIBLE, Body, Poster, as_json, body_options
from sim_core.store.records import Reply

# The providers for which litellm passes a request on as it is, with their addresses.
PROVIDERS = {
    "openai": "https://api.openai.com/v1",
    "cerebras": "https://api.cerebras.ai/v1",
    "deepseek": "https://api.deepseek.com/beta",
    "nebius": "https://api.studio.nebius.ai/v1",
    "nvidia_nim": "https://integrate.api.nvidia.com/v1",
    "together_ai": "https://api.together.ai/v1",
    "xai": "https://api.x.ai/v1",
    "hosted_vllm": None,
    "llamafile": None,
    "lm_studio": None,
}
# Options that are for litellm itself, and so do not show in the request.
FOR_LITELLM = re.compile(
    r"(aws|azure|vertex|watsonx)_.*|api_version|base_model|custom_llm_provider|deployment_id"
    r"|model_id|region_name|allowed_openai_params|cache_control_injection_points"
)
# The options that litellm leaves alone for all these providers, and for OpenAI.
_PLAIN = {"top_p", "seed"}
_PLAIN_AT_OPENAI = {*_PLAIN, "reasoning_effort", "service_tier", "prompt_cache_key", "user"}
# For these, litellm rewrites the system message.
_O_SERIES = re.compile(r"(openai/)?o\d")


class DirectTransport:
    """Posts to the server's `chat/completions`."""

    def __init__(self, model: Model, client: Poster) -> None:
        prefix, slash, rest = model.model.partition("/")
        has_prefix = prefix in (OPENAI_COMPATIBLE if model.transport == "direct" else PROVIDERS)
        self._name = rest if slash and has_prefix else model.model
        self._url = f"{(direct_address(model) or '').rstrip('/')}/chat/completions"
        key = keys.key_of(model) or os.environ.get(_key_variable(model), "").strip()
        self._headers = {
            "Authorization": f"Bearer {key or keys.NO_KEY}",
            "Content-Type": "application/json",
            **keys.headers_of(model),
        }
        self._client = client

    async def send(self, body: Body) -> Reply:
        """Return the model's reply, or raise `Fault`."""
        content = as_json({"model": self._name, **body})
        response = await self._client.post(self._url, self._headers, content)
        return read_response(*response, with_schema="response_format" in body)

    async def close(self) -> None:
        """Release connections."""
        await self._client.close()


def direct_address(model: Model) -> str | None:
    """Return the model's address, or None if litellm may find another in the environment."""
    if address := keys.address_of(model):
        return address
    provider = provider_of(model.model) or ""
    settings = {name for name in os.environ if name.startswith(f"{provider.upper()}_")}
    return None if settings - {_key_variable(model)} else PROVIDERS.get(provider)


def is_same_as_litellm(model: Model) -> bool:
    """Return whether both transports send this model the same requests, native tools aside."""
    provider, options = provider_of(model.model), body_options(model).keys()
    if provider not in PROVIDERS or not direct_address(model) or _O_SERIES.match(model.model):
        return False
    if not (keys.key_of(model) or os.environ.get(_key_variable(model))):
        return False
    if keys.address_of(model) and provider in OPENAI_COMPATIBLE:
        is_plain = not any(map(FOR_LITELLM.fullmatch, options))
    else:
        is_plain = options <= (_PLAIN_AT_OPENAI if provider == "openai" else _PLAIN)
    return is_plain and is_chat_model(model.model)


def batch_provider(model: Model) -> str | None:
    """Return whose batch API the model has, if simsweep can use it."""
    provider = provider_of(model.model)
    is_openai = provider == "openai" and is_chat_model(model.model)
    if provider == "anthropic" or (is_openai and (model.api_base_env or direct_address(model))):
        return provider
    return None


def _key_variable(model: Model) -> str:
    return f"{provider_of(model.model)}_API_KEY".upper()
