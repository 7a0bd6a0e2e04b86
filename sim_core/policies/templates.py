"""Checks and fills in the Jinja templates of prompts, `tell` events and survey questions."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from sim_core.errors import RunFailed, suggest
from sim_core.policies.persona import Value, plain

if TYPE_CHECKING:
    from jinja2 import Environment, Template, nodes

EVENT_VARIABLES = ("agent", "group", "step", "time", "persona", "world")
PROMPT_VARIABLES = (
    *EVENT_VARIABLES,
    *("rules", "answer_format", "legal", "steps", "history", "situation", "seen", "told"),
    "question",
)
_TYPE_TESTS = ("true", "false", "boolean", "integer", "float")


def is_template(text: str) -> bool:
    """Return whether an event's text has anything to fill in. If not, it is sent as it is."""
    return "{{" in text or "{%" in text


@functools.lru_cache(maxsize=1024)
def variables_in(template: str) -> frozenset[str]:
    """Return the variables that a template reads. Raises `ValueError` if it is malformed."""
    from jinja2 import TemplateSyntaxError, meta

    try:
        used = meta.find_undeclared_variables(_environment().parse(template))
        _compiled(template)
    except (TemplateSyntaxError, RecursionError, SyntaxError) as error:
        raise ValueError(f"this is not a valid Jinja template: {error}") from None
    return frozenset(used)


@functools.lru_cache(maxsize=1024)
def check(template: str, variables: tuple[str, ...], *, filled_in: bool = True) -> None:
    """Raise `ValueError` unless a template reads only `variables`, and in double braces."""
    for name in sorted(variables_in(template) - {*variables} if filled_in else ()):
        raise ValueError(f"there is no variable {name!r}. {suggest(name, variables)}")
    names = "|".join(variables)
    text = re.sub(r"(?s){%-? *raw *-?%}.*?{%-? *endraw *-?%}", "", template)
    if single := re.search(rf"(?<!{{){{ *((?:{names})(?:[.\[][^{{}}\n]*?)?) *}}(?!}})", text):
        raise ValueError(f"{single[0]} would be sent as it is. Write {{{{ {single[1]} }}}}.")


@functools.lru_cache(maxsize=1024)
def members_read(template: str, variable: str) -> list[tuple[str, ...]]:
    """Return the dotted names under `variable` that a template reads with no `default` or test."""
    from jinja2 import nodes

    def path(node: "nodes.Node | None") -> tuple[str, ...]:
        if isinstance(node, nodes.Getattr):
            return (*path(node.node), node.attr)
        if isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const):
            return (*path(node.node), str(node.arg.value))
        return (node.name if isinstance(node, nodes.Name) else "",)

    tree = _environment().parse(template)
    guarded = {
        path(node.node)
        for node in tree.find_all((nodes.Filter, nodes.Test))
        if node.name in ("default", "d", "defined", "undefined")
    } | {path(call.node) for call in tree.find_all(nodes.Call)}
    read = {path(node) for node in tree.find_all((nodes.Getattr, nodes.Getitem))} - guarded
    is_ours = variable in variables_in(template)
    return sorted(names[1:] for names in read if is_ours and names[0] == variable)


@functools.lru_cache(maxsize=1024)
def always_printed(template: str) -> frozenset[str]:
    """Return the variables that a template prints as they are, whatever the others hold."""
    from jinja2 import nodes

    tree = _environment().parse(template)
    outputs = (node for node in tree.body if isinstance(node, nodes.Output))
    printed = {part.name for one in outputs for part in one.nodes if isinstance(part, nodes.Name)}
    return frozenset(printed - {n.name for n in tree.find_all(nodes.Name) if n.ctx != "load"})


def comparisons_in(template: str) -> list[tuple[str, Any]]:
    """Return each `a` or `a.b` that a template compares with a constant by == or !=, and that."""
    from jinja2 import nodes

    return [
        (_name_of(node.expr), other.expr.value)
        for node in _environment().parse(template).find_all(nodes.Compare)
        for other in node.ops
        if isinstance(other.expr, nodes.Const) and other.op in ("eq", "ne")
    ]


def truths_in(template: str) -> set[str]:
    """Return each `a` or `a.b` that a template takes as truth values."""
    from jinja2 import nodes

    tests = _environment().parse(template).find_all((nodes.If, nodes.And, nodes.Or, nodes.Not))
    operands = (operand for test in tests for operand in test.iter_child_nodes())
    return set(filter(None, map(_name_of, operands)))


def _name_of(node: Any) -> str:
    from jinja2 import nodes

    if isinstance(node, nodes.Getattr):
        return f"{_name_of(node.node)}.{node.attr}"
    return node.name if isinstance(node, nodes.Name) else ""


def render(template: str, values: Mapping[str, Any]) -> str:
    """Fill in a template. The values stay text: nothing in them is evaluated."""
    from jinja2 import TemplateError

    try:
        return _compiled(template).render(values)
    except (TemplateError, TypeError, ValueError, ArithmeticError, LookupError) as error:
        cells = [
            f"persona.{name} is {values['persona'][name]!r}"
            for name, *_ in members_read(template, "persona")
            if name in values["persona"]
        ]
        known = f" Here {', '.join(dict.fromkeys(cells))}." if cells else ""
        raise RunFailed(f"A template failed: {str(error).rstrip('.?')}.{known}") from None


@functools.lru_cache(maxsize=1024)
def _compiled(template: str) -> "Template":
    return _environment().from_string(template)


def _printable(value: Any) -> Any:
    from jinja2 import Undefined

    if callable(value) and not isinstance(value, Undefined):
        name = getattr(value, "__name__", "what it prints")
        raise ValueError(f"{name} is a function, and no attribute of that name exists")
    return value


def _on_plain(test: Any) -> Callable[[Any], Any]:
    return lambda value: test(plain(value))


@functools.cache
def _environment() -> "Environment":
    from jinja2 import StrictUndefined
    from jinja2.sandbox import SandboxedEnvironment

    class KeysFirst(SandboxedEnvironment):
        """Takes `persona.values` for the column of that name, and not for the dict's method."""

        def getattr(self, obj: Any, attribute: str) -> Any:
            if not isinstance(obj, dict) or (attribute not in obj and hasattr(obj, attribute)):
                return super().getattr(obj, attribute)
            if attribute in obj:
                return obj[attribute]
            return self.undefined(f"there is no {attribute!r}. {suggest(attribute, map(str, obj))}")

        def getitem(self, obj: Any, argument: Any) -> Any:
            # A cell looks up `{1: "man", 2: "woman"}` by its number.
            if isinstance(argument, Value) and isinstance(obj, dict) and argument not in obj:
                argument = argument.value
            return super().getitem(obj, argument)

    environment = KeysFirst(undefined=StrictUndefined, finalize=_printable)
    environment.tests.update({name: _on_plain(environment.tests[name]) for name in _TYPE_TESTS})
    # These draw on a random stream that is not the run's.
    del environment.filters["random"], environment.globals["lipsum"]
    # Jinja would chain these to a template's own, and walk the chain for every prompt.
    environment.make_globals = lambda d: {**environment.globals}  # type: ignore[method-assign]
    return environment
