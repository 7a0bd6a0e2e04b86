"""Turns an experiment that holds Python objects into plain data and source files."""

import datetime
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sim_core.env.component import Component
from sim_core.errors import InputError, brief
from sim_core.experiment.document import MAX_DEPTH, MAX_VALUES, KeyPath
from sim_core.experiment.mistakes import dotted
from sim_core.experiment.schema import OPERATIONAL, OPERATIONAL_OF_MODEL, Experiment
from sim_core.experiment.spec import fingerprint
from sim_core.resolve.reading import PythonExperiment
from sim_core.worlds.mesa import is_mesa_model
from simsweep.python.origins import import_roots
from simsweep.python.source_file import SourceFile

MODELS, OUTCOMES = "defined_in_python.py", "outcomes_in_python.py"


class Converted(NamedTuple):
    """An experiment, and its `set` and `sweep`, with names in place of classes and functions."""

    experiment: PythonExperiment
    sets: dict[str, Any]
    sweeps: dict[str, Any]

    def default_out(self, *more: Any) -> Path:
        """Return a folder that is the same for more replicates, swept values or outcomes.

        Edited code gets another, unless model replies that were paid for may still hold.
        """
        given = self.experiment.values
        values = {
            key: of for key, of in given.items() if key not in OPERATIONAL or key == "plugins"
        }
        if isinstance(models := values.get("models"), dict):
            values["models"] = {
                name: _without(of, OPERATIONAL_OF_MODEL) for name, of in models.items()
            }
        sweep = given["sweep"] if isinstance(given.get("sweep"), dict) else {}
        swept = [
            sorted(of) if kind in ("grid", "zip") and isinstance(of, dict) else of
            for kind, of in sweep.items()
        ]
        sets = {p: v for p, v in self.sets.items() if p.partition(".")[0] not in OPERATIONAL}
        code = None if models else self.experiment.code.get(MODELS)
        # The order of the groups numbers the agents.
        groups = list(given["agents"]) if isinstance(given.get("agents"), dict) else None
        mark = fingerprint([values, groups, swept, sets, sorted(self.sweeps), code, *more])[:10]
        name = "".join(c if c.isalnum() else "-" for c in self.experiment.name)[:40]
        return Path("results", f"{name}-{mark}")


def convert(
    given: Any, keys: Mapping[str, Any], sets: Mapping[str, Any], sweeps: Mapping[str, Any]
) -> Converted:
    """Convert a dict, or a world by itself. Raises `InputError`."""
    if not (isinstance(given, Mapping) or callable(given)):
        raise InputError(
            f"An experiment is a file's path, a dict, a class or a function, not {brief(given)}."
        )
    values, converter = (
        dict(given) if isinstance(given, Mapping) else {"environment": given},
        _Converter(),
    )
    values |= keys
    names = []
    if isinstance(world := values.get("environment"), Mapping | list | tuple) or callable(world):
        worlds = [world] if callable(world) else world
        values["environment"] = dict(
            map(_module, (worlds if isinstance(worlds, Mapping) else dict.fromkeys(worlds)).items())
        )
        names = [getattr(one, "__name__", one) for one in worlds]
    if isinstance(outcomes := values.get("outcomes"), Mapping):
        values["outcomes"] = {k: {"function": v} if callable(v) else v for k, v in outcomes.items()}
    plain = converter.plain(values, ())
    fixed = {path: converter.plain(value, (*str(path).split("."),)) for path, value in sets.items()}
    varied = {path: converter.plain(of, (*str(path).split("."),)) for path, of in sweeps.items()}
    worlds_given = plain["environment"] if isinstance(plain.get("environment"), dict) else ()
    is_wrapped = any(name in ("mesa", "function") for name in worlds_given)
    for path in converter.arrays if is_wrapped else ():
        advice = "Convert it in the model, or let the model refer to it as a variable."
        warnings.warn(
            f"{path}: the model gets a list in place of this array. {advice}", stacklevel=5
        )
    if converter.has_plugins and isinstance(listed := plain.get("plugins", []), list):
        plain["plugins"] = [*listed, MODELS]
    name = next(
        (n for n in [plain.get("name"), *names, world] if isinstance(n, str) and n.isprintable()),
        "",
    )
    code = {file: source.text for file, source in converter.files.items() if source.text}
    roots = list(map(str, import_roots()))
    return Converted(
        PythonExperiment(name.strip("<>") or "experiment", plain, code, roots), fixed, varied
    )


def _module(entry: tuple[Any, Any]) -> tuple[Any, Any]:
    """Return a Mesa model or a function, and its keywords, as the world that wraps it."""
    world, params = entry
    if not callable(world) or (isinstance(world, type) and issubclass(world, Component)):
        return world, params
    name, key = ("mesa", "model") if is_mesa_model(world) else ("function", "call")
    if isinstance(world, type) and name == "function":
        raise InputError(
            f"{world.__name__} is a subclass of neither simsweep.Module nor mesa.Model."
        )
    return name, {key: world, "kwargs": params or {}}


def _without(section: Any, keys: Iterable[str]) -> Any:
    return (
        {k: v for k, v in section.items() if k not in keys}
        if isinstance(section, dict)
        else section
    )


class _Converter:
    def __init__(self) -> None:
        self.files = {MODELS: SourceFile(), OUTCOMES: SourceFile()}
        self.has_plugins = False
        self.arrays: list[str] = []  # The paths of settings that became lists.
        self._count = 0

    def plain(self, value: Any, at: KeyPath) -> Any:
        """Return a value as a file could hold it."""
        self._count += 1
        if len(at) > MAX_DEPTH or self._count > MAX_VALUES:
            raise InputError(
                f"{dotted(at[:6])}: an experiment has at most {MAX_VALUES:,} values, nested at "
                f"most {MAX_DEPTH} deep."
            )
        if callable(value):
            return self._named(value, at)
        if at[:1] == ("outcomes",) and at[-1] == "target":
            value = _as_target(value)
        elif getattr(value, "ndim", 0) and ("kwargs" in at or at[0] not in Experiment.model_fields):
            self.arrays.append(dotted(at))
        if isinstance(value, os.PathLike | datetime.date):
            return os.fspath(value) if isinstance(value, os.PathLike) else value.isoformat()
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, Mapping):
            keys = [self._key(key, at) for key in value]
            return {k: self.plain(v, (*at, k)) for k, v in zip(keys, value.values(), strict=True)}
        if isinstance(value, list | tuple | range):
            return [self.plain(item, (*at, place)) for place, item in enumerate(value)]
        if isinstance(value, float) and math.isnan(value) and at[0] == "outcomes":
            return None
        is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
        if value is None or is_number or isinstance(value, str):
            return value
        raise _unwritable(value, at)

    def _key(self, key: Any, at: KeyPath) -> str:
        if isinstance(key, type):
            return self._named(key, at)
        if not isinstance(key, str) and "kwargs" in at:  # The model would get it as text.
            raise _unwritable(key, at)
        return str(key)

    def _named(self, thing: Callable[..., Any], at: KeyPath) -> str:
        if isinstance(thing, type) and issubclass(thing, Component):
            if not thing.__module__.startswith("sim_core."):
                self.has_plugins, name = True, (file := self.files[MODELS]).add(thing)
                if "-packages/" in getattr(sys.modules.get(thing.__module__), "__file__", ""):
                    file.add_line(f"class {name}({name}):\n    name = {thing.name!r}")
            return thing.name
        words = ".".join(key for key in at if isinstance(key, str)).split(".")
        if words[0] == "outcomes" and words[-1] == "function":
            return f"{OUTCOMES}:{self.files[OUTCOMES].add(thing, words[-2])}"
        if words[-2:] in (["mesa", "model"], ["function", "call"]):
            return f"{MODELS}:{self.files[MODELS].add(thing)}"
        raise _unwritable(thing, at)


def _as_target(value: Any) -> Any:
    """Return a data frame as its columns. A series says its steps by an index named `step`."""
    if "step" in getattr(getattr(value, "index", None), "names", ()):
        value = value.reset_index()
    if hasattr(value, "columns"):
        import pyarrow as pa

        return pa.table(value).to_pydict()
    return value


def _unwritable(value: Any, at: KeyPath) -> InputError:
    return InputError(
        f"{dotted(at)}: {brief(value)} cannot travel to a worker as a setting. Give numbers, text, "
        "lists and dicts, and let the model's own code refer to anything else."
    )
