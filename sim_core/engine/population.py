"""A run's groups of agents: asks each policy, and joins their answers into one checked batch."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sim_core.actions import NO_ACTION, ActionType, Array, are_legal, from_items, has_text
from sim_core.engine.active_agents import ActiveAgents, GroupSlice
from sim_core.env.dialogue import Dialogue
from sim_core.env.module import action_types_of
from sim_core.env.world import World
from sim_core.errors import RunFailed, brief
from sim_core.policies.model_policy import ModelPolicy, reflections
from sim_core.policies.policy import (
    Decisions,
    Observations,
    Outcomes,
    PendingBatch,
    PendingDecisions,
    Policy,
    Status,
)
from sim_core.policies.sampling import draws_labels
from sim_core.resolve.builder import RunBuilder
from sim_core.resolve.components import ComponentConfig

# Up to this many values, Python finds the extremes sooner than NumPy does.
_FEW = 64
_ARRAY = np.ndarray


class Population:
    """The policies of a run, each with its random stream. `learning` names those that learn.

    `action_types` has each group's, in order.
    """

    def __init__(self, builder: RunBuilder, world: World, replicate: int) -> None:
        self.policies = world.policies = builder.new_policies(world, replicate)
        self.groups = list(builder.groups)
        self.learning = {name for name, policy in self.policies.items() if _learns(policy)}
        self._builder, self._world, self._replicate = builder, world, replicate
        self._members = [*self.policies.items()]
        self._take_up([*builder.action_types.values()])

    def swap(self, group: str, config: ComponentConfig[Policy]) -> None:
        """Give a group a new policy, which keeps its personas, its stream and what it was told."""
        kind = self.policies[group].action_type
        policy = self._builder.new_policy(config, group, self._world, self._replicate, kind)
        if not isinstance(policy, ModelPolicy):
            self._world.told[group].clear()
        self.policies.add(group, policy, override=True)
        self._members = [*self.policies.items()]
        (self.learning.add if _learns(policy) else self.learning.discard)(group)

    def follow_action_types(self) -> None:
        """Take up the ranges of actions that an event may have changed."""
        if actor := self._world.actor:
            self._take_up([kind or NO_ACTION for kind in action_types_of(actor).values()])
            for policy, kind in zip(self.policies.values(), self.action_types, strict=True):
                policy.action_type = kind

    def decide(self, step: int, active: ActiveAgents, fields: Mapping[str, Any]) -> list[Any]:
        """Return what the policy of each group answers."""
        # `forward_exploration` does the same, but its dicts would show in a small step.
        answers: list[Any] = []
        world = self._world
        count, alive = world.n_agents, active.among if world.census.changes else None
        for members in active.by_group:
            if members.group in self._only_talking:
                idle = np.full(members.shape, Status.IDLE, np.uint8)
                answers.append(Decisions(np.zeros(members.shape, int), idle))
                continue
            group, policy = self._members[members.group]
            seen = Observations(step, members.agents, members.rows, count, fields, alive)
            answers.append(policy.decide(seen, world.group_streams[group]))
        return answers

    async def deliberate(
        self,
        active: ActiveAgents,
        answers: list[Any],
        converse: Callable[[list[Dialogue[Any]]], Awaitable[list[Any]]],
    ) -> None:
        """Replace those `answers` that are model agents' dialogues by what comes of them."""
        dialogues: list[Dialogue[Any]] = []
        for answer in answers:
            if isinstance(answer, PendingBatch):
                dialogues.append(answer.dialogue)
            elif isinstance(answer, PendingDecisions):
                dialogues += answer.dialogues
        results = iter(await converse(dialogues))
        for index, answer in enumerate(answers):
            if isinstance(answer, PendingBatch):
                answers[index] = next(results)
            elif isinstance(answer, PendingDecisions):
                actions, status = zip(*(next(results) for _ in answer.dialogues), strict=True)
                dtype = self.action_types[active.by_group[index].group].dtype
                answers[index] = Decisions(np.array(actions, dtype), np.array(status, np.uint8))

    def join(self, active: ActiveAgents, answers: Sequence[Any]) -> tuple[Array, Array | None]:
        """Return everyone's action, and status unless all are `OK`. Raises `RunFailed`."""
        if not answers:  # As in a world without agents.
            return np.zeros((0, *self._form[1]), self._form[0]), None
        parts: list[Array] = []
        status, kinds = None, self.action_types
        for members in active.by_group:
            kind, answer = kinds[members.group], answers[len(parts)]
            if type(answer) is not _ARRAY or answer.dtype is not kind.dtype:
                answer, statuses = self._convert(members, answer)
                answer = answer.astype(kind.dtype, copy=False)
                if statuses is not None and statuses.any():
                    status = np.zeros(len(active.agents), np.uint8) if status is None else status
                    status[members.span] = statuses
            if answer.shape != members.shape + kind.shape:
                raise self._broken(members, f"an array of shape {answer.shape}")
            parts.append(answer)
        if not (self._range and active.in_order):
            self._check(active, parts, status)
            return self._scattered(active, parts), status
        actions = np.concatenate(parts)
        taken = actions if status is None else actions[status < Status.INVALID]
        low, high = self._range
        if len(taken) <= _FEW:
            for action in taken.tolist():
                if not low <= action <= high:
                    self._check(active, parts, status)
        elif not _in_range(taken, low, high):
            self._check(active, parts, status)
        return actions, status

    def learn(
        self, step: int, active: ActiveAgents, actions: Array, status: Array | None, rewards: Array
    ) -> list[Dialogue[None]]:
        """Tell the policies what came of their decisions, and return model agents' reflections."""
        batch = {}
        for members in active.by_group:
            if (group := self.groups[members.group]) in self.learning:
                agents, span, kind = members.agents, members.span, self.action_types[members.group]
                acted = (
                    np.ones(len(agents), bool) if status is None else status[span] < Status.INVALID
                )
                own = actions[span].copy()
                if self._form != (kind.dtype, kind.shape):
                    own = from_items(kind, own, acted)
                batch[group] = Outcomes(step, agents, own, acted, rewards[span].copy())
        self.policies.forward_train(batch)
        pending = []
        for group, policy in self._members:
            if draws_labels(policy):
                policy.remember_step(batch.get(group))
            elif isinstance(policy, ModelPolicy):
                pending += reflections(policy, batch.get(group))
        return pending

    def _take_up(self, kinds: list[ActionType]) -> None:
        self.action_types, first = kinds, kinds[0]
        idle = {place for place, kind in enumerate(kinds) if kind is NO_ACTION}
        self._only_talking = idle if self._builder.has_scripts else set()
        forms = {(kind.dtype, kind.shape) for kind in kinds if kind is not NO_ACTION}
        # Where groups' arrays differ in form, a batch has one object for each agent's action.
        self._form = (np.dtype(object), ()) if len(forms) > 1 else (*forms, (first.dtype, ()))[0]
        is_plain = kinds.count(first) == len(kinds) and not (first.shape or has_text(first))
        self._range = (first.low, first.high) if is_plain else None

    def _scattered(self, active: ActiveAgents, parts: Sequence[Array]) -> Array:
        dtype, shape = self._form
        actions = np.zeros((len(active.agents), *shape), dtype)
        for members, part in zip(active.by_group, parts, strict=True):
            if (part.dtype, part.shape[1:]) == self._form:
                actions[members.span] = part
            elif self.action_types[members.group] is not NO_ACTION:
                actions[members.span] = np.fromiter(part.tolist(), object)
        return actions

    def _check(self, active: ActiveAgents, parts: Sequence[Array], status: Array | None) -> None:
        for members, part in zip(active.by_group, parts, strict=True):
            wrong = ~are_legal(part, self.action_types[members.group])
            if status is not None:
                wrong &= status[members.span] < Status.INVALID
            for row in np.flatnonzero(wrong)[:1]:
                raise self._broken(members, f"{part[row]} for agent {members.agents[row]}")

    def _convert(self, members: GroupSlice, answer: Any) -> tuple[Array, Array | None]:
        kind, count, status = self.action_types[members.group], len(members.agents), None
        dtype = kind.dtype
        if isinstance(answer, Decisions):
            answer, status = (
                np.where(answer.status < Status.INVALID, np.transpose(answer.actions), 0).T,
                answer.status,
            )
            if has_text(kind):
                return answer, status
        if type(answer) is np.ndarray and answer.dtype.kind in "biuf":
            if answer.dtype == dtype or (answer.dtype.kind in "biu" and answer.itemsize < 8):
                return answer, status
            with np.errstate(invalid="ignore"):
                converted = answer.astype(dtype)
            if not np.array_equal(
                converted, answer, equal_nan=dtype.kind == "f" == answer.dtype.kind
            ):
                raise self._broken(members, brief(answer[converted != answer][0].item()))
            return converted, status
        if isinstance(answer, np.ndarray):
            answer = answer.tolist()  # Labels, or a masked array, whose gaps become None.
        if not isinstance(answer, list | tuple) or len(answer) != count:
            raise self._broken(members, brief(answer))
        actions = np.zeros((count, *kind.shape), dtype)
        status = np.zeros(count, np.uint8) if status is None else status
        for row, action in enumerate(answer):
            if action is None:
                status[row] = Status.IDLE
                continue
            if kind is NO_ACTION:
                raise self._broken(members, brief(action))
            try:
                actions[row] = kind.encode(action)
            except ValueError:
                raise self._broken(
                    members, f"{brief(action)} for agent {members.agents[row]}"
                ) from None
        return actions, status

    def _broken(self, members: GroupSlice, what: str) -> RunFailed:
        policy, kind = self._members[members.group][1], self.action_types[members.group]
        legal = "None" if kind is NO_ACTION else kind.describe()
        return RunFailed(
            f"The policy {policy.name} of group {policy.group!r} returned {what}. It must return "
            f"{len(members.agents)} action(s), each {legal}."
        )


def _learns(policy: Policy) -> bool:
    return type(policy).learn is not Policy.learn or isinstance(policy, ModelPolicy)


def _in_range(actions: Array, low: float, high: float) -> bool:
    if low == 0 and actions.dtype.kind == "i":  # Unsigned, a negative one is the largest.
        return bool(actions.view("<u8").max() <= high)
    return bool(low <= actions.min() and actions.max() <= high)
