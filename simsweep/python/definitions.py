"""Finds the source of a class or function, which in a notebook is in no file."""

import ast
import inspect
import linecache
import symtable
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

_Node = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Definition(NamedTuple):
    """A statement or a lambda, its tree, and the variables that were in view where it stood."""

    text: str
    node: _Node
    scope: dict[str, Any]
    enclosed: tuple[str, ...] = ()  # Those that belong to a function around it.

    def rewritten(self, node: _Node) -> "Definition":
        """Return it with an edited copy of its tree."""
        is_same = ast.dump(node) == ast.dump(self.node)
        return self if is_same else self._replace(text=ast.unparse(node), node=node)

    def names_used(self) -> list[str]:
        """Return the variables from outside that it reads, in the order of their names."""
        found, tables = set[str](), [top := symtable.symtable(self.text, "definition", "exec")]
        while tables:
            table = tables.pop()
            tables += table.get_children()
            is_class = table.get_type() == "class"  # `size = size` there reads the outer one.
            found |= {
                symbol.get_name()
                for symbol in table.get_symbols()
                if symbol.is_referenced() and (table is top or is_class or symbol.is_global())
            }
        return sorted(found & self.scope.keys())


def definition_of(thing: Any) -> Definition | None:
    """Return the definition of a class or function, or None if its source is not to be had."""
    if not is_wrapped_by_call(thing):
        return _definition(thing, list(_functions_in(thing)))
    return _definition(thing, [thing]) if isinstance(thing, FunctionType) else None


def is_wrapped_by_call(thing: Any) -> bool:
    """Return whether it was made as `g = wrap(f)` is, of which the source of `f` shows nothing."""
    if isinstance(thing, type) or (inner := inspect.unwrap(thing)) is thing:
        return False
    found = _definition(inner, [inner])
    named = inner.__globals__.get(inner.__name__, thing)
    is_inside = named is not thing and inspect.unwrap(thing, stop=lambda f: f is named) is named
    return is_inside or not (found and getattr(found.node, "decorator_list", None))


def _definition(thing: Any, functions: list[FunctionType]) -> Definition | None:
    module = vars(sys.modules[thing.__module__]) if thing.__module__ in sys.modules else {}
    scope = dict(functions[0].__globals__ if functions else module)
    if isinstance(thing, type):  # Inside a function, nothing else says what its bases were.
        scope = {base.__name__: base for base in thing.__bases__} | scope
    enclosed = {
        name: cell.cell_contents
        for function in functions
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        )
        if name != "__class__"
    }
    files = [function.__code__.co_filename for function in functions[:1]]
    # A class with no method of its own is the last of its name, in its module or else in a cell.
    for file in files or filter(None, [module.get("__file__"), *reversed(linecache.cache)]):
        lines = linecache.getlines(file, scope)
        if node := _node_of(thing, functions[0].__code__ if functions else None, "".join(lines)):
            return Definition(_text_of(node, lines), node, scope | enclosed, (*enclosed,))
    return None


def _functions_in(thing: Any) -> Iterator[FunctionType]:
    """Yield a function without its decorators, or the methods that a class's own body defines."""
    for value in vars(thing).values() if isinstance(thing, type) else [thing]:
        inner = value.fget if isinstance(value, property) else getattr(value, "func", value)
        if isinstance(inner := inspect.unwrap(inner) if callable(inner) else inner, FunctionType):
            owner = inner.__code__.co_qualname.rpartition(".")[0]
            if owner == thing.__qualname__ or not isinstance(thing, type):
                yield inner


def _node_of(thing: Any, code: CodeType | None, text: str) -> _Node | None:
    if code is None and f"class {thing.__name__}" not in text:
        return None
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError):
        return None
    line = code.co_firstlineno if code else None
    found: list[_Node]
    if isinstance(thing, type):
        found = [
            node
            for node in nodes
            if isinstance(node, ast.ClassDef) and node.name == thing.__name__
            if line is None or node.lineno <= line <= (node.end_lineno or 0)
        ]
    elif code and code.co_name == "<lambda>":
        # Of those on its line, it is the first whose body ends where its last instruction does.
        end = max((p[1] or 0, p[3] or 0) for p in code.co_positions())
        found = [
            node
            for node in reversed(nodes)
            if isinstance(node, ast.Lambda) and node.lineno == line
            if (node.body.lineno, node.body.col_offset) < end <= _end_of(node)
        ]
    else:
        functions = (n for n in nodes if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef))
        found = [node for node in functions if _first_line(node) == line]
    return found[-1] if found else None


def _end_of(node: ast.expr) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0


def _first_line(node: _Node) -> int:
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])


def _text_of(node: _Node, lines: list[str]) -> str:
    """Return it as it was written or, where that has another indentation, to the same effect."""
    if node.col_offset or isinstance(node, ast.Lambda):
        return ast.unparse(node)
    return "".join(lines[_first_line(node) - 1 : node.end_lineno]).rstrip()
