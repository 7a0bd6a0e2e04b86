"""A run's groups of agents: asks each policy, and joins their answers into one checked batch."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from sim_core.actions import NO_ACTION, ActionType, Array, are_legal
from sim_core.env.dialogue import Dialogue
from sim_core.env.world import World
from sim_core.errors import RunFailed, brief
from sim_core.policies.model_policy import (
    ModelPolicy,
    reflections,
)
from sim_core.policies.policy import Decisions, Observations, Outcomes, Policy, Status
from sim_core.resolve.builder import RunBuilder
from sim_core.resolve.components import ComponentConfig

# Up to this many values, Python finds the extremes sooner than NumPy does.
_FEW = 64
_ARRAY = np.ndarray


@dataclass(slots=True)
class GroupSlice:
    """One group's present `agents`: their `rows` in an observation, and their `span` in a batch."""

    group: int
    agents: Array
    rows: slice | Array
    span: slice
    shape: tuple[int, ...]


class ActiveAgents:
    """The agents that take part in a step. A run in which nobody comes or goes needs only one."""

    def __init__(self, groups: Sequence[range], present: Array | None = None) -> None:
        self.present = present
        self.agents = np.arange(groups[-1].stop) if present is None else np.flatnonzero(present)
        self.agents.flags.writeable = False
        edges = np.searchsorted(self.agents, [0, *(group.stop for group in groups)]).tolist()
        self.by_group = []
        for index, span in enumerate(map(slice, edges, edges[1:])):
            if len(agents := self.agents[span]):
                rows = span if present is None else agents
                self.by_group.append(GroupSlice(index, agents, rows, span, agents.shape))
        self.group = np.repeat(np.arange(len(groups), dtype=np.int32), np.diff(edges))
        self.all_ok = bytes(len(self.agents))
        self.hash = xxhash.xxh3_128_digest(self.agents.astype("<i8").tobytes())


@functools.lru_cache(maxsize=1)
def all_agents(groups: tuple[range, ...]) -> ActiveAgents:
    """Return all agents of these groups, as one object for runs that follow each other."""
    return ActiveAgents(groups)


class Population:
    """The policies of a run, each with its random stream. `learning` names those that learn."""

    def __init__(self, builder: RunBuilder, world: World, replicate: int) -> None:
        self.policies = world.policies = builder.new_policies(world, replicate)
        self.groups = list(builder.groups)
        self.learning = {name for name, policy in self.policies.items() if _learns(policy)}
        self._builder, self._world, self._replicate = builder, world, replicate
        self._n_agents = builder.n_agents
        self._members = [*self.policies.items()]
        self._take_up(builder.action_type)

    def swap(self, group: str, config: ComponentConfig[Policy]) -> None:
        """Give a group a new policy, which keeps its personas, its stream and what it was told."""
        policy = self._builder.new_policy(
            config, group, self._world, self._replicate, self._action_type
        )
        if not isinstance(policy, ModelPolicy):
            self._world.told[group].clear()
        self.policies.add(group, policy, override=True)
        self._members = [*self.policies.items()]
        (self.learning.add if _learns(policy) else self.learning.discard)(group)

    def follow_action_type(self, world: World) -> None:
        """Take up the range of actions that an event may have changed."""
        if world.actor and (action_type := world.actor.action_type()):
            self._take_up(action_type)
            for policy in self.policies.values():
                policy.action_type = action_type

    def decide(self, step: int, active: ActiveAgents, fields: Mapping[str, Any]) -> list[Any]:
        """Return what the policy of each group answers."""
        # `forward_exploration` does the same, but its dicts would show in a small step.
        count, answers = self._n_agents, []
        for members in active.by_group:
            group, policy = self._members[members.group]
            seen = Observations(step, members.agents, members.rows, count, fields)
            answers.append(policy.decide(seen, self._world.group_streams[group]))
        return answers

    def join(self, active: ActiveAgents, answers: Sequence[Any]) -> tuple[Array, Array | None]:
        """Return everyone's action, and status unless all are `OK`. Raises `RunFailed`."""
        kind, status, parts = self._action_type, None, []
        dtype, each = kind.dtype, kind.shape
        for members, answer in zip(active.by_group, answers):  # noqa: B905  (`strict` triples its cost)
            if type(answer) is not _ARRAY or answer.dtype is not dtype:
                answer, statuses = self._convert(members, answer)
                answer = answer.astype(dtype, copy=False)
                if statuses is not None and statuses.any():
                    status = np.zeros(len(active.agents), np.uint8) if status is None else status
                    status[members.span] = statuses
            if answer.shape != members.shape + each:
                raise self._broken(members, f"an array of shape {answer.shape}")
            parts.append(answer)
        actions = np.concatenate(parts) if parts else np.empty((0, *each), dtype)
        taken = actions if status is None else actions[status < Status.INVALID]
        low, high = self._range
        if not each and len(taken) <= _FEW:
            for action in taken.tolist():
                if not low <= action <= high:
                    raise self._illegal(active, actions, status)
        elif not (are_legal(taken, kind).all() if each else _in_range(taken, low, high)):
            raise self._illegal(active, actions, status)
        return actions, status

    def learn(
        self, step: int, active: ActiveAgents, actions: Array, status: Array | None, rewards: Array
    ) -> list[Dialogue[None]]:
        """Tell the policies what came of their decisions, and return model agents' reflections."""
        batch = {}
        for members in active.by_group:
            if (group := self.groups[members.group]) in self.learning:
                agents, span = members.agents, members.span
                acted = (
                    np.ones(len(agents), bool) if status is None else status[span] < Status.INVALID
                )
                own = actions[span].copy()
                batch[group] = Outcomes(step, agents, own, acted, rewards[span].copy())
        self.policies.forward_train(batch)
        pending = []
        for group, policy in self._members:
            if isinstance(policy, ModelPolicy):
                present = active.present
                absent = () if present is None else (a for a in policy.agents if not present[a])
                pending += reflections(policy, batch.get(group), absent)
        return pending

    def _take_up(self, kind: ActionType) -> None:
        self._action_type = kind
        self._range = kind.low, kind.high

    def _convert(self, members: GroupSlice, answer: Any) -> tuple[Array, Array | None]:
        dtype, count, status = self._action_type.dtype, len(members.agents), None
        if isinstance(answer, Decisions):
            answer, status = (
                np.where(answer.status < Status.INVALID, np.transpose(answer.actions), 0).T,
                answer.status,
            )
        if type(answer) is np.ndarray and answer.dtype.kind in "biuf":
            if answer.dtype == dtype or (answer.dtype.kind in "biu" and answer.itemsize < 8):
                return answer, status
            with np.errstate(invalid="ignore"):
                converted = answer.astype(dtype)
            if not np.array_equal(converted, answer, equal_nan=answer.dtype.kind == "f"):
                raise self._broken(members, brief(answer[converted != answer][0].item()))
            return converted, status
        if isinstance(answer, np.ndarray):
            answer = answer.tolist()  # Labels, or a masked array, whose gaps become None.
        if not isinstance(answer, list | tuple) or len(answer) != count:
            raise self._broken(members, brief(answer))
        actions = np.zeros((count, *self._action_type.shape), dtype)
        status = np.zeros(count, np.uint8) if status is None else status
        for row, action in enumerate(answer):
            if action is None:
                status[row] = Status.IDLE
                continue
            if self._action_type is NO_ACTION:
                raise self._broken(members, brief(action))
            try:
                actions[row] = self._action_type.encode(action)
            except ValueError:
                raise self._broken(
                    members, f"{brief(action)} for agent {members.agents[row]}"
                ) from None
        return actions, status

    def _illegal(self, active: ActiveAgents, actions: Array, status: Array | None) -> RunFailed:
        wrong = ~are_legal(actions, self._action_type)
        first = np.flatnonzero(wrong if status is None else wrong & (status < Status.INVALID))[0]
        members = next(members for members in active.by_group if first < members.span.stop)
        return self._broken(members, f"{actions[first]} for agent {active.agents[first]}")

    def _broken(self, members: GroupSlice, what: str) -> RunFailed:
        policy = self.policies[self.groups[members.group]]
        legal = "None" if self._action_type is NO_ACTION else self._action_type.describe()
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


def with_bystanders(
    groups: Iterable[range],
    active: ActiveAgents,
    actions: Array,
    status: Array | None,
    rewards: Array,
) -> tuple[ActiveAgents, Array, Array | None]:
    """Return the step's agents, actions and status, with the absent who were paid as idle."""
    assert active.present is not None
    involved = active.present | (abs(rewards) > 0)  # Which NaN is not.
    if np.count_nonzero(involved) == len(active.agents):
        return active, actions, status
    wider, took_part = ActiveAgents(list(groups), involved), active.present[involved]
    all_actions = np.zeros((len(took_part), *actions.shape[1:]), actions.dtype)
    all_actions[took_part] = actions
    all_status = np.full(len(took_part), Status.IDLE, np.uint8)
    all_status[took_part] = Status.OK if status is None else status
    return wider, all_actions, all_status
