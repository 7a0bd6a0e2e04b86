"""The part of a checkpoint that is a world's and its policies'. Its keys are part of the format."""

from typing import Any

import msgspec

from sim_core.env.world import World
from sim_core.store.records import Counts


def state_of(world: World) -> dict[str, Any]:
    """Return the state between two steps, without copying it."""
    return {
        "counts": msgspec.to_builtins(world.counts),
        "modules": [(module.rng, module.get_state()) for module in world.modules],
        "templates": world.asker and world.asker.templates,
        "streams": list(world.group_streams.values()),
        "told": world.told,
        "lines": world.talk.lines,
        "census": world.census.get_state(),
        "policies": [policy.get_state() for policy in world.policies.values()],
    }


def restore(world: World, state: dict[str, Any]) -> None:
    """Bring a world that is set up, and whose events so far are repeated, to a `state_of`.

    A checkpoint of an earlier release may lack the keys that are read with `get`.
    """
    census, policies = world.census, world.policies
    census.set_state(state.get("census"))
    for group, policy in policies.items():
        if not isinstance(agents := census.groups[group], range):
            policy.agents, policy.personas = agents, census.personas_of(agents)
    world.follow_census()
    world.counts = msgspec.convert(state.get("counts", {}), Counts)
    world.talk.restart(state.get("lines"))
    for module, (rng, own) in zip(world.modules, state["modules"], strict=True):
        module.rng = rng
        module.set_state(own)
    if world.asker:
        world.asker.templates = state["templates"] or world.asker.templates
    for policy, own in zip(policies.values(), state["policies"], strict=True):
        policy.set_state(own)
    world.group_streams = dict(zip(policies, state["streams"], strict=True))
    world.told = state.get("told", world.told)
    # What restoring has recorded was recorded the first time.
    world.sink.take()
    world.writes.clear()
    world.payments.clear()
