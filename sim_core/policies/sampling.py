"""`sampling: probabilities`: agents with the same prompt share a call, and each draws its label."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeGuard

import numpy as np
from numpy.random import Generator
from pydantic import Field

from sim_core.actions import NO_ACTION, Array, Choice
from sim_core.errors import RunFailed
from sim_core.policies.generation import Generation, wording_for
from sim_core.policies.kinds import kinds_by, numbered
from sim_core.policies.masks import LegalActions, legal_actions, mask_of
from sim_core.policies.model_policy import ModelPolicy
from sim_core.policies.offers import MOST_LABELS, labels_of, offer_of
from sim_core.policies.policy import (
    Decisions,
    Observations,
    Outcomes,
    PendingBatch,
    PendingDecisions,
    Status,
)
from sim_core.policies.poll import NOT_ASKED, REFUSED, Poll
from sim_core.policies.shared_memory import SharedMemory

NEEDS_LABELS = f"`sampling: probabilities` needs up to {MOST_LABELS} labels or whole numbers"


class SamplingPolicy(ModelPolicy):
    """A model policy that can draw labels from their probabilities, in place of `choose`.

    Its `templates` must then be the same for all agents with the same past in `shared_memory`.
    """

    __slots__ = ("_persona_kinds",)  # Worked out from the personas, and so not state.
    _persona_kinds: tuple[object, Array]

    fixed = (*ModelPolicy.fixed, "sampling")

    sampling: Literal["replies", "probabilities"] = "replies"
    max_outside: Annotated[float, Field(ge=0, le=1)] = 0.5

    descriptions = {
        "sampling": (
            "Whether each agent gets a reply of its own, or a draw from the model's probabilities"
        ),
        "max_outside": "The largest share of the model's probability that may lie on no label",
    }

    def remember_step(self, outcomes: Outcomes | None) -> None:
        """Take in a step for all agents at once, in place of `reflect`."""
        raise NotImplementedError

    def shuffles_labels(self) -> bool:
        """Return whether each decision offers the labels in an order of its own."""
        return False

    def check(self) -> None:
        if not draws_labels(self):
            return
        if self.action_type is not NO_ACTION and not labels_of(self.action_type):
            raise ValueError(f"{NEEDS_LABELS}, but the action is {self.action_type.describe()}")
        if self.tools:
            raise ValueError("with `sampling: probabilities` agents share calls, and use no tools")

    def checked_setup(self) -> None:
        if draws_labels(self):
            self.shared_memory = SharedMemory()
            self._persona_kinds = None, np.zeros(0)
        super().checked_setup()

    def decide(self, seen: Observations, rng: Generator) -> PendingDecisions | PendingBatch:
        if not draws_labels(self):
            return super().decide(seen, rng)
        generation = self._generation = Generation(self, lambda: seen)
        generation.read_the_world()
        return PendingBatch(_decisions(self, generation, seen, rng))


def draws_labels(policy: object) -> TypeGuard[SamplingPolicy]:
    """Return whether a policy has `sampling: probabilities`."""
    return isinstance(policy, SamplingPolicy) and would_draw_labels(type(policy), policy)


def would_draw_labels(cls: type[Any], params: Any) -> bool:
    """Return whether a class has `sampling: probabilities` with these parameters."""
    return issubclass(cls, SamplingPolicy) and params.sampling == "probabilities"


def prompted_alike_by(policy: SamplingPolicy, agents: Array) -> list[Array]:
    """Return columns such that those of `agents` that agree in all of them have the same prompt."""
    if not len(agents) or any(map(policy.templates(int(agents[0])).reads, ("agent", "seen"))):
        return [agents]
    world = policy.world
    columns = [policy.shared_memory.places_of(agents), *world.alike_by(agents)]
    if policy.personas:
        if policy._persona_kinds[0] is not policy.personas:  # Births and deaths replace the list.
            kinds = numbered(tuple(persona.items()) for persona in policy.personas)
            policy._persona_kinds = policy.personas, kinds
        columns.append(policy._persona_kinds[1][policy.rows_of(agents)])
    for told in world.told.get(policy.group, ()):
        if not isinstance(told, str):
            columns.append(numbered(wording_for(told, a, policy.agents) for a in agents.tolist()))
    return columns


def shuffled_places(labels: Sequence[Any], count: int, rng: Generator) -> Array:
    """Return `count` rows, each with the labels' positions in a random order."""
    return rng.permuted(np.tile(np.arange(len(labels), dtype=np.int8), (count, 1)), axis=1)


async def _decisions(
    policy: SamplingPolicy, generation: Generation, seen: Observations, rng: Generator
) -> Decisions:
    kind, count = policy.action_type, len(seen)
    if kind is NO_ACTION:
        return Decisions(np.zeros(count, np.int64), np.full(count, Status.IDLE, np.uint8))
    labels, columns = labels_of(kind), prompted_alike_by(policy, seen.agents)
    masks = mask_of(seen, kind) if "action_mask" in seen else None
    orders = shuffled_places(labels, count, rng) if policy.shuffles_labels() else None
    columns += [column for rows in (masks, orders) if rows is not None for column in rows.T]
    kinds, poll = kinds_by(columns, count), Poll(generation, labels, policy.max_outside)
    places = []
    for row, size in zip(kinds.first.tolist(), kinds.sizes.tolist(), strict=True):
        agent = int(seen.agents[row])
        shown = kind if orders is None else Choice(labels[place] for place in orders[row])
        legal = LegalActions(shown) if masks is None else legal_actions(masks[row], kind, shown)
        if legal.allowed == ():
            places.append(NOT_ASKED)
        else:
            places.append(poll.add(agent, size, policy.templates(agent), offer_of(legal)))
    drawn = await poll.draw(np.array(places, np.int64)[kinds.of], rng)
    return _with_status(policy, seen, drawn)


def _with_status(policy: SamplingPolicy, seen: Observations, drawn: Array) -> Decisions:
    kind, refused = policy.action_type, drawn == REFUSED
    actions = np.maximum(drawn, 0) + int(kind.low)
    status = np.where(drawn == NOT_ASKED, Status.IDLE, Status.OK).astype(np.uint8)
    if policy.on_invalid == "fail" and refused.any():
        raise RunFailed(
            f"The model refused agent {seen.agents[refused][0]}'s prompt in step {seen.step}, "
            "and on_invalid is fail."
        )
    if isinstance(policy.on_invalid, dict):
        actions[refused], status[refused] = (
            kind.encode(policy.on_invalid["action"]),
            Status.FALLBACK,
        )
    else:
        status[refused] = Status.INVALID
    return Decisions(actions, status)
