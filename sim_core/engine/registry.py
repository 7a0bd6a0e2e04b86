"""The modules and policies that an experiment can name: the built-in ones and its plug-ins'."""

import contextlib
import importlib
import pkgutil
from collections.abc import Iterator
from types import ModuleType

from sim_core import policies, worlds
from sim_core.engine.plugins import code_hash, imported
from sim_core.env.component import Component, parameters_of
from sim_core.env.module import Module
from sim_core.errors import InputError
from sim_core.experiment.spec import Plugins
from sim_core.policies.policy import Policy


class Registry:
    """Classes by name. `code` gives the source hash of each class that comes from a plug-in."""

    def __init__(self) -> None:
        self.modules: dict[str, type[Module]] = {}
        self.policies: dict[str, type[Policy]] = {}
        self.code: dict[type[Component], str] = {}
        for package in (worlds, policies):
            for file in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
                if file.name != Policy.__module__:
                    for cls in _components(importlib.import_module(file.name), {file.name}):
                        self._add(cls)

    def _add(self, cls: type[Component]) -> type[Component]:
        if issubclass(cls, Module):
            return self.modules.setdefault(cls.name, cls)
        assert issubclass(cls, Policy)
        return self.policies.setdefault(cls.name, cls)

    def add_plugin(self, plugins: Plugins, entry: str, module: ModuleType) -> None:
        """Register what a plug-in defines, or imports from the user's files."""
        path, code = plugins.sources[entry].path, code_hash(plugins, entry)
        found = _components(module, set(plugins.sources))
        if not found:
            raise InputError(f"{path} defines no subclass of simsweep.Module or simsweep.Policy.")
        for cls in found:
            if self._add(cls) is not cls:
                raise InputError(
                    f"{path}: {cls.__name__} is named {cls.name!r}, which is taken. "
                    'Give it another, with name = "..." in the class.'
                )
            self.code.setdefault(cls, code)
            try:
                parameters_of(cls)
            except Exception as error:
                reason = str(error).partition(". ")[0]
                raise InputError(
                    f"{path}: the annotated attributes of {cls.__name__} are its parameters, and "
                    f"must have types that YAML can give: {reason}. State belongs in setup()."
                ) from None


@contextlib.contextmanager
def registry_with(plugins: Plugins) -> Iterator[Registry]:
    """Give a registry that includes `plugins`. Raises `InputError` if one cannot be used."""
    registry = Registry()
    with imported(plugins) as modules:
        for entry, module in modules.items():
            registry.add_plugin(plugins, entry, module)
        yield registry


def _components(module: ModuleType, defined_in: set[str]) -> list[type[Component]]:
    return [
        cls
        for cls in vars(module).values()
        if isinstance(cls, type)
        and issubclass(cls, Module | Policy)
        and cls.__module__ in defined_in
        and not cls.__name__.startswith("_")
    ]
