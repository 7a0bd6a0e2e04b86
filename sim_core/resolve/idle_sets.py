"""Refuses a `set` event on a plug-in's parameter that nothing reads once the run has begun.

It goes by the source, since a parameter may be read only in rare steps. Where the source leaves
doubt, the event is allowed.
"""

import ast
import functools
import inspect
import json
import linecache
import re
from collections.abc import Iterator

from sim_core.env.component import Component
from sim_core.env.module import Module
from sim_core.env.tools import tools_of
from sim_core.experiment.mistakes import ConfigError, dotted
from sim_core.policies.learner import Learner
from sim_core.resolve.builder import RunBuilder

_AT_THE_START = {"__init__", "__post_init__", "check", "setup", "initial_state"}
_FOR_PROMPTS = {"rules", "describe", "recount"}
_OPTIONAL = {"play", "talk", "talks", "respond", "born", "died"}
_CALLED_BY_US = {*dir(Module), *dir(Learner), *_OPTIONAL} - _AT_THE_START - {"__dict__"}


def refuse_idle_sets(builder: RunBuilder, allowed: set[object]) -> None:
    """Raise `ConfigError` for the first event that would change nothing.

    `allowed` gathers what has been looked into, for the sweep's other conditions.
    """
    for number, change in builder.changes.items():
        classes = tuple(config.cls for config in builder.all_configs)
        for position, keys in change.keys.items():
            cls, _, path = change.configs[position]
            for key in keys:
                case = cls, key, classes, bool(builder.spec.models)
                readers = None if case in allowed else _readers_at_the_start(*case)
                if readers is None or (not readers and _is_in_a_template(builder, key)):
                    allowed.add(case)
                    continue
                where = " and ".join(sorted(readers))
                raise ConfigError(
                    ("events", number, "set"),
                    f"setting {dotted(path)}.{key} in mid-run would change nothing, as "
                    f"{cls.__name__} {f'reads it only in {where}' if where else 'never reads it'}. "
                    f"Read self.{key} where it is used, or work out what follows from it again in "
                    "retune(), which is called after the event.",
                )


def _is_in_a_template(builder: RunBuilder, key: str) -> bool:
    texts = [builder.spec.events, *(vars(config.params) for config in builder.all_configs)]
    return bool(re.search(r"{[{%][^}]*\bworld\b[^}]*\b" + key, json.dumps(texts, default=str)))


def _readers_at_the_start(
    cls: type[Component], key: str, classes: tuple[type, ...], has_prompts: bool
) -> frozenset[str] | None:
    """Return the methods that read the parameter, or None if anything may read it in mid-run."""
    own = _users_bases(cls)
    if any(key in inspect.get_annotations(base) for base in cls.__mro__ if base not in own):
        return None
    files = {base: _tree_of(base) for other in classes for base in _users_bases(other)}
    bodies = [
        [
            n
            for n in ast.walk(files[base])
            if isinstance(n, ast.ClassDef) and n.name == base.__name__
        ]
        for base in own
    ]
    if not all(bodies):
        return None
    parts = [part for found in bodies for body in found for part in body.body]
    inside = {id(node) for part in parts for node in _of_self(part)}
    # What other code reads of any object may be read of this one.
    wanted = {
        node.attr
        for tree in files.values()
        for node in _attributes_read(tree)
        if id(node) not in inside and not _is_method_of_a_stream(node)
    }
    if any(map(_lets_self_out, parts)):
        return None
    reads: dict[str, set[str]] = {}
    for part in parts:
        name = getattr(part, "name", "")
        wanted |= {node.attr for node in _kept_for_later(part)}
        # A method that is named and not called may be kept, and called in any step.
        wanted |= {name for name in _uncalled(part) if inspect.isfunction(getattr(cls, name, None))}
        if not _is_cached(part):
            reads.setdefault(name, set()).update(node.attr for node in _of_self(part))
    early = _reached(_AT_THE_START, reads)
    unused = set() if has_prompts else _FOR_PROMPTS
    wanted |= (reads.keys() - early | _CALLED_BY_US) - unused | tools_of(cls).keys()
    if any(_is_cached(part) for part in parts) and "retune" in reads:
        return None  # Which may clear the cache.
    if {key, "__dict__"} & _reached(wanted, reads):
        return None
    return frozenset(
        f"{getattr(part, 'name', '')}()"
        for part in parts
        if any(node.attr == key for node in _of_self(part))
    )


def _users_bases(cls: type) -> list[type]:
    ours = ("sim_core", "builtins", "abc", "typing")
    return [base for base in cls.__mro__ if base.__module__.partition(".")[0] not in ours]


def _tree_of(cls: type) -> ast.AST:
    """Return the file that defines a class, as it was when it was imported."""
    compiled = (f.__code__.co_filename for f in vars(cls).values() if inspect.isfunction(f))
    file = next((name for name in compiled if name.endswith(".py")), None)
    return _parsed(
        "".join(linecache.getlines(file or getattr(inspect.getmodule(cls), "__file__", "")))
    )


@functools.lru_cache(maxsize=32)
def _parsed(text: str) -> ast.AST:
    return ast.parse(text)


def _attributes_read(tree: ast.AST) -> Iterator[ast.Attribute]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            yield node
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Attribute):
            yield node.target


def _of_self(tree: ast.AST) -> Iterator[ast.Attribute]:
    return (n for n in _attributes_read(tree) if ast.unparse(n.value) in ("self", "super()"))


def _is_method_of_a_stream(node: ast.Attribute) -> bool:
    """`rng.beta` and `np.random.gamma` are no parameters."""
    return ast.unparse(node.value).endswith(("rng", "random"))


def _lets_self_out(part: ast.AST) -> bool:
    """Return whether other code is handed the object, or it goes by another name."""
    if isinstance(part, ast.FunctionDef) and any(a.arg != "self" for a in part.args.args[:1]):
        return not any(
            ast.unparse(decorator) == "staticmethod" for decorator in part.decorator_list
        )
    bases = {id(node.value) for node in ast.walk(part) if isinstance(node, ast.Attribute)}
    return any(
        isinstance(node, ast.Name) and node.id in ("self", "getattr") and id(node) not in bases
        for node in ast.walk(part)
    )


def _kept_for_later(part: ast.AST) -> Iterator[ast.Attribute]:
    """Yield what is read by inner functions, and by a generator, which may outlive the call."""
    for node in ast.walk(part):
        if node is not part and isinstance(node, ast.Lambda | ast.FunctionDef):
            yield from _of_self(node)
        elif isinstance(node, ast.Yield | ast.YieldFrom):
            yield from _of_self(part)


def _uncalled(part: ast.AST) -> set[str]:
    called = {id(node.func) for node in ast.walk(part) if isinstance(node, ast.Call)}
    return {node.attr for node in _of_self(part) if id(node) not in called}


def _is_cached(part: ast.AST) -> bool:
    decorators = getattr(part, "decorator_list", ())
    return any(ast.unparse(decorator).endswith("cached_property") for decorator in decorators)


def _reached(names: set[str], reads: dict[str, set[str]]) -> set[str]:
    found, waiting = set(names), list(names)
    while waiting:
        new = reads.get(waiting.pop(), set()) - found
        found |= new
        waiting += new
    return found
