"""Recipes for policies and their sets, as plain data."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, overload

import msgspec
from msgspec import Struct

from sim_core.actions import ActionType, Choice, Integer, Number, OpenNumber, Structured, Text
from sim_core.env.component import parameters_of
from sim_core.errors import InputError, brief, suggest
from sim_core.plugins.registry import Registry
from sim_core.policies.policy import Policy, check_seating
from sim_core.policies.policy_set import PolicySet, UnknownPolicy, check_id, read_saved

FORMAT = 1

_RANGES: dict[str, Any] = {"integer": Integer, "open_number": OpenNumber, "number": Number}


class _Member(Struct, forbid_unknown_fields=True, kw_only=True):
    type: str
    params: dict[str, Any] = {}
    count: int = 1
    actions: dict[str, Any]


class _StoredSet(Struct, forbid_unknown_fields=True, kw_only=True):
    format: int
    set_class: str = PolicySet.__name__
    policies: dict[str, _Member]
    state_from: str | None = None
    load: list[str] | None = None


@dataclass(frozen=True)
class PolicySpec:
    """One policy for `count` agents. `type` is a registered name or a class."""

    type: "str | type[Policy]"
    action_type: ActionType
    params: Mapping[str, Any] = field(default_factory=dict)
    count: int = 1

    def __post_init__(self) -> None:
        if isinstance(self.type, str):
            object.__setattr__(self, "type", _policy_class(self.type, ()))
        elif not (isinstance(self.type, type) and issubclass(self.type, Policy)):
            raise InputError(f"{brief(self.type)} is neither a policy's name nor its class.")
        check_seating(self.action_type, self.count)

    @classmethod
    def from_policy(cls, policy: Policy) -> Self:
        """Return the recipe of a live policy, without its state."""
        schema = parameters_of(type(policy))
        now = schema.model_construct(**{key: getattr(policy, key) for key in schema.model_fields})
        given = now.model_dump(mode="json", exclude_defaults=True, exclude={"start_from"})
        return cls(type(policy), policy.action_type, given | policy.sizes(), len(policy.agents))

    def build(self) -> Policy:
        """Return a new policy. Raises `InputError`."""
        assert not isinstance(self.type, str)
        return self.type.create(self.action_type, self.count, **self.params)


@dataclass(frozen=True)
class PolicySetSpec:
    """The recipe of a `PolicySet`.

    `state_from` names a file that `PolicySet.save` wrote. The policies in `load` start from it:
    by default, all that it holds.
    """

    policies: Mapping[str, PolicySpec] = field(default_factory=dict)
    set_class: type[PolicySet] = PolicySet
    state_from: str | os.PathLike[str] | None = None
    load: Iterable[str] | None = None

    def __post_init__(self) -> None:
        for key, spec in self.policies.items():
            check_id(key)
            if not isinstance(spec, PolicySpec):
                raise InputError(f"{key!r} needs a PolicySpec, not {brief(spec)}.")
        load = [self.load] if isinstance(self.load, str) else self.load
        object.__setattr__(self, "policies", dict(self.policies))
        object.__setattr__(self, "state_from", self.state_from and os.fspath(self.state_from))
        object.__setattr__(self, "load", None if load is None else tuple(sorted(load)))
        if load is not None and self.state_from is None:
            raise InputError("`load` needs `state_from`, the file to load from.")
        for key in self.load or ():
            self._member(key)

    @classmethod
    def from_set(cls, policies: PolicySet | Policy) -> Self:
        """Return the recipe of a live set, without its state."""
        live = policies.as_set()
        return cls(live.foreach(lambda _, policy: PolicySpec.from_policy(policy)), type(live))

    @overload
    def build(self) -> PolicySet: ...
    @overload
    def build(self, policy_id: str) -> Policy: ...
    def build(self, policy_id: str | None = None) -> PolicySet | Policy:
        """Return the set, or one member of it. Raises `InputError`."""
        if policy_id is None:
            built = self.set_class({key: spec.build() for key, spec in self.policies.items()})
        else:
            built = self._member(policy_id).build().as_set(policy_id)
        if self.state_from is not None:
            state = read_saved(self.state_from)
            wanted = state if self.load is None else self.load
            built.set_state(state, [key for key in wanted if key in built])
        return built if policy_id is None else built[policy_id]

    def add(self, specs: Mapping[str, PolicySpec], *, override: bool = False) -> Self:
        """Return the recipe with more policies. A taken id is refused, unless `override`."""
        for key in () if override else specs.keys() & self.policies.keys():
            raise InputError(f"The id {key!r} is taken. To replace, give override=True.")
        return replace(self, policies={**self.policies, **specs})

    def merge(self, other: "PolicySetSpec") -> Self:
        """Return both recipes as one. Where both say something, `other` holds."""
        merged = self.add(other.policies, override=True)
        if other.set_class is not PolicySet:
            merged = replace(merged, set_class=other.set_class)
        if other.state_from is not None:
            merged = replace(merged, state_from=other.state_from, load=other.load)
        return merged

    def to_dict(self) -> dict[str, Any]:
        """Return the recipe as data that JSON can hold. Classes appear by name alone."""
        stored = _StoredSet(
            format=FORMAT,
            set_class=self.set_class.__name__,
            policies={key: _stored(spec) for key, spec in self.policies.items()},
            state_from=None if self.state_from is None else os.fspath(self.state_from),
            load=None if self.load is None else list(self.load),
        )
        data: dict[str, Any] = msgspec.to_builtins(stored)
        return data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], *, allow: Iterable[type] = ()) -> Self:
        """Take back what `to_dict` returned. It may name only registered classes, and `allow`."""
        allowed = list(allow)
        if isinstance(data, Mapping) and data.get("format") != FORMAT:
            raise InputError(f"The spec has format {brief(data.get('format'))}. Known is {FORMAT}.")
        try:
            stored = msgspec.convert(data, _StoredSet)
        except msgspec.ValidationError as error:
            raise InputError(f"This is not a PolicySetSpec: {error}.") from None
        sets = {
            kind.__name__: kind for kind in (PolicySet, *allowed) if issubclass(kind, PolicySet)
        }
        if stored.set_class not in sets:
            raise InputError(f"The set's class {brief(stored.set_class)} is not in `allow`.")
        policies = {
            key: PolicySpec(
                _policy_class(one.type, allowed), _action_type(one.actions), one.params, one.count
            )
            for key, one in stored.policies.items()
        }
        return cls(policies, sets[stored.set_class], stored.state_from, stored.load)

    def _member(self, policy_id: str) -> PolicySpec:
        if policy_id not in self.policies:
            raise UnknownPolicy(policy_id, self.policies)
        return self.policies[policy_id]


def _policy_class(name: str, allowed: Iterable[type]) -> type[Policy]:
    own = {kind.name: kind for kind in allowed if issubclass(kind, Policy)}
    registered = Registry().policies
    if name not in (known := [*own, *registered]):
        raise InputError(
            f"The policy {brief(name)} is neither registered nor in `allow`. {suggest(name, known)}"
        )
    return own.get(name) or registered[name]


def _stored(spec: PolicySpec) -> _Member:
    assert not isinstance(spec.type, str)
    actions = _as_data(spec.action_type)
    return _Member(type=spec.type.name, params=dict(spec.params), count=spec.count, actions=actions)


def _as_data(legal: Any) -> dict[str, Any]:
    if isinstance(legal, Structured):
        return {"structured": _as_data(legal.parts)}
    if isinstance(legal, list):
        return {"items": list(map(_as_data, legal))}
    if isinstance(legal, dict):  # As pairs, because their order is that of the array form.
        return {"members": [[name, _as_data(part)] for name, part in legal.items()]}
    if isinstance(legal, Choice):
        return {"choice": list(legal.labels)}
    if isinstance(legal, Text):
        return {"text": legal.max_length}
    name = next(name for name, kind in _RANGES.items() if isinstance(legal, kind))
    return {name: [legal.low, legal.high]}


def _action_type(given: dict[str, Any]) -> Any:
    try:
        return _from_data(given)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"actions: {error}.") from None


def _from_data(given: Any) -> Any:
    match list(dict(given).items()):
        case [("structured", parts)]:
            return Structured(_from_data(parts))
        case [("items", [*items])]:
            return list(map(_from_data, items))
        case [("members", [*pairs])]:
            return {name: _from_data(part) for name, part in pairs}
        case [("choice", [*labels])]:
            return Choice(labels)
        case [("text", max_length)]:
            return Text(max_length)
        case [(name, [low, high])] if name in _RANGES:
            return _RANGES[name](low, high)
    raise ValueError(f"{brief(given)} is no type of action")
