"""Where a value was defined, and whether a worker can import it from there."""

import ast
import inspect
import re
import site
import sys
import sysconfig
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from simsweep.python.literals import assignments_in, literal_of

# A worker has its own of these. `random.gauss` with a copy of its stream would not be seeded.
_OF_THE_PROCESS = (("random", "_inst"), ("numpy.random.mtrand", "_rand"), ("os", "environ"))


def import_roots() -> list[Path]:
    """Return the folders that this process imports from, and a worker would not."""
    usual = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    folders = dict.fromkeys(Path(entry).absolute() for entry in sys.path)
    return [f for f in folders if f.is_dir() and not any(map(f.is_relative_to, usual))]


def is_defined(value: Any) -> bool:
    """Return whether it is a class or a function, perhaps inside decorators."""
    if not callable(value) or inspect.ismethod(value):
        return False
    return isinstance(value, type) or isinstance(inspect.unwrap(value), FunctionType)


def module_file(thing: Any) -> str | None:
    return getattr(sys.modules.get(thing.__module__), "__file__", None)


def is_below_a_root(thing: Any) -> bool:
    """Return whether its module is a user's file, which a worker gets by the module's name."""
    return _is_users(thing.__module__, Path(module_file(thing) or ""))


def _is_users(module: str, file: Path) -> bool:
    parts = module.split(".")
    places = (root.joinpath(*parts) for root in import_roots() if parts[0] != "sim_core")
    return any(file in (place.with_suffix(".py"), place / "__init__.py") for place in places)


def is_in_a_module(thing: Any) -> bool:
    """Return whether a worker can import the module that it was defined in."""
    if thing.__module__ == "__main__" or thing.__module__ not in sys.modules:
        return False
    file, top = module_file(thing), thing.__module__.partition(".")[0]
    is_installed = file is None or re.search(r"/(site|dist)-packages/", file)
    is_known = top in (*sys.stdlib_module_names, "simsweep", "sim_core")
    return bool(is_installed or is_known or is_below_a_root(thing))


def is_importable(thing: Any) -> bool:
    module = sys.modules.get(thing.__module__)
    return getattr(module, thing.__name__, None) is thing and is_in_a_module(thing)


def process_place(value: Any) -> tuple[str, str] | None:
    places = (p for p in _OF_THE_PROCESS if getattr(sys.modules.get(p[0]), p[1], p) is value)
    return next(places, None)


def place_of(value: Any) -> tuple[str, str] | None:
    """Return the module and the name by which a worker can import it."""
    if is_defined(value) and is_importable(value):
        return value.__module__, value.__name__
    return process_place(value)


def changed_values(module: ModuleType) -> dict[str, Any]:
    """Return the constants of a user's module that were set anew, as by `config.RATE = 5`."""
    file, now = Path(getattr(module, "__file__", None) or ""), vars(module)
    if not _is_users(module.__name__, file):
        return {}
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return {}
    stored = [n.id for n in ast.walk(tree) if type(n) is ast.Name and type(n.ctx) is ast.Store]
    return {
        key: now[key]
        for key, written in assignments_in(tree).items()
        if written and stored.count(key) == 1 and key in now and literal_of(now[key]) != written
    }


def class_around(thing: Any) -> type | None:
    """Return the class in whose body it was defined. A second definition would be another."""
    outer: Any = sys.modules.get(getattr(thing, "__module__", ""))
    *path, last = getattr(thing, "__qualname__", "").split(".")
    for part in path:
        outer = getattr(outer, part, None)
    return outer if isinstance(outer, type) and getattr(outer, last, None) is thing else None
