"""What a call costs: the user's price, or else the one in the table that litellm ships."""

import functools
import importlib.util
import json
import re
from pathlib import Path
from typing import Any

import msgspec

from sim_core.experiment.schema import Model, Price
from sim_core.llm.transport import body_options
from sim_core.store.records import Reply

_MILLION = 1_000_000
_TIER = re.compile(r"input_cost_per_token_above_(\d+)k_tokens")
_SERVICE_TIERS = ("priority", "flex")
# What Anthropic and OpenAI charge for writing to a cache, times the price of input.
_CACHE_WRITE = 1.25
# The share of the price that OpenAI and Anthropic charge for a request in a batch.
BATCH_SHARE = 0.5


class Pricing:
    """A model's prices by service tier and prompt length. With none, a call costs None, never 0."""

    def __init__(self, model: Model, *, alone: bool = False) -> None:
        """With `alone`, the prices are those of calls outside a batch."""
        listing = {} if model.price else _listing(model.model)
        options = body_options(model)
        self._asked_for = str(options.get("service_tier"))
        self._share = BATCH_SHARE if model.batch and not alone else 1
        has_long_cache = '"ttl": "1h"' in json.dumps(options)
        self._prices = {
            tier: {0: model.price} if model.price else _listed(listing, tier, has_long_cache)
            for tier in ("", *_SERVICE_TIERS)
        }

    @property
    def known(self) -> bool:
        """Whether the model has a price."""
        return bool(self._prices[""])

    def cost(self, reply: Reply) -> float | None:
        """Return what `reply` cost in US dollars: as reported, or by its tokens, or else None."""
        if reply.billed_usd is not None:
            return reply.billed_usd
        if not self.known or reply.input_tokens is None or reply.output_tokens is None:
            return None
        read, written = reply.cached_tokens or 0, reply.cache_write_tokens or 0
        return self.cost_of(
            reply.input_tokens, reply.output_tokens, read, written, reply.service_tier
        )

    def cost_of(
        self,
        input_tokens: float,
        output_tokens: float,
        cached_tokens: float,
        cache_write_tokens: float = 0,
        service_tier: str | None = None,
    ) -> float:
        """Return what a call of this size costs in US dollars. The price must be `known`."""
        price = self._price(input_tokens, service_tier or self._asked_for)
        read = min(cached_tokens, input_tokens)
        written = min(cache_write_tokens, input_tokens - read)
        inputs = (
            (input_tokens - read - written) * price.input
            + read * (price.input if price.cached_input is None else price.cached_input)
            + written * (price.cache_write or _CACHE_WRITE * price.input)
        )
        return self._share * (inputs + output_tokens * price.output) / _MILLION

    def ceiling(self, input_tokens: int, output_tokens: int) -> float:
        """Return the most that a call of this size should cost, or 0 if the price is unknown."""
        if not self.known:
            return 0.0
        # A provider may answer at its standard tier where a cheaper one was asked for.
        price = self._price(input_tokens, "" if self._asked_for == "flex" else self._asked_for)
        dearest = max(price.input, price.cached_input or 0, price.cache_write or 0)
        return self._share * (input_tokens * dearest + output_tokens * price.output) / _MILLION

    def _price(self, input_tokens: float, service_tier: str) -> Price:
        by_length = self._prices.get(service_tier) or self._prices[""]
        return by_length[max(low for low in by_length if low == 0 or input_tokens > low)]


def provider_of(name: str) -> str | None:
    """Return the provider of a litellm model name, if it can be told."""
    if "/" in name:
        return name.partition("/")[0]
    listed = _listing(name).get("litellm_provider")
    return listed and re.sub(r"-.*|_converse$", "", listed)


def is_chat_model(name: str) -> bool:
    """Return whether litellm would send a model chat completions, and not use another API."""
    return "responses/" not in name and _listing(name).get("mode", "chat") == "chat"


def _listing(name: str) -> dict[str, Any]:
    provider, _, bare = name.partition("/")
    # Bedrock's names may have a route or a region before them.
    last = bare.rpartition("/")[2] if provider == "bedrock" else bare
    for key in (name, bare, last):
        if key in _table():
            listing: dict[str, Any] = msgspec.json.decode(_table()[key])
            if (meant := listing.get("alias_of")) in _table():
                listing = msgspec.json.decode(_table()[meant]) | listing
            # The table divides providers further, as into bedrock_converse.
            if key == name or str(listing.get("litellm_provider")).startswith(provider):
                return listing
    return {}


def _listed(listing: dict[str, Any], tier: str, has_long_cache: bool) -> dict[int, Price]:
    """Return a service tier's prices, by the number of prompt tokens above which each holds."""

    def price(of: dict[str, Any], length: str = "") -> Price:
        def per_million(key: str) -> Any:
            base, value = of.get(key), of.get(key + length, of.get(key))
            if tier and f"{key}{length}_{tier}" in of:
                value = of[f"{key}{length}_{tier}"]
            elif tier and base and f"{key}_{tier}" in of:
                value = value * of[f"{key}_{tier}"] / base
            return None if value is None else value * _MILLION

        return Price(
            input=per_million("input_cost_per_token"),
            output=per_million("output_cost_per_token"),
            cached_input=per_million("cache_read_input_token_cost"),
            cache_write=per_million(
                f"cache_creation_input_token_cost{'_above_1hr' * has_long_cache}"
            ),
        )

    def is_priced(of: dict[str, Any]) -> bool:
        return all(of.get(f"{side}_cost_per_token") is not None for side in ("input", "output"))

    if not is_priced(listing):
        ranges = [of for of in listing.get("tiered_pricing", ()) if is_priced(of) and "range" in of]
        found = {int(of["range"][0]): price(of) for of in ranges}
        return found if 0 in found else {}
    lows = [match[1] for match in map(_TIER.fullmatch, listing) if match]
    longer = {int(low) * 1000: price(listing, f"_above_{low}k_tokens") for low in lows}
    return {0: price(listing), **longer}


@functools.cache
def _table() -> dict[str, msgspec.Raw]:
    # Read as a file, because importing litellm takes seconds and checking a file must not.
    spec = importlib.util.find_spec("litellm")
    assert spec and spec.origin
    path = Path(spec.origin).with_name("model_prices_and_context_window_backup.json")
    return msgspec.json.decode(path.read_bytes(), type=dict[str, msgspec.Raw])
