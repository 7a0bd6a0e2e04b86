"""Catches a server that cuts an overlong prompt without an error, as Ollama does.

The only sign is the number of tokens that it reports. Where that is suspect, the prompt is sent
again with more text in it. Only a server that reads it all then reports more tokens.
"""

from sim_core.experiment.schema import Model
from sim_core.llm.transport import Prompt, body_options

# Text of any language takes fewer bytes to a token than this, unless it is very repetitive.
MOST_BYTES_PER_TOKEN = 7
SMALLEST_WINDOW = 500
# Ollama cuts to its window, or to half of it and a few tokens.
NEAR = 6
_PADDING = " ".join(map(str, range(100, 200))) + "\n"
_LEAST_GROWTH = 50


class TruncationCheck:
    """What one server's token counts have shown."""

    def __init__(self, model: Model) -> None:
        is_ollama = model.model.startswith("ollama") or ":11434" in " ".join(model.addresses)
        self._applies = bool(is_ollama or model.api_base or model.api_base_env)
        # Ollama drops whole messages first, which can leave very little.
        self._least = 1 if is_ollama else SMALLEST_WINDOW
        window = body_options(model).get("num_ctx")
        self._given = [window, window // 2] if isinstance(window, int) else []
        self._densest = float(MOST_BYTES_PER_TOKEN)
        self._longest = 0

    def suspects(self, prompt: Prompt, tokens: int | None) -> bool:
        """Return whether a prompt for which the server counted `tokens` may have been cut."""
        if not (self._applies and tokens and tokens >= self._least):
            return False
        self._longest = max(self._longest, tokens)
        if (density := _bytes_in(prompt) / tokens) > self._densest:
            return True
        windows = [1 << tokens.bit_length(), 1 << tokens.bit_length() - 1, *self._given]
        is_at_a_limit = any(abs(tokens - window) <= NEAR for window in windows)
        # With a longer prompt taken whole, this can only be half of the window.
        is_possible = self._longest <= 2 * tokens + NEAR and tokens >= SMALLEST_WINDOW
        return is_at_a_limit and is_possible and density >= 2

    def confirms(self, prompt: Prompt, tokens: int, padded_tokens: int | None) -> bool:
        """Return whether it was cut, given what the server counted for `padded(prompt)`."""
        if padded_tokens is not None and abs(padded_tokens - tokens) < _LEAST_GROWTH:
            return True
        self._densest = max(self._densest, 1.1 * _bytes_in(prompt) / tokens)
        return False


def padded(prompt: Prompt) -> Prompt:
    """Return `prompt` with more text where a server would cut first."""
    messages = list(prompt.messages)
    first = next((n for n, message in enumerate(messages) if message["role"] != "system"), 0)
    messages[first] = messages[first] | {"content": _PADDING + str(messages[first]["content"])}
    return prompt._replace(messages=messages)


def _bytes_in(prompt: Prompt) -> int:
    texts = (message["content"] for message in prompt.messages)
    return sum(len(text.encode(errors="replace")) for text in texts if isinstance(text, str))
