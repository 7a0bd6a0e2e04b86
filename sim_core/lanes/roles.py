"""Decides which of a PettingZoo env's agents each group plays."""

import itertools
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from sim_core.errors import InputError


def in_order_of_groups(
    names: Sequence[str], groups: Mapping[str, range], plays: Mapping[str, Sequence[str]]
) -> list[int]:
    """Return each agent's position in `names`. Raises `InputError`.

    A group plays what its patterns in `plays` match, or else what its name does. The other groups
    take the rest in order.
    """
    listed = ", ".join(names[:20])
    wanted: dict[str, list[int]] = {}
    for group, agents in groups.items():
        for pattern in plays.get(group, ()):
            if not any(_matches(name, pattern) for name in names):
                raise InputError(f"{group} plays {pattern!r}, but the env's agents are {listed}.")
        if group in plays:
            wanted[group] = [
                n for n, name in enumerate(names) if any(_matches(name, p) for p in plays[group])
            ]
        elif len(agents) < len(names) and (
            own := [n for n, name in enumerate(names) if group.lower() in _group_names(name)]
        ):
            wanted[group] = own
    if all({*groups[group]} <= {*own} for group, own in wanted.items()):
        return list(range(len(names)))
    free, taken = dict.fromkeys(range(len(names))), {}
    # The choosiest groups go first, so that a wide pattern leaves them theirs.
    for group in sorted(groups, key=lambda group: len(wanted.get(group, [*names, ""]))):
        count = len(groups[group])
        taken[group] = [*itertools.islice((n for n in wanted.get(group, free) if n in free), count)]
        if len(taken[group]) < count:
            raise InputError(
                f"the group {group} has {count} agents, but {len(taken[group])} that it could play "
                f"by {'`plays`' if group in plays else 'its name'} are left of {listed}. "
                "Change its count, or say whom it plays, as in plays: 'NAME_*'."
            )
        for position in taken[group]:
            del free[position]
    return [position for group in groups for position in taken[group]]


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _group_names(agent: str) -> set[str]:
    """Return the names of a group that is meant to play `agent`: adversary_0 is of adversaries."""
    kind = re.sub(r"[-_ ]?\d+$", "", agent.lower())
    return {agent.lower(), kind, f"{kind}s", f"{kind}es", re.sub("y$", "ies", kind)}
