"""Values as source, and what a statement's source says of its values."""

import ast
import contextlib
import math
from typing import Any


def literal_of(value: Any) -> str | None:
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
            *map(literal_of, (x for pair in value.items() for x in pair) if kind is dict else value)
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


def assignments_in(node: ast.ClassDef | ast.Module) -> dict[str, str | None]:
    """Return the attributes that a class or module assigns, each as a literal if it is one."""
    found: dict[str, str | None] = {}
    for statement in node.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            found[key := ast.unparse(target)] = None
            with contextlib.suppress(ValueError, TypeError):
                found[key] = literal_of(ast.literal_eval(statement.value))
    return found


def in_defaults(arguments: ast.arguments) -> list[ast.AST]:
    defaults = filter(None, [*arguments.defaults, *arguments.kw_defaults])
    return [part for default in defaults for part in ast.walk(default)]


def names_at_once(node: ast.AST, *, annotations: bool = True) -> set[str]:
    """Return the names that a definition reads as it is carried out, rather than when called."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
    later = getattr(node, "body", None) if is_function else None
    later = later if isinstance(later, list) else [later]
    if not annotations:
        later = [*later, getattr(node, "annotation", None), getattr(node, "returns", None)]
    children = (child for child in ast.iter_child_nodes(node) if child not in later)
    return {name for child in children for name in names_at_once(child, annotations=annotations)}
