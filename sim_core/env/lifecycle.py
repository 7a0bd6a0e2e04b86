"""Carries out births and deaths, and has the modules and policies follow them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from sim_core.actions import Array
from sim_core.env import per_agent
from sim_core.env.census import Census, as_agents, rows_in
from sim_core.errors import RunFailed, brief, suggest

if TYPE_CHECKING:
    from sim_core.env.world import World

# The living may grow to this many, or to `GROWTH` times the founders if that is more.
MOST_AGENTS, MOST_MODEL_AGENTS = 1_000_000, 10_000
GROWTH = 10


def rows_of_living(census: Census, agents: Array, where: str) -> Array:
    """Return the agents' rows in `alive`. Raises `RunFailed` for one that has none."""
    rows: Array = rows_in(census.alive, agents)
    for missing in agents[rows < 0][:1]:
        raise RunFailed(f"{where}: {census.why_not(missing)}")
    return rows


def spawn(world: "World", caller: Any, group: str, count: int, parents: Any) -> Array:
    """Do what `Module.spawn` promises."""
    census = world.census
    if not isinstance(group, str) or group not in census.groups:
        hint = suggest(str(group), census.groups)
        raise RunFailed(f"spawn: there is no group {brief(group)}. {hint}")
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 0:
        raise RunFailed(f"spawn takes a group and a whole number from 0, not {brief(count)}.")
    if parents is not None:
        parents = as_agents(parents, "spawn's `parents`")
        if len(parents) not in (1, count) and count:
            raise RunFailed(f"spawn has {len(parents):,} parents for {count:,} newborns.")
        for unknown in parents[(parents < 0) | (parents >= census.ever)]:
            raise RunFailed(f"spawn's `parents`: {census.why_not(unknown)}")
    if not count:
        return np.zeros(0, np.int64)
    _refuse_explosion(world, caller, group, int(count))
    _prepare(world, caller, group)
    parents = None if parents is None else np.broadcast_to(parents, count)
    parent_rows, have = None if parents is None else rows_in(census.alive, parents), census.size
    born = census.add(group, int(count), parents, world.now.step)
    world.follow_census()
    world.writes.append(
        b"born %s %s" % (group.encode(), _bytes(born if parents is None else parents))
    )
    for module in world.set_up:
        per_agent.add_rows(module, have, len(born), parent_rows)
    if policy := world.policies.get(group):
        policy.add_agents(born, parents, census.personas_of(born))
    for module in world.set_up:
        per_agent.call_hook(module, "born", born)
    return born


def remove(world: "World", caller: Any, agents: Any) -> None:
    """Do what `Module.remove` promises. Policies let go of the dead when the step ends."""
    census, dead = world.census, np.unique(as_agents(agents, "remove"))
    if not len(dead):
        return
    keep = np.ones(census.size, bool)
    keep[rows_of_living(census, dead, "remove")] = False
    names = list(census.groups)
    _prepare(world, caller, *(names[place] for place in np.unique(census.group[~keep])))
    census.drop(keep, world.now.step)
    world.follow_census()
    world.writes.append(b"died " + _bytes(dead))
    for module in world.set_up:
        per_agent.keep_rows(module, keep)
    for module in world.set_up:
        per_agent.call_hook(module, "died", dead)


def bury(world: "World") -> None:
    """Have the policies, and all that was told, let go of the dead."""
    for group, policy in world.policies.items():
        if len(living := world.census.groups[group]) == len(policy.agents):
            continue
        agents = np.asarray(policy.agents)
        policy.keep_agents(keep := rows_in(living, agents) >= 0)
        for wordings in world.told[group]:
            assert isinstance(wordings, dict)
            for agent in agents[~keep].tolist():
                wordings.pop(agent, None)


def _prepare(world: "World", caller: Any, *groups: str) -> None:
    """Refuse a change that something could not follow, and make ready for a group's first."""
    census = world.census
    if world.in_tool:
        raise RunFailed(
            "A tool cannot call spawn or remove, as they cannot be undone. Note the wish in the "
            "tool, and carry it out in advance()."
        )
    for module in () if census.changes else world.modules:
        if getattr(type(module), "fixed_population", False) is True:
            raise RunFailed(f"Agents cannot be born or die in a world with {module.name}.")
        if module is not caller:
            per_agent.refuse_stale_rows(module, census.size)
    for group in groups:
        if type(agents := census.groups[group]) is range and (policy := world.policies.get(group)):
            census.cells.update(zip(agents, policy.personas, strict=False))
            world.told[group] = [
                dict(zip(agents, [told] * len(agents) if type(told) is str else told, strict=True))
                for told in world.told[group]
            ]


def _refuse_explosion(world: "World", caller: Any, group: str, count: int) -> None:
    census, founders = world.census, sum(map(len, world.census.founders.values()))
    limits = [("agents", census.size, max(MOST_AGENTS, GROWTH * founders))]
    if group in world.model_groups:
        living = sum(len(census.groups[name]) for name in world.model_groups)
        limits.append(("model agents", living, max(MOST_MODEL_AGENTS, GROWTH * founders)))
    for noun, living, limit in limits:
        if living + count > (limit := getattr(caller, "most_agents", None) or limit):
            raise RunFailed(
                f"In step {world.now.step}, the population would grow past the limit of {limit:,} "
                f"living {noun}. To allow more, set most_agents in {type(caller).__name__}."
            )


def _bytes(agents: Array) -> bytes:
    return agents.astype("<i8").tobytes()
