"""Writes the classes and functions of a notebook, with all that they use, as one Python file.

Jobs import that file as they do a plug-in. It is therefore hashed, stored and bundled as one.
"""

import ast
import contextlib
import enum
import inspect
import io
import math
import pickle
import re
import site
import sys
import sysconfig
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from sim_core.errors import InputError
from sim_core.experiment import secrets
from simsweep.python.definitions import Definition, definition_of

MAX_VALUE_BYTES = 16_000_000
LONGEST_LITERAL = 100_000

# A pickle names a class by the module that it had, and here finds it in the file.
_LOADER = """\
def _load(data, own):
    import io
    import pickle

    class Loader(pickle.Unpickler):
        def persistent_load(self, name):
            return own[name]

    return Loader(io.BytesIO(bytes.fromhex(data))).load()"""
_OF_EVERY_MODULE = ("__builtins__", "__name__", "__file__", "__doc__")


def import_roots() -> list[Path]:
    """Return the folders that this process imports from, and a worker would not."""
    usual = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    folders = dict.fromkeys(Path(entry).absolute() for entry in sys.path)
    return [f for f in folders if f.is_dir() and not any(map(f.is_relative_to, usual))]


class SourceFile:
    """A file that grows by the values that it is given. Its methods raise `InputError`."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._values: dict[str, Any] = {}

    @property
    def text(self) -> str:
        """The source. The same definitions give the same, whatever cells they were in."""
        return "".join(f"{part}\n\n" for part in self._parts)

    def add(self, thing: Any, name: str | None = None) -> str:
        """Add a class or function, and return its name in the file: its own, if that is free."""
        for known in (known for known, value in self._values.items() if value is thing):
            return known
        own = getattr(thing, "__name__", "")
        name = own if own.isidentifier() else re.sub(r"\W|^(?=\d)", "_", name or "model")
        while name in self._values:
            name += "_"
        self._bind(name, thing, None)
        return name

    def add_line(self, line: str) -> None:
        """Add a statement."""
        self._parts += [] if line in self._parts else [line]

    def _bind(self, name: str, value: Any, user: str | None) -> None:
        if name in self._values:
            if self._values[name] is not value:
                raise _stuck(name, user, "two different things have that name. Rename one")
            return
        self._values[name] = value
        if isinstance(value, ModuleType):
            self.add_line(f"import {value.__name__}" + f" as {name}" * (name != value.__name__))
        elif _is_defined(value) and _is_importable(value):
            renamed = f" as {name}" * (name != value.__name__)
            self.add_line(f"from {value.__module__} import {value.__name__}{renamed}")
        elif _is_defined(value):
            self._define(name, value, user)
        else:
            self._parts.append(f"{name} = {self._spelled(value, name, user)}")

    def _define(self, name: str, thing: Any, user: str | None) -> None:
        if (definition := definition_of(thing)) is None:
            why = "its source is not to be had. Define it in a notebook's cell, or in a file"
            raise _stuck(name, user, why)
        own = getattr(definition.node, "name", name)
        if own != name and self._values.get(own) is thing:
            self._parts.append(f"{name} = {own}")
            return
        if self._values.setdefault(own, thing) is not thing:
            raise _stuck(own, user, "two different things have that name. Define the later anew")
        # What the statement itself needs goes before it. The rest may refer back to it.
        used, at_once = definition.names_used(), _names_at_once(definition.node)
        used = [name for name in used if name not in _OF_EVERY_MODULE]
        for other in (other for other in used if other in at_once):
            self._bind(other, definition.scope[other], own)
        self._import_submodules(definition)
        is_lambda = isinstance(definition.node, ast.Lambda)
        self._parts.append(f"{name} = " * is_lambda + definition.text)
        self._parts += [f"{name} = {own}"] * (own != name)
        for other in used:
            self._bind(other, definition.scope[other], own)
        self._set_later_values(own, thing, definition.node)

    def _import_submodules(self, definition: Definition) -> None:
        """`scipy.stats.norm` needs more than `import scipy`."""
        for node in ast.walk(definition.node):
            first, _, rest = (
                ast.unparse(node).partition(".") if type(node) is ast.Attribute else ("", "", "")
            )
            if isinstance(module := definition.scope.get(first), ModuleType):
                path = f"{module.__name__}.{rest}"
                if getattr(sys.modules.get(path), "__name__", None) == path:
                    self.add_line(f"__import__({path!r})")

    def _set_later_values(self, name: str, thing: Any, node: ast.AST) -> None:
        """Keep the defaults and class attributes that it has now, where its source may differ."""
        if isinstance(thing, FunctionType) and isinstance(node, ast.FunctionDef | ast.Lambda):
            has_names = any(type(part) is ast.Name for part in _in_defaults(node.args))
            for key in ("__defaults__", "__kwdefaults__") if has_names else ():
                if defaults := getattr(thing, key):
                    self._parts.append(f"{name}.{key} = {self._spelled(defaults, key, name)}")
        if not isinstance(node, ast.ClassDef) or issubclass(thing, enum.Enum):
            return
        written = _assignments(node)
        for key, value in vars(thing).items():
            if key.startswith("_") or (key == "name" and key not in written):
                continue
            is_added = isinstance(value, FunctionType) and not _is_importable(value)
            is_added &= getattr(value, "__qualname__", "").rpartition(".")[0] != thing.__qualname__
            if is_added or ((literal := _literal(value)) and literal != written.get(key)):
                self._parts.append(f"{name}.{key} = {self._spelled(value, key, name)}")

    def _spelled(self, value: Any, name: str, user: str | None) -> str:
        """Return an expression for a value: a literal if it has one, and otherwise a pickle."""
        if _is_defined(value):
            return self.add(value, name)
        if (literal := _literal(value)) is None or len(literal) > LONGEST_LITERAL:
            pickler = _Pickler(stream := io.BytesIO(), self)
            try:
                pickler.dump(value)
            except InputError:
                raise
            except Exception as error:
                why = f"it cannot be copied ({error}). Make it inside the code that uses it"
                raise _stuck(name, user, why) from None
            if stream.tell() > MAX_VALUE_BYTES:
                limit = f"{MAX_VALUE_BYTES // 10**6} MB"
                raise _stuck(name, user, f"it is over the limit of {limit}. Read it from a file")
            self.add_line(_LOADER)
        plain = literal or stream.getvalue().decode("latin-1")
        if secrets.holds_key(plain, secrets.known_keys()):
            why = "it holds what looks like a key, which would be stored. Read os.environ there"
            raise _stuck(name, user, why)
        if literal and len(literal) <= LONGEST_LITERAL:
            return literal
        return f"_load({stream.getvalue().hex()!r}, globals())  # A {type(value).__name__}."


class _Pickler(pickle.Pickler):
    """Adds to the file the classes and functions of the notebook that a value refers to."""

    def __init__(self, stream: io.BytesIO, file: SourceFile) -> None:
        super().__init__(stream, protocol=4)
        self._file = file

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, io.IOBase):
            raise TypeError("it is an open file")
        if not _is_defined(value) or not isinstance(value, type | FunctionType):
            return None
        is_local = _module_file(value) is not None and _is_below_a_root(value)
        return self._file.add(value) if is_local or not _is_in_a_module(value) else None


def _stuck(name: str, user: str | None, why: str) -> InputError:
    whose = f", which {user} uses," if user else ""
    return InputError(f"{name}{whose} cannot travel to a worker: {why}.")


def _is_defined(value: Any) -> bool:
    """Return whether it is a class or a function, perhaps inside decorators."""
    if not callable(value) or inspect.ismethod(value):
        return False
    return isinstance(value, type) or isinstance(inspect.unwrap(value), FunctionType)


def _module_file(thing: Any) -> str | None:
    return getattr(sys.modules.get(thing.__module__), "__file__", None)


def _is_below_a_root(thing: Any) -> bool:
    """Return whether its module is a user's file, which a worker gets by the module's name."""
    file, parts = Path(_module_file(thing) or ""), thing.__module__.split(".")
    places = (root.joinpath(*parts) for root in import_roots() if parts[0] != "sim_core")
    return any(file in (place.with_suffix(".py"), place / "__init__.py") for place in places)


def _is_in_a_module(thing: Any) -> bool:
    """Return whether a worker can import the module that it was defined in."""
    if thing.__module__ == "__main__" or thing.__module__ not in sys.modules:
        return False
    file, top = _module_file(thing), thing.__module__.partition(".")[0]
    is_installed = file is None or re.search(r"/(site|dist)-packages/", file)
    is_known = top in (*sys.stdlib_module_names, "simsweep", "sim_core")
    return bool(is_installed or is_known or _is_below_a_root(thing))


def _is_importable(thing: Any) -> bool:
    module = sys.modules.get(thing.__module__)
    return getattr(module, thing.__name__, None) is thing and _is_in_a_module(thing)


def _literal(value: Any) -> str | None:
    """Return source that gives a value of built-in types again, with sets in a fixed order."""
    kind = type(value)
    if kind is float and not math.isfinite(value):
        return f"float('{value}')"
    if value is None or kind in (bool, int, float, str, bytes, range):
        return repr(value)
    if kind not in (list, tuple, set, dict):
        return None
    with contextlib.suppress(RecursionError):
        parts = [
            *map(_literal, (x for pair in value.items() for x in pair) if kind is dict else value)
        ]
        if None in parts:
            return None
        texts = [*map(str, parts)]
        if kind is dict:
            texts = [f"{key}: {item}" for key, item in zip(texts[::2], texts[1::2], strict=True)]
        inner = ", ".join(sorted(texts) if kind is set else texts)
        if kind is tuple:
            return f"({inner}{',' * (len(texts) == 1)})"
        return (
            f"[{inner}]" if kind is list else f"{{{inner}}}" if texts or kind is dict else "set()"
        )
    return None


def _assignments(node: ast.ClassDef) -> dict[str, str | None]:
    """Return the attributes that a class's body assigns, each as a literal if it is one."""
    found: dict[str, str | None] = {}
    for statement in node.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            found[key := ast.unparse(target)] = None
            with contextlib.suppress(ValueError, TypeError):
                found[key] = _literal(ast.literal_eval(statement.value))
    return found


def _in_defaults(arguments: ast.arguments) -> list[ast.AST]:
    defaults = filter(None, [*arguments.defaults, *arguments.kw_defaults])
    return [part for default in defaults for part in ast.walk(default)]


def _names_at_once(node: ast.AST) -> set[str]:
    """Return the names that a definition reads as it is carried out, rather than when called."""
    if isinstance(node, ast.Name):
        return {node.id}
    is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
    later = getattr(node, "body", None) if is_function else None
    later = later if isinstance(later, list) else [later]
    children = (child for child in ast.iter_child_nodes(node) if child not in later)
    return {name for child in children for name in _names_at_once(child)}
