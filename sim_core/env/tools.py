"""`@tool`: a module's typed method that agents and generated code may call."""

import functools
import inspect
import json
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, overload

from pydantic import AfterValidator, BaseModel, Field, ValidationInfo, create_model

from sim_core.env.census import Census
from sim_core.env.per_class import per_class
from sim_core.errors import brief
from sim_core.experiment.mistakes import STRICT, ConfigError, validate
from sim_core.experiment.spec import canonical

_Method = TypeVar("_Method", bound=Callable[..., Any])
_IS_CALLER = "the caller"


def _names_an_agent(agent: int, info: ValidationInfo) -> int:
    if info.context is not None and agent not in info.context:
        raise ValueError(info.context.why_not(agent))
    return agent


AgentId = Annotated[int, AfterValidator(_names_an_agent)]
"""An argument that is the number of any agent."""

Caller = Annotated[AgentId, _IS_CALLER]
"""An argument that is the calling agent. Only the experimenter may give another."""


@overload
def tool(method: _Method, /) -> _Method: ...
@overload
def tool(*, readonly: bool = False, experimenter: bool = False) -> Callable[[_Method], _Method]: ...
def tool(method: Any = None, /, *, readonly: bool = False, experimenter: bool = False) -> Any:
    """Offer a method as a tool: a writing one unless `readonly`, and to all unless `experimenter`.

    It refuses a call by raising `ValueError`. Whatever it had changed is then undone.
    """

    def mark(method: Any) -> Any:
        if not callable(method):
            raise TypeError("Write @tool, or @tool(readonly=True).")
        method.simsweep_tool = (readonly, experimenter)
        return method

    return mark if method is None else mark(method)


@dataclass(frozen=True)
class Tool:
    """A tool, as its signature and docstring have it. `callers` are its `Caller` arguments."""

    name: str
    description: str
    readonly: bool
    experimenter: bool
    arguments: type[BaseModel]
    callers: tuple[str, ...]
    signature: str

    @functools.cached_property
    def schema(self) -> dict[str, Any]:
        """The JSON schema of the arguments that an agent gives."""
        return self._schema(without=self.callers)

    @functools.cached_property
    def whole_schema(self) -> dict[str, Any]:
        """The JSON schema of all the arguments of `signature`, which is what code gives."""
        return self._schema(without=())

    def _schema(self, without: tuple[str, ...]) -> dict[str, Any]:
        schema = self.arguments.model_json_schema()
        given = {k: v for k, v in schema["properties"].items() if k not in without}
        return {
            **{key: value for key, value in schema.items() if key != "title"},
            "properties": {
                k: {f: x for f, x in v.items() if f != "title"} for k, v in given.items()
            },
            "required": [key for key in schema.get("required", ()) if key in given],
        }

    def bind(
        self, caller: int | None, census: Census, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> BaseModel:
        """Return validated arguments. Raises `TypeError`, or `PermissionError`."""
        if caller is not None and self.experimenter:
            raise PermissionError(f"{self.name} is for the experimenter alone.")
        names = list(self.arguments.model_fields)
        given = dict(zip(names, args, strict=False))
        if len(args) > len(names) or given.keys() & kwargs.keys():
            raise TypeError(f"call it as {self.signature}.")
        given |= kwargs
        for name in self.callers if caller is not None else ():
            if given.setdefault(name, caller) != caller:
                raise PermissionError(
                    f"you are agent {caller}, so {name} cannot be {brief(given[name])}."
                )
        try:
            plain = json.loads(json.dumps(canonical(given), allow_nan=False, default=_from_numpy))
            return validate(self.arguments, plain, (self.name,), "argument", context=census)
        except ConfigError as mistake:
            raise TypeError(mistake.message) from None
        except (TypeError, ValueError, RecursionError):
            raise TypeError("arguments must be finite numbers, text, lists or dicts.") from None


@per_class
def tools_of(cls: type) -> dict[str, Tool]:
    """Return a module's tools by name. Raises `TypeError` for one whose signature will not do."""
    methods = inspect.getmembers(cls, lambda member: hasattr(member, "simsweep_tool"))
    return {name: _describe(name, method) for name, method in methods}


def _describe(name: str, method: Any) -> Tool:
    import docstring_parser

    doc = docstring_parser.parse(inspect.getdoc(method) or "")
    about = {param.arg_name: param.description for param in doc.params}
    hints = typing.get_type_hints(method, include_extras=True)
    bare = typing.get_type_hints(method)
    fields: dict[str, Any] = {}
    shown = []
    if inspect.iscoroutinefunction(method):
        raise TypeError(f"the tool {name} must be a plain method, not an async one")
    for key, param in list(inspect.signature(method).parameters.items())[1:]:
        if key not in hints or param.kind in (param.VAR_POSITIONAL, param.VAR_KEYWORD):
            raise TypeError(
                f"each argument of the tool {name} needs a name and a type, unlike {key}"
            )
        default = ... if param.default is param.empty else param.default
        described = (
            Annotated[hints[key], Field(description=about[key])] if key in about else hints[key]
        )
        fields[key] = (described, default)
        shown.append(param.replace(annotation=bare[key]))
    signature = inspect.Signature(
        shown, return_annotation=bare.get("return", inspect.Signature.empty)
    )
    return Tool(
        name,
        " ".join(f"{doc.short_description or name} {doc.long_description or ''}".split()),
        readonly=method.simsweep_tool[0],
        experimenter=method.simsweep_tool[1],
        arguments=create_model(name, __config__=STRICT, **fields),
        callers=tuple(key for key in fields if _is_caller(name, hints[key])),
        signature=f"{name}{signature}".replace("NoneType", "None"),
    )


def _is_caller(name: str, hint: Any) -> bool:
    """Return whether an argument is the caller. One inside a list or model could not be checked."""
    options = typing.get_args(hint) if typing.get_origin(hint) is typing.Union else [hint]
    if any(_IS_CALLER in getattr(option, "__metadata__", ()) for option in options):
        return True
    waiting, seen = [hint], set()
    while waiting:
        if (part := waiting.pop()) is _IS_CALLER:
            raise TypeError(f"a Caller must be an argument of the tool {name}, not a part of one")
        if id(part) not in seen:
            seen.add(id(part))
            waiting += typing.get_args(part)
            for field in getattr(part, "__pydantic_fields__", {}).values():
                waiting += [field.annotation, *field.metadata]
    return False


def _from_numpy(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(value)
    if not hasattr(value, "tolist"):
        raise TypeError
    return value.tolist()
