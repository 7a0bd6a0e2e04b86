"""Lists the parameters that an experiment's modules, policies and models take."""

import contextlib
import inspect
from typing import Any

from sim_core.env.component import Component, parameters_of
from sim_core.env.wrapping import WrappedModel, load
from sim_core.experiment.document import KeyPath
from sim_core.experiment.mistakes import ConfigError, dotted
from sim_core.experiment.schema import OPERATIONAL_OF_MODEL, Model
from sim_core.plugins.registry import Registry
from sim_core.worlds.mesa import Mesa


def parameters_in(data: dict[str, Any], registry: Registry) -> dict[KeyPath, bool | None]:
    """Return their paths, each with whether it takes only whole numbers.

    That is None where only a default suggests it. `data` is not checked yet. Raises `ConfigError`
    for a wrapped model that cannot be loaded.
    """
    found: dict[KeyPath, bool | None] = {}
    for name, params in _sections(data, "environment"):
        at, cls = ("environment", name), registry.modules.get(name)
        if cls and issubclass(cls, WrappedModel):
            found |= _keywords(cls, params, at)
            found |= {(*at, "agent_reporters"): False} if cls is Mesa else {}
        else:
            found |= _fields(cls, at)
    for name, group in _sections(data, "agents"):
        found["agents", name, "count"] = True
        with contextlib.suppress(KeyError, TypeError):
            found |= _fields(registry.policies[group["policy"]["type"]], ("agents", name, "policy"))
    for name, _ in _sections(data, "models"):
        keys = (key for key in Model.model_fields if key not in OPERATIONAL_OF_MODEL)
        found |= {("models", name, key): key == "max_tokens" for key in keys}
    return found


def _sections(data: dict[str, Any], key: str) -> list[tuple[str, dict[str, Any]]]:
    sections = data[key] if isinstance(data.get(key), dict) else {}
    return [(name, of) for name, of in sections.items() if isinstance(of, dict)]


def _fields(cls: type[Component] | None, at: KeyPath) -> dict[KeyPath, bool]:
    fields = parameters_of(cls).model_fields if cls else {}
    return {(*at, key): field.annotation in (int, int | None) for key, field in fields.items()}


def _keywords(
    cls: type[WrappedModel], params: dict[str, Any], at: KeyPath
) -> dict[KeyPath, bool | None]:
    if cls.code_in not in params:
        return {}
    try:
        keywords = cls.keywords_of(load(str(params[cls.code_in])))
    except ValueError as error:
        raise ConfigError((*at, cls.code_in), f"{dotted(at)}: {error}") from None
    return {(*at, "kwargs", name): _is_whole(one) for name, one in keywords.items() if name != "**"}


def _is_whole(keyword: inspect.Parameter) -> bool | None:
    if keyword.annotation is keyword.empty:
        return None if type(keyword.default) is int else False
    return keyword.annotation in (int, "int")
