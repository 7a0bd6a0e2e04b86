"""Finds a model's key in the environment, and keeps it out of all text that is stored or shown."""

import os
from collections.abc import Iterable
from urllib.parse import quote, urlsplit

from sim_core.errors import InputError
from sim_core.experiment.schema import Model
from sim_core.experiment.secrets import KEY_FORM
from sim_core.llm.prices import provider_of

# Sent to a server of one's own, so that litellm does not send it a provider's key instead.
NO_KEY = "no-key"

_SECRET_ENDINGS = ("KEY", "TOKEN", "SECRET", "PASSWORD")
_secrets: list[str] = []


def key_of(model: Model) -> str | None:
    """Return the key to send, or None to let litellm read its provider's usual variable."""
    if model.api_key_env:
        return os.environ.get(model.api_key_env, "").strip() or NO_KEY
    return NO_KEY if address_of(model) else None


def address_of(model: Model) -> str | None:
    """Return the first server's address, or None for its provider's."""
    if model.api_base_env:
        return os.environ.get(model.api_base_env, "").strip()
    return next(iter(model.addresses), None)


def headers_of(model: Model) -> dict[str, str]:
    """Return the headers that the user adds."""
    options = model.options
    given = {**(options.get("headers") or {}), **(options.get("extra_headers") or {})}
    given |= {"OpenAI-Organization": name} if (name := options.get("organization")) else {}
    given |= {header: os.environ.get(name, "") for header, name in model.headers_env.items()}
    return {header: str(value).strip() for header, value in given.items()}


def require_variables(name: str, model: Model) -> None:
    """Raise `InputError` unless the environment has the variables that `models.NAME` names."""
    named = {"api_key_env": model.api_key_env, "api_base_env": model.api_base_env}
    named |= {f"headers_env.{header}": variable for header, variable in model.headers_env.items()}
    for key, variable in named.items():
        if variable and not os.environ.get(variable, "").strip():
            # The name is shown only if it is spelled as variables are, and not as keys are.
            shown = variable if variable.isupper() else "that it names"
            raise InputError(f"models.{name}.{key}: the environment variable {shown} is not set.")


def variables_of(models: Iterable[Model]) -> dict[str, str]:
    """Return the environment variables that calls to these models read."""
    names: set[str] = set()
    for model in models:
        names.update(model.variables)
        # Also with a key of its own, which must go to the address that these may give.
        if not address_of(model) and (provider := provider_of(model.model)):
            names.update(name for name in os.environ if name.startswith(f"{provider.upper()}_"))
    return {name: os.environ[name] for name in sorted(names & os.environ.keys())}


def protect(models: Iterable[Model]) -> None:
    """From now on, `redact` removes these models' keys and anything else named like a key."""
    named = {name for model in models for name in model.variables}
    for name, value in os.environ.items():
        if name in named or name.endswith(_SECRET_ENDINGS):
            for key in filter(_is_no_stand_in, _secret_parts(value.strip())):
                _secrets.extend({key, quote(key, safe=""), key.replace("/", "\\/")} - {*_secrets})
    _secrets.sort(key=len, reverse=True)


def redact(text: str) -> str:
    """Return `text` without keys, and without half characters, which cannot be stored."""
    for secret in _secrets:
        text = text.replace(secret, "[key]")
    return text.encode(errors="replace").decode()


def redact_written(text: str) -> str:
    """Do as `redact` does for what a user wrote, where text in the form of a key is one too."""
    return KEY_FORM.sub("[key]", redact(text))


def _secret_parts(value: str) -> list[str]:
    """Return a value, and what a server may repeat of it: a header's token, or an address's."""
    if value.startswith(("http://", "https://")):
        parts = urlsplit(value).path.split("/")
        return [value, *(part for part in parts if len(part) >= 16)]
    return [value, value.rpartition(" ")[2]]


def _is_no_stand_in(key: str) -> bool:
    """A stand-in such as "EMPTY" or "anything" is no secret, and may be a word of a reply."""
    return len(key) >= 16 or (len(key) >= 8 and not (key.isalpha() or key.isdecimal()))
