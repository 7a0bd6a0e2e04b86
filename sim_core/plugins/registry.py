"""The modules and policies that an experiment can name: installed ones, and its plug-ins'."""

import contextlib
import functools
import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterator, Mapping
from importlib.metadata import EntryPoint, entry_points
from types import ModuleType
from typing import Any

from sim_core.env.component import Component, Kind, parameters_of
from sim_core.env.module import Module
from sim_core.env.rows import columns_of
from sim_core.env.society import Society, is_async
from sim_core.env.tools import tools_of
from sim_core.errors import InputError
from sim_core.experiment.spec import Plugins, fingerprint
from sim_core.plugins.input_watch import InputWatch
from sim_core.plugins.sources import code_hash, imported
from sim_core.policies.learner import Learner
from sim_core.policies.membership import Membership
from sim_core.policies.model_policy import ModelPolicy
from sim_core.policies.policy import Policy
from sim_core.policies.sampling import SamplingPolicy
from sim_core.store.schemas import TABLES
from sim_core.worlds.function import Function
from sim_core.worlds.indexed import Indexed
from sim_core.worlds.mesa import Mesa

_INTERFACES = {base.__module__ for base in (Policy, Learner, ModelPolicy, SamplingPolicy, Indexed)}
# Built-ins that give way to a user's class of the same name, which release 0.1.0 left free.
_YIELDING = ("conversation", "reflective", "mesa", "function")

# What other frameworks, or a slip of the pen, call the methods of a module or policy.
_LOOKALIKES = {
    "reset": ("setup",),
    "step": ("act", "advance", "play", "decide", "choose"),
    "metric": ("metrics",),
    "observation": ("observe",),
    "is_done": ("done",),
}
_ENV_LIBRARIES = re.compile(r"^(?:import|from) (gymnasium|pettingzoo)\b", re.M)


class Catalogue(Mapping[str, type[Kind]]):
    """Classes by name, from the entry points of `group`.

    An entry point that names a class is imported when that is wanted. One that names a package
    gives all classes in its files.
    """

    def __init__(self, group: str, base: type[Kind], code: dict[type[Component], str]) -> None:
        self._base = base
        self._code = code
        self._classes: dict[str, type[Kind]] = {}
        self._unloaded: dict[str, EntryPoint] = {}
        for entry in _entry_points(group):
            if entry.attr:
                self._unloaded[entry.name] = entry
                continue
            for cls in _components_of_package(entry.module):
                if issubclass(cls, base):
                    self.add(cls, entry.value, _release_hash(entry))

    def add(self, cls: type[Kind], where: str, code: str | None) -> None:
        """Register a class. Raises `InputError` if it cannot be used."""
        if cls.name in _YIELDING and self._classes.get(cls.name) not in self._code:
            self._classes.pop(cls.name, None)
        if cls.name in self._unloaded or self._classes.setdefault(cls.name, cls) is not cls:
            raise InputError(
                f"{where}: {cls.__name__} is named {cls.name!r}, which is taken. "
                'Give it another, with name = "..." in the class.'
            )
        if code is not None:
            self._code.setdefault(cls, code)
            vet(cls, where)

    def __getitem__(self, name: str) -> type[Kind]:
        if entry := self._unloaded.pop(name, None):
            try:
                cls = entry.load()
            except Exception as error:
                raise InputError(
                    f"{entry.value}, installed as {name}, fails to load: {error!r}"
                ) from None
            if not (isinstance(cls, type) and issubclass(cls, self._base) and cls.name == name):
                raise InputError(f"{entry.value} must be a {self._base.__name__} named {name!r}.")
            self.add(cls, entry.value, _release_hash(entry))
        return self._classes[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*self._classes, *self._unloaded])

    def __len__(self) -> int:
        return len(self._classes) + len(self._unloaded)


class Registry:
    """`code` gives a hash of the source, or the release, of each class that is not built in.

    One that `registry_with` gives has a `watch` on what those classes use.
    """

    watch: InputWatch

    def __init__(self) -> None:
        self.code: dict[type[Component], str] = {}
        self.modules = Catalogue("simsweep.modules", Module, self.code)
        self.policies = Catalogue("simsweep.policies", Policy, self.code)

    def add(self, cls: Any, where: str, code: str | None) -> None:
        """Register a module or a policy."""
        (self.modules if issubclass(cls, Module) else self.policies).add(cls, where, code)


@contextlib.contextmanager
def registry_with(plugins: Plugins) -> Iterator[Registry]:
    """Give a registry that includes `plugins`. Raises `InputError` if one cannot be used."""
    registry = Registry()
    with imported(plugins, installed_packages()) as (modules, registry.watch):
        for entry, module in modules.items():
            path, found = plugins.sources[entry].path, _components(module, set(plugins.sources))
            # A file that defines an env is part of the program of the world that plays it.
            worlds = sorted({*_ENV_LIBRARIES.findall(plugins.sources[entry].text)})
            for world in map(registry.modules.__getitem__, worlds):
                hashes = [registry.code.get(world), code_hash(plugins, entry)]
                registry.code[world] = fingerprint(hashes)
            if not (found or worlds or entry in plugins.called.values()):
                raise InputError(
                    f"{path} defines no subclass of simsweep.Module or simsweep.Policy."
                )
            for cls in found:
                registry.add(cls, path, code_hash(plugins, entry))
        models = sorted(code_hash(plugins, m) for m in modules if m in plugins.called.values())
        registry.code |= dict.fromkeys([Function, Mesa], fingerprint(models))
        yield registry


def installed_packages() -> set[str]:
    """Return the top-level packages that offer modules or policies, but for our own."""
    groups = (_entry_points(f"simsweep.{kind}") for kind in ("modules", "policies"))
    return {entry.module.partition(".")[0] for group in groups for entry in group} - {"sim_core"}


def vet(cls: type[Component], where: str) -> None:
    """Raise `InputError` if a user's class is declared in a way that cannot work."""
    try:
        parameters_of(cls)
    except Exception as error:
        raise InputError(
            f"{where}: the annotated attributes of {cls.__name__} are its parameters, and must "
            f"have types that YAML can give: {str(error).partition('. ')[0]}. "
            "State belongs in setup()."
        ) from None
    try:
        tools = tools_of(cls)
        if issubclass(cls, Module):
            for name in columns_of(cls).keys() & {*TABLES}:
                raise TypeError(f"the table {name} is simsweep's own")
    except Exception as error:
        raise InputError(f"{where}: in {cls.__name__}, {str(error).partition('. ')[0]}.") from None
    interface = Module if issubclass(cls, Module) else Policy
    for name in tools.keys() & {*dir(interface)} - {*vars(Society), *vars(Membership)}:
        raise InputError(f"{where}: in {cls.__name__}, {name} is simsweep's, and cannot be a tool.")
    _vet_async(cls, where)
    _vet_play(cls, where)
    for wrong, right in _LOOKALIKES.items():
        defined = any(
            getattr(cls, name, None) is not getattr(interface, name, None) for name in right
        )
        if callable(getattr(cls, wrong, None)) and wrong not in tools and not defined:
            meant = " or ".join(name for name in right if hasattr(interface, name))
            if meant:
                raise InputError(
                    f"{where}: {cls.__name__}.{wrong} is never called. Did you mean {meant}?"
                )


def _vet_async(cls: type[Component], where: str) -> None:
    awaited = ("choose", "reflect") if issubclass(cls, ModelPolicy) else ()
    for name in (*awaited, "setup", "check", "learn", "hear") if awaited else ("choose", "decide"):
        is_async = inspect.iscoroutinefunction(inspect.unwrap(getattr(cls, name, print)))
        if is_async != (name in awaited) and (awaited or issubclass(cls, Policy)):
            write = f"Write `{'async ' * (name in awaited)}def {name}`"
            other = "" if awaited else ", or subclass ModelPolicy"
            raise InputError(f"{where}: {cls.__name__}.{name} would not be run. {write}{other}.")


def _vet_play(cls: type[Component], where: str) -> None:
    """Refuse a `play` that lacks `async`, unless the module has another use for it."""
    play = getattr(cls, "play", None)
    if issubclass(cls, Module) and inspect.isfunction(play) and play.__code__.co_argcount == 1:
        methods = (method for _, method in inspect.getmembers(cls, inspect.isfunction))
        is_used = tools_of(cls) or any("play" in m.__code__.co_names for m in methods)
        has_steps = (cls.act, cls.advance) != (Module.act, Module.advance)
        if not (is_async(cls, "play") or is_used or has_steps):
            raise InputError(
                f"{where}: {cls.__name__}.play would not be run. Write `async def play`."
            )


@functools.cache
def _entry_points(group: str) -> list[EntryPoint]:
    return list(_all_entry_points().select(group=group))


@functools.cache
def _all_entry_points() -> Any:
    return entry_points()


def _release_hash(entry: EntryPoint) -> str | None:
    if entry.module.startswith("sim_core.") or entry.dist is None:
        return None
    return fingerprint([entry.dist.name, entry.dist.version])


@functools.cache
def _components_of_package(name: str) -> list[type[Component]]:
    package = importlib.import_module(name)
    files = pkgutil.iter_modules(getattr(package, "__path__", ()), f"{name}.")
    modules = (package, *(importlib.import_module(file.name) for file in files))
    return [cls for one in modules for cls in _components(one, {one.__name__} - _INTERFACES)]


def _components(module: ModuleType, defined_in: set[str]) -> list[type[Component]]:
    return [
        cls
        for cls in vars(module).values()
        if isinstance(cls, type)
        and issubclass(cls, Module | Policy)
        and cls.__module__ in defined_in
        and not cls.__name__.startswith("_")
    ]
