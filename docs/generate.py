"""Writes the parts of the reference that come from the code: `make reference`.

A page marks such a part with `<!-- generated: KIND NAME -->` and `<!-- end -->`.
"""

import functools
import importlib
import inspect
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import docstring_parser
import pyarrow as pa
import typer

import simsweep
from sim_core.env.component import descriptions_of
from sim_core.env.rows import columns_of
from sim_core.env.tools import tools_of
from sim_core.plugins.registry import Registry
from sim_core.policies import poll
from sim_core.resolve.judges import JUDGEMENTS
from sim_core.store import schemas
from simsweep.cli import parser

PAGES = Path(__file__).with_name("reference")

_PART = re.compile(r"(<!-- generated: (\w+) ?(\S*) -->\n).*?(<!-- end -->)", re.S)
_WORDS = {
    "string": "text",
    "integer": "whole number",
    "number": "number",
    "boolean": "true or false",
    "array": "list",
    "object": "mapping",
}
_FIRST = ("environment", "agents", "steps", "sweep", "replicates", "seed", "models", "budget")
# The sections of the file, by their names in the schema.
_SECTIONS = {
    "Group": "A group",
    "Personas": "Personas",
    "Draw": "A drawn attribute",
    "Sweep": "Sweep",
    "Sample": "Sample",
    "SampleRange": "A range",
    "Replicates": "Replicates",
    "Until": "Until",
    "Model": "A model",
    "Price": "Price",
    "Limits": "Limits",
    "Budget": "Budget",
    "Event": "An event",
    "Question": "A question",
    "Clock": "Clock",
    "Fork": "Fork",
    "OutcomeKeys": "An outcome",
    "Hypothesis": "A hypothesis",
    "Record": "Record",
    "AskLimits": "Ask",
    "Traces": "Traces",
    "DataFile": "A data file",
    "TrainedSource": "A trained policy",
}
# The names of `simsweep`, by the start of the module that defines them. The first that fits holds.
_TOPICS = {
    "Running experiments": ("simsweep.api", "simsweep.library", "simsweep.publishing"),
    "Services and schedules": ("simsweep.services", "simsweep.flow"),
    "Testing plug-ins": ("simsweep.testing",),
    "Reading results": ("simsweep.",),
    "Worlds and tools": (
        "sim_core.env",
        "sim_core.experiment",
        "sim_core.router",
        "sim_core.cluster.actor",
    ),
    "Action types": ("sim_core.actions",),
    "Policies": ("sim_core.policies", "sim_core.resolve"),
    "Outside environments": ("sim_core.lanes",),
    "The launcher": ("sim_core.launcher", "sim_core.cluster"),
    "Errors": ("sim_core.errors",),
}

_schema = functools.cache(simsweep.schema)


def current(page: str) -> str:
    """Return a page's text with its generated parts as the code has them now."""

    def filled(found: re.Match[str]) -> str:
        blocks = _WRITERS[found[2]](*filter(None, [found[3]]))
        return "\n\n".join([found[1].rstrip(), *filter(None, blocks), found[4]])

    return _PART.sub(filled, page)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(" ".join(c.split()).replace("|", "\\|") for c in row) for row in rows]
    top = [f"| {' | '.join(header)} |", "|---" * len(header) + "|"]
    return "\n".join([*top, *(f"| {line} |" for line in lines)]) if lines else ""


def _keys() -> Iterator[str]:
    top = _schema()["properties"]
    yield from ("## The top level", _key_table("Key", {key: top[key] for key in (*_FIRST, *top)}))
    for name, title in _SECTIONS.items():
        section = _schema()["$defs"][name]
        yield from (f"## {title}", section["description"], _key_table("Key", section["properties"]))


def _key_table(word: str, keys: dict[str, Any], page: str = "") -> str:
    rows = (
        [f"`{key}`", _takes(of, page), _default(of), of["description"].removesuffix(".")]
        for key, of in keys.items()
    )
    return _table([word, "Takes", "Default", "Meaning"], rows)


def _default(of: dict[str, Any]) -> str:
    """Return a key's default, unless that is empty or too long for a table."""
    if "default" not in of:
        return "required"
    given = of["default"]
    text = given if isinstance(given, str) else json.dumps(given).replace('"', "")
    is_shown = given not in (None, "", []) and not isinstance(given, dict) and len(text) <= 60
    return f"`{text.removesuffix('.0')}`" if is_shown and "\n" not in text else ""


def _takes(of: dict[str, Any], page: str) -> str:
    """Return in words what a key's value may be."""
    if "$ref" in of:
        title = _SECTIONS.get(of["$ref"].rpartition("/")[2])
        return (
            f"[{title.lower()}]({page}#{title.lower().replace(' ', '-')})" if title else "mapping"
        )
    if "anyOf" in of:
        forms = (_takes(form, page) for form in of["anyOf"] if form.get("type") != "null")
        return " or ".join(dict.fromkeys(forms))
    if "enum" in of or "const" in of:
        return " or ".join(f"`{value}`" for value in of.get("enum", [of.get("const")]))
    inner = (
        of.get("items"),
        of.get("additionalProperties"),
        *of.get("patternProperties", {}).values(),
    )
    each = "".join(
        f", each {_takes(i, page)}" for i in inner if isinstance(i, dict) and "$ref" in i
    )
    return _WORDS.get(of.get("type", ""), "any") + each


def _module(name: str) -> Iterator[str]:
    cls = Registry().modules[name]
    parameters = _schema()["$defs"][f"modules.{name}"]["properties"]
    yield _key_table("Parameter", parameters, "keys.md")
    metrics = descriptions_of(cls).items()
    yield _table(
        ["Metric", "Meaning"],
        ([f"`{key}`", text] for key, text in metrics if key not in parameters),
    )
    yield _table(
        ["Tool", "Does"],
        (
            [
                f"`{_call(tool, getattr(cls, tool))}`",
                found.description + " Only the experimenter may call it." * found.experimenter,
            ]
            for tool, found in tools_of(cls).items()
        ),
    )
    for table, columns in columns_of(cls).items():
        rows = ([f"`{c.name}`", c.description * (c.description != c.name)] for c in columns)
        yield _table([f"Column of `{table}`", "Holds"], rows)


def _policy(name: str) -> Iterator[str]:
    defined = _schema()["$defs"]
    inherited = defined["policies.llm"]["properties"] if name == "reflective" else {}
    parameters = defined[f"policies.{name}"]["properties"].items()
    own = {key: of for key, of in parameters if key != "type" and of != inherited.get(key)}
    yield _key_table("Parameter", own, "keys.md")


def _tables() -> Iterator[str]:
    added = {"agents": [*schemas.LIFE], poll.TABLE: poll.COLUMNS, "judgements": JUDGEMENTS}
    kinds = {
        pa.string(): "text",
        pa.int64(): "whole number",
        pa.float64(): "number",
        pa.bool_(): "true or false",
        pa.large_binary(): "bytes",
    }
    for name, columns in ({"runs": schemas.RUNS} | schemas.sharded_with(added)).items():
        rows = (
            [f"`{c.name}`", kinds.get(c.type, "time"), c.metadata[b"description"].decode()]
            for c in columns
            if c.name != "run_id" or name == "runs"
        )
        yield from (f"### `{name}`", _table(["Column", "Type", "Holds"], rows))


def _commands() -> Iterator[str]:
    group: Any = parser()
    for name, command in group.commands.items():
        shown = [one for one in command.params if not one.hidden and one.name != "as_json"]
        named = [one.metavar for one in shown if one.param_type_name == "argument"]
        yield f"### `{name}`"
        yield f"`{' '.join(['simsweep', name, *named])}`"
        yield inspect.cleandoc(command.help)
        rows = (_argument(one, typer.Context(command)) for one in shown)
        yield _table(["Argument", "Default", "Meaning"], rows)


def _argument(given: Any, context: Any) -> list[str]:
    usage, _ = given.get_help_record(context)
    meaning, _, default = (given.help or "").removesuffix("]").partition(" [default: ")
    if given.required:
        default = "required"
    elif given.default is not None and given.default is not False:
        default = f"`{given.default}`"
    usage = re.sub(r"<(int|float).*>", "N", usage).replace("<str>", "TEXT")
    shown = given.metavar if given.param_type_name == "argument" else re.sub("[<>]", "", usage)
    return [f"`{shown}`", default, meaning]


def _python() -> Iterator[str]:
    homes = {name: home for home, names in simsweep._HOMES.items() for name in names}
    homes |= dict.fromkeys(_TESTING, "simsweep.testing")
    for topic, starts in _TOPICS.items():
        yield f"## {topic}"
        for name in [name for name, home in homes.items() if home.startswith(starts)]:
            yield from _entry(name, homes.pop(name))
    assert not homes, f"These have no topic: {homes}"


_TESTING = ("testing.check_module", "testing.check_policy", "testing.ScriptedModel")


def _entry(name: str, home: str) -> Iterator[str]:
    found = functools.reduce(getattr, name.split("."), simsweep)
    found = getattr(found, "fn", found)  # Prefect's flow holds its function.
    yield f"### `{name}`"
    if inspect.isfunction(found):
        yield from (f"`{_call(name, found)}`", _paragraphs(inspect.getdoc(found) or ""))
    elif inspect.isclass(found) and found.__module__.startswith("sim"):
        yield from _class(name, found)
    else:
        yield _attributes(importlib.import_module(home))[name]


def _class(name: str, cls: type) -> Iterator[str]:
    exported = [b for b in cls.__mro__[1:] if getattr(simsweep, b.__name__, None) is b]
    documented = {base for other in exported for base in other.__mro__}
    bases = [b for b in cls.__mro__ if b.__module__.startswith("sim") and b not in documented]
    is_component = any(base.__name__ == "Component" for base in cls.__mro__)
    if not is_component and not issubclass(cls, dict | Exception):
        yield f"`{_call(name, cls)}`"
    yield inspect.cleandoc(cls.__doc__ or "")
    yield "".join(f"It is a kind of [`{b.__name__}`](#{b.__name__.lower()})." for b in exported[:1])
    rows: dict[str, list[str]] = {}
    for base in bases:
        texts = _attributes(base)
        for key, member in ({**dict.fromkeys(texts), **vars(base)}).items():
            function = getattr(member, "__func__", member)
            if inspect.isfunction(function):
                row = [f"`{_call(key, function)}`", function.__doc__ or ""]
            else:
                row = [
                    f"`{key}`",
                    member.__doc__ or "" if isinstance(member, property) else texts.get(key, ""),
                ]
            if row[1] and not key.startswith("_") and key not in _FOR_THE_ENGINE:
                rows.setdefault(key, row)
    yield _table(["Member", "Meaning"], rows.values())


# Members that have no underscore because other packages of simsweep call them.
_FOR_THE_ENGINE = {"with_attributes", "checked_setup", "set_parameter", "add_agents", "keep_agents"}


def _paragraphs(docstring: str) -> str:
    """Return a docstring as Markdown, with any `Args:` as a table."""
    parsed = docstring_parser.parse(docstring, docstring_parser.DocstringStyle.GOOGLE)
    rows = ([f"`{one.arg_name}`", one.description or ""] for one in parsed.params)
    return f"{parsed.description}\n\n{_table(['Argument', 'Meaning'], rows)}".strip()


def _attributes(owner: Any) -> dict[str, str]:
    found = docstring_parser.parse_from_object(owner).params
    return {one.arg_name: one.description for one in found if one.description}


def _call(name: str, function: Callable[..., Any]) -> str:
    """Return how a function or class is called, without its annotations."""
    signature = inspect.signature(function)
    plain = [
        one.replace(annotation=one.empty, default=_shown(one.default))
        for one in signature.parameters.values()
        if one.name not in ("self", "cls") and not one.name.startswith("_")
    ]
    is_async = inspect.iscoroutinefunction(inspect.unwrap(function))
    return f"{'async ' * is_async}{name}{inspect.Signature(plain)}".replace("=Ellipsis", "=...")


def _shown(default: Any) -> Any:
    """Return a default, or `...` for one that would not read as a short value."""
    is_plain = not repr(default).startswith("<") and len(repr(default)) <= 22
    return default if is_plain or default is inspect.Parameter.empty else ...


_WRITERS: dict[str, Callable[..., Iterator[str]]] = {
    "keys": _keys,
    "module": _module,
    "policy": _policy,
    "tables": _tables,
    "commands": _commands,
    "python": _python,
}

if __name__ == "__main__":
    for path in PAGES.glob("*.md"):
        path.write_text(current(path.read_text()))
