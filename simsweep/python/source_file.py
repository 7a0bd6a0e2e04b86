"""Writes the classes and functions of a notebook, with all that they use, as one Python file.

Jobs import that file as they do a plug-in. It is therefore hashed, stored and bundled as one.
"""

import __future__

import ast
import builtins
import copy
import dataclasses
import enum
import functools
import io
import pickle
import re
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from sim_core.errors import InputError
from sim_core.experiment import secrets
from simsweep.python.definitions import Definition, definition_of, is_wrapped_by_call
from simsweep.python.literals import assignments_in, in_defaults, literal_of, names_at_once
from simsweep.python.origins import (
    changed_values,
    class_around,
    is_below_a_root,
    is_defined,
    is_importable,
    is_in_a_module,
    module_file,
    place_of,
    process_place,
)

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


class _NotYet(InputError):
    """A statement needs what the file can define only after it."""


class SourceFile:
    """A file that grows by the values that it is given. Its methods raise `InputError`."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._values: dict[str, Any] = {}
        self._unwritten: set[str] = set()  # Names whose statements wait for what they need.
        self._put_off: list[Callable[[], None]] = []
        self._postpones_annotations = False

    @property
    def text(self) -> str:
        """The source. The same definitions give the same, whatever cells they were in."""
        future = ["from __future__ import annotations"] * self._postpones_annotations
        return "".join(f"{part}\n\n" for part in [*future, *self._parts])

    def add(self, thing: Any, name: str | None = None) -> str:
        """Add a class or function, and return its name in the file: its own, if that is free."""
        for known in (known for known, value in self._values.items() if value is thing):
            self._need(known, thing, None)
            return known
        own = getattr(thing, "__name__", "")
        name = own if own.isidentifier() else re.sub(r"\W|^(?=\d)", "_", name or "model")
        self._need(name := self._free(name, thing), thing, None)
        return name

    def add_line(self, line: str) -> None:
        """Add a statement."""
        self._parts += [] if line in self._parts else [line]

    def _free(self, name: str, value: Any) -> str:
        while self._values.get(name, value) is not value:
            name += "_"
        return name

    def _need(self, name: str, value: Any, user: str | None) -> None:
        """Bind a name that the next statement reads."""
        self._bind(name, value, user)
        if name in self._unwritten:
            raise _NotYet(str(_stuck(name, user, "its definition needs itself")))

    def _when_possible(self, write: Callable[[], None]) -> None:
        """Write now or, as for a subclass that its base's methods name, once it can be done."""
        before = [*self._parts], {**self._values}, {*self._unwritten}, [*self._put_off, write]
        try:
            write()
        except _NotYet:
            self._parts, self._values, self._unwritten, self._put_off = before

    def _bind(self, name: str, value: Any, user: str | None) -> None:
        if name in self._values:
            if self._values[name] is not value:
                raise _stuck(name, user, "two different things have that name. Rename one")
            return
        self._values[name] = value
        self._unwritten.add(name)
        if isinstance(value, ModuleType):
            self.add_line(f"import {value.__name__}" + f" as {name}" * (name != value.__name__))
            self._set_constants(value)
        elif place := place_of(value):
            self.add_line(f"from {place[0]} import {place[1]}" + f" as {name}" * (name != place[1]))
            self._set_constants(sys.modules[place[0]])
        elif is_defined(value):
            self._define(name, value, user)
        else:
            self._assign(name, self._spelled(value, name, user))
        self._unwritten.discard(name)
        while self._put_off and not self._unwritten:
            self._put_off.pop(0)()

    def _set_constants(self, module: ModuleType) -> None:
        for key, value in changed_values(module).items():
            spelled = self._spelled(value, key, module.__name__)
            self.add_line(f"__import__('sys').modules[{module.__name__!r}].{key} = {spelled}")

    def _assign(self, name: str, expression: str) -> None:
        self._parts.append(f"{name} = {expression}")

    def _define(self, name: str, thing: Any, user: str | None) -> None:
        for known, value in self._values.items():
            if value is thing and known != name:
                self._need(known, thing, user)
                return self._assign(name, known)
        if outer := class_around(thing):
            return self._assign(name, f"{self.add(outer)}.{thing.__name__}")
        if (definition := definition_of(thing)) is None:
            return self._assign(name, self._made_by_call(thing, name, user))
        return self._write(definition, name, thing, user)

    def _write(self, definition: Definition, name: str, thing: Any, user: str | None) -> None:
        if why := _what_source_lacks(definition, thing):
            raise _stuck(name, user, why)
        definition = self._fitted(definition, name, thing)
        own = getattr(definition.node, "name", name)
        if self._values.setdefault(own, thing) is not thing:
            raise _stuck(own, user, "two different things have that name. Define the later anew")
        self._unwritten.add(own)
        try:
            used = [name for name in definition.names_used() if name not in _OF_EVERY_MODULE]
        except SyntaxError:
            why = "it changes a nonlocal variable. Keep that state in a class"
            raise _stuck(name, user, why) from None
        binds = {n: functools.partial(self._bind, n, definition.scope[n], own) for n in used}
        is_postponed = definition.scope.get("annotations") is __future__.annotations
        self._postpones_annotations |= is_postponed
        # What the statement itself needs goes before it. The rest may refer back to it.
        at_once = names_at_once(definition.node)
        needed = names_at_once(definition.node, annotations=not is_postponed)
        for other in (other for other in used if other in at_once):
            if other in needed:
                self._need(other, definition.scope[other], own)
            else:
                self._when_possible(binds[other])
        self._import_submodules(definition)
        is_lambda = isinstance(definition.node, ast.Lambda)
        self._parts.append(f"{name} = " * is_lambda + definition.text)
        self._parts += [f"{name} = {own}"] * (own != name)
        self._unwritten -= {name, own}
        for bind in binds.values():
            self._when_possible(bind)
        self._when_possible(lambda: self._set_later_values(own, thing, definition.node))

    def _fitted(self, definition: Definition, name: str, thing: Any) -> Definition:
        """Return a function's definition as it can stand at the top level of this file."""
        node, scope = copy.deepcopy(definition.node), dict(definition.scope)
        if isinstance(node, ast.ClassDef):
            return definition
        if isinstance(node, ast.FunctionDef) and scope.get(node.name) is not thing:
            if node.name != name and not hasattr(thing, "__wrapped__"):
                node.decorator_list = []  # It is what a wrapper calls, and so is not wrapped yet.
            node.name = name
        elif isinstance(node, ast.FunctionDef) and self._free(node.name, thing) != node.name:
            node.name = name
        for old in definition.enclosed:  # Two closures of one function have the same variables.
            new = self._free(old, scope[old])
            scope[new] = scope[old]
            for part in ast.walk(node):
                if isinstance(part, ast.Name) and part.id == old:
                    part.id = new
        for part in in_defaults(node.args):  # As `k=k` in a loop. The values are set afterwards.
            if isinstance(part, ast.Name) and part.id not in {*scope, *dir(builtins)}:
                unknown = ast.Name("NotImplemented", ast.Load())
                node.args.defaults = [unknown for _ in node.args.defaults]
                node.args.kw_defaults = [one and unknown for one in node.args.kw_defaults]
        return definition._replace(scope=scope).rewritten(node)

    def _made_by_call(self, thing: Any, name: str, user: str | None) -> str:
        """Return an expression for a class or function that no statement of its own made."""
        if is_wrapped_by_call(thing) and hasattr(thing, "cache_parameters"):
            cache = f"__import__('functools').lru_cache(**{thing.cache_parameters()})"
            return f"{cache}({self.add(thing.__wrapped__, name)})"
        if is_wrapped_by_call(thing) and not isinstance(thing, FunctionType):
            return self._copied(thing, name, user)
        if isinstance(thing, enum.EnumType) and len(thing.__bases__) == 1:
            members = {key: one.value for key, one in vars(thing)["_member_map_"].items()}
            made = f"{thing.__name__!r}, {self._spelled(members, name, user)}"
            return f"{self.add(thing.__bases__[0])}({made})"
        if "_field_defaults" in vars(thing):
            defaults = self._spelled([*thing._field_defaults.values()], name, user)
            made = f"{thing.__name__!r}, {thing._fields}, defaults={defaults}"
            return f"__import__('collections').namedtuple({made})"
        why = "its source is not to be had. Define it in a notebook's cell, or in a file"
        raise _stuck(name, user, why)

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
            has_names = any(type(part) is ast.Name for part in in_defaults(node.args))
            for key in ("__defaults__", "__kwdefaults__") if has_names else ():
                if defaults := getattr(thing, key):
                    self._parts.append(f"{name}.{key} = {self._spelled(defaults, key, name)}")
        if not isinstance(node, ast.ClassDef) or issubclass(thing, enum.Enum):
            return
        for method in (part for part in node.body if isinstance(part, ast.FunctionDef)):
            if not method.decorator_list:
                self._set_later_values(
                    f"{name}.{method.name}", vars(thing).get(method.name), method
                )
        written = assignments_in(node)
        for key, value in vars(thing).items():
            if key.startswith("_") or (key == "name" and key not in written):
                continue
            is_added = isinstance(value, FunctionType) and not is_importable(value)
            is_added &= getattr(value, "__qualname__", "").rpartition(".")[0] != thing.__qualname__
            is_data = written.get(key) and not hasattr(value, "__get__")
            literal = literal_of(value)
            if is_added or ((literal or is_data) and literal != written.get(key)):
                self._parts.append(f"{name}.{key} = {self._spelled(value, key, name)}")

    def _spelled(self, value: Any, name: str, user: str | None) -> str:
        """Return an expression for a value: a literal if it has one, and otherwise a pickle."""
        return self.add(value, name) if is_defined(value) else self._copied(value, name, user)

    def _copied(self, value: Any, name: str, user: str | None) -> str:
        if (literal := literal_of(value)) is None or len(literal) > LONGEST_LITERAL:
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
        if place := process_place(value):
            return self._file.add(value, place[1])
        if not is_defined(value) or not isinstance(value, type | FunctionType):
            return None
        is_local = module_file(value) is not None and is_below_a_root(value)
        return self._file.add(value) if is_local or not is_in_a_module(value) else None


def _what_source_lacks(definition: Definition, thing: Any) -> str | None:
    """Say how a class or function differs from what its statement would now give."""
    node, scope = definition.node, definition.scope
    if isinstance(node, ast.ClassDef) and dataclasses.is_dataclass(thing):
        defaults = {field.name: field.default for field in dataclasses.fields(thing)}
        for part in (part for part in node.body if isinstance(part, ast.AnnAssign)):
            key, given = ast.unparse(part.target), getattr(part.value, "id", "")
            now = literal_of(scope[given]) if given in scope else None
            if now and key in defaults and now != literal_of(defaults[key]):
                return f"{given} has changed since it was defined. Define it anew"
    if isinstance(node, ast.FunctionDef) and not is_wrapped_by_call(thing):
        for _ in node.decorator_list:
            thing = getattr(thing, "__wrapped__", thing)
        if hasattr(thing, "__wrapped__"):
            return "it has more wrappers than decorators. Write each as a decorator"
    return None


def _stuck(name: str, user: str | None, why: str) -> InputError:
    whose = f", which {user} uses," if user else ""
    return InputError(f"{name}{whose} cannot travel to a worker: {why}.")
