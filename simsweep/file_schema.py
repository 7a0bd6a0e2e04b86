"""The JSON Schema of an experiment file, for editors and for the manual's reference.

It describes the file as it is written, before any sweep or flag is applied. `check` knows more.
"""

from typing import Any

import docstring_parser
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from sim_core.env.component import Component, descriptions_of, parameters_of
from sim_core.experiment.events import DataFile, Section
from sim_core.experiment.outcomes import Replicates
from sim_core.experiment.schema import Experiment
from sim_core.plugins.registry import Registry
from sim_core.resolve.trained import TrainedSource

Schema = dict[str, Any]

_TEXT, _NUMBER, _NULL = ({"type": kind} for kind in ("string", "number", "null"))
_LIST, _MAPPING = {"type": "array"}, {"type": "object"}
_TEXTS = {"type": "array", "items": _TEXT}


def file_schema() -> Schema:
    """Return the schema. Each module is defined as `modules.NAME`, and each policy likewise."""
    parts = [(model, "validation") for model in (Experiment, Replicates, DataFile, TrainedSource)]
    _, found = models_json_schema(parts, schema_generator=_Generator)  # type: ignore[arg-type]
    defined: dict[str, Schema] = found["$defs"]
    registry = Registry()
    for kind, classes in (("modules", registry.modules), ("policies", registry.policies)):
        for name in sorted(classes):
            own = _parameters(classes[name])
            defined |= own.pop("$defs", {}) | {f"{kind}.{name}": own}
    _allow_short_forms(defined)
    # A key may be missing because the sweep gives it, or a fork does.
    for name in ("Experiment", "Group", "Model", "Event"):
        defined[name].pop("required")
    modules, policies = sorted(registry.modules), sorted(registry.policies)
    whole = defined.pop("Experiment")
    whole["properties"]["environment"] = _either(
        whole["properties"]["environment"], _name(modules), _modules(modules)
    )
    defined["Group"]["properties"]["policy"] = _either(
        defined["Group"]["properties"]["policy"], _name(policies), _policy(policies, defined)
    )
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **whole,
        "title": "simsweep experiment",
        "description": "An experiment for simsweep.",
        "if": {"required": ["plugins"]},
        "else": _with_only(modules, policies),
        "$defs": defined,
    }


class _Generator(GenerateJsonSchema):
    """Writes draft 7, which most editors know, and describes keys by their docstrings."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Schema, parent_key: str | None = None) -> Schema:
        return value

    def tuple_schema(self, schema: Any) -> Schema:
        found = super().tuple_schema(schema)
        if "prefixItems" in found:
            found["items"] = found.pop("prefixItems")
        return found

    def model_schema(self, schema: Any) -> Schema:
        found, model = super().model_schema(schema), schema["cls"]
        sections = [base for base in model.__mro__ if issubclass(base, Section)]
        texts = {
            attribute.arg_name: " ".join((attribute.description or "").split())
            for section in sections
            for attribute in docstring_parser.parse_from_object(section).params
        }
        for key, field in model.model_fields.items():
            if key in texts:
                found["properties"][field.alias or key]["description"] = texts[key]
        return found


def _parameters(cls: type[Component]) -> Schema:
    schema = parameters_of(cls).model_json_schema(schema_generator=_Generator)
    for key, text in descriptions_of(cls).items():
        if key in schema["properties"]:
            schema["properties"][key]["description"] = text
    schema.pop("required", None)  # The sweep may give them.
    return schema | {"title": cls.name, "description": (cls.__doc__ or "").partition("\n")[0]}


def _allow_short_forms(defined: dict[str, Schema]) -> None:
    """Add the forms that are spelled out before validation, or that code of ours checks."""
    file = [_TEXT, _reference("DataFile")]
    replaced: dict[tuple[str, str], list[Schema]] = {
        ("Event", "to"): [_TEXT, _TEXTS],
        ("Sweep", "table"): [*file, {"type": "array", "items": _MAPPING}],
        ("OutcomeKeys", "target"): [_TEXT, _LIST, _MAPPING],
        ("OutcomeKeys", "labels"): file,
        ("policies.q_learning", "start_from"): [_TEXT, _reference("TrainedSource"), _NULL],
    }
    added: dict[tuple[str, str], list[Schema]] = {
        ("Experiment", "replicates"): [_reference("Replicates")],
        ("Group", "personas"): [_TEXT],
        ("Group", "plays"): [_TEXT],
        ("Personas", "show"): [_TEXT],
        ("Event", "at"): [{"const": "end"}],
        ("modules.network", "edges"): [_reference("DataFile")],
        ("modules.network", "nodes"): [_TEXT, _LIST],
        ("policies.q_learning", "exploration"): [_NUMBER],
    }
    for (name, key), forms in (replaced | added).items():
        given = defined[name]["properties"][key]
        own = {word: value for word, value in given.items() if word not in _NOTES}
        kept = own.get("anyOf", [own]) if (name, key) in added else []
        defined[name]["properties"][key] = _either(given, *kept, *forms)
    for name in ("Draw", "SampleRange"):
        defined[name]["type"] = ["object", "array"]
    defined["Fork"]["properties"]["arms"]["additionalProperties"]["items"] = _reference("Event")


_NOTES = ("description", "default")


def _either(given: Schema, *forms: Schema) -> Schema:
    return {word: given[word] for word in _NOTES if word in given} | {"anyOf": list(forms)}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _name(known: list[str]) -> Schema:
    """Return a text for which editors suggest the known names. A plug-in may add others."""
    return {"type": "string", "examples": known}


def _modules(names: list[str]) -> Schema:
    return {
        "type": "object",
        "properties": {name: {"anyOf": [_reference(f"modules.{name}"), _NULL]} for name in names},
        "additionalProperties": {"type": ["object", "null"]},
    }


def _policy(names: list[str], defined: dict[str, Schema]) -> Schema:
    for name in names:
        defined[f"policies.{name}"]["properties"]["type"] = {"const": name}
    return {
        "type": "object",
        "properties": {"type": _name(names)},
        "allOf": [
            {
                "if": {"properties": {"type": {"const": name}}, "required": ["type"]},
                "then": _reference(f"policies.{name}"),
            }
            for name in names
        ],
    }


def _with_only(modules: list[str], policies: list[str]) -> Schema:
    """Return what holds of a file that has no plug-ins: it names only these."""

    def by_name(names: list[str], in_full: Schema) -> Schema:
        return {"if": _TEXT, "then": {"enum": names}, "else": in_full}

    policy = by_name(policies, {"properties": {"type": {"enum": policies}}})
    return {
        "properties": {
            "environment": by_name(modules, {"propertyNames": {"enum": modules}}),
            "agents": {"additionalProperties": {"properties": {"policy": policy}}},
        }
    }
