"""What the worlds `mesa` and `function` share: they run a model that knows nothing of simsweep."""

import importlib
import inspect
import json
import random
import re
import sys
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Annotated, Any, ClassVar

import numpy as np

from sim_core.env.module import Module
from sim_core.errors import brief, suggest

REFERENCE = re.compile(r"(?P<place>.+\.py|\w+(\.\w+)*):(?P<name>\w+(\.\w+)*)")
SEEDS = ("seed", "rng")
TEXTS = {"name": Annotated[str, "What the model calls it"], "text": Annotated[str, "Its value"]}

Keywords = dict[str, inspect.Parameter]

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class WrappedModel(Module):
    """A class or function that the parameter named by `code_in` refers to, and its `kwargs`."""

    code_in: ClassVar[str]
    metrics_from_start = True

    kwargs: dict[str, Any] = {}

    descriptions = {"kwargs": "The arguments that the model or function is given"}

    @classmethod
    def keywords_of(cls, code: Any) -> Keywords:
        """Return the keywords that a user may give. `**` among them stands for any other."""
        return {name: one for name, one in keywords_in(code).items() if name not in SEEDS}

    def check(self) -> None:
        reference = getattr(self, self.code_in)
        known = self.keywords_of(load(reference))
        for name in self.kwargs:
            if name in SEEDS:
                raise ValueError(
                    f"kwargs.{name}: each replicate gets a seed of its own. To choose other "
                    "seeds, set or sweep the experiment's `seed`"
                )
            if name not in known and "**" not in known:
                raise ValueError(f"{reference} takes no {brief(name)}. {suggest(name, known)}")
        for name, one in known.items():
            if one.default is one.empty and name not in ("**", *self.supplied()):
                raise ValueError(f"{reference} needs a value for {name!r}, under kwargs")

    def take_seed(self) -> int:
        """Return the model's seed, and seed with it the global streams that many models use."""
        random.seed(seed := self.world.model_seed)
        np.random.seed(seed)
        return seed

    def supplied(self) -> Mapping[str, Any]:
        """Return the keywords that the model is given, besides its seed."""
        return self.kwargs

    def numbers_in(self, values: Mapping[str, Any]) -> dict[str, float | None]:
        """Return the values that are numbers, and record the others in the table `texts`."""
        numbers = {}
        for name, value in values.items():
            number, text = number_or_text(value)
            if text is None:
                numbers[str(name)] = number
            else:
                self.record("texts", name=str(name), text=text)
        return numbers


def alias_of(file: str) -> str:
    """Return the key in `sys.modules` of a file that a reference names, while it is imported."""
    return f"simsweep file {file}"


def load(reference: str) -> Any:
    """Return what `package.module:name` or `file.py:name` names. Raises `ValueError`."""
    if not (parts := REFERENCE.fullmatch(reference)):
        raise ValueError(f"{brief(reference)} is not of the form file.py:name or module:name")
    place = parts["place"]
    if not place.endswith(".py"):
        try:
            found: Any = importlib.import_module(place)
        except (Exception, SystemExit) as error:
            extra = " Install it with: pip install 'simsweep[mesa]'" * ("'mesa'" in str(error))
            raise ValueError(f"{place} cannot be imported: {error!r}.{extra}") from None
    elif (found := sys.modules.get(alias_of(place))) is None:
        raise ValueError(f"{place} can be named in an experiment, but not in a table or a router")
    for name in parts["name"].split("."):
        if not hasattr(found, name):
            known = [key for key, value in vars(found).items() if callable(value)]
            raise ValueError(f"{place} has no {name!r}. {suggest(name, known)}")
        found = getattr(found, name)
    if not callable(found):
        raise ValueError(f"{reference} is neither a class nor a function")
    return found


def keywords_in(code: Callable[..., Any]) -> Keywords:
    """Return the parameters that can be given by name, with `**` if any other can too."""
    return {
        "**" if one.kind is one.VAR_KEYWORD else name: one
        for name, one in inspect.signature(code).parameters.items()
        if one.kind not in (one.VAR_POSITIONAL, one.POSITIONAL_ONLY)
    }


def number_or_text(value: Any) -> tuple[float | None, str | None]:
    """Return a model's value as a number if it is one, and otherwise as text or JSON."""
    if type(value) is float:
        return value, None
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    if value is None or isinstance(value, Real):
        return None if value is None else float(value), None
    if isinstance(value, str):
        return None, value
    try:
        return None, json.dumps(value, default=_plain, ensure_ascii=False)
    except (TypeError, ValueError):  # Keys that JSON does not have.
        return None, _plain(value)


def _plain(value: Any) -> Any:
    """An address in memory would differ from run to run."""
    return value.tolist() if hasattr(value, "tolist") else _ADDRESS.sub("", str(value))
