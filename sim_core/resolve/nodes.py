"""Decides which agent each node of a network file is."""

import re
from collections.abc import Sequence
from typing import Any

from sim_core.errors import InputError, brief, suggest
from sim_core.experiment.document import KeyPath
from sim_core.experiment.mistakes import ConfigError, dotted
from sim_core.experiment.spec import GroupSpec
from sim_core.resolve.data_files import DataFiles
from sim_core.worlds.network import NUMBERINGS, agents_of_nodes, is_number, nodes_in

_ID_COLUMN = re.compile(r"(.*_)?(id|node|name|label)")


def network_parameters(
    given: dict[str, Any], groups: Sequence[GroupSpec], files: DataFiles, at: KeyPath
) -> dict[str, Any]:
    """Return a network's parameters with its file read, and what that leaves open settled.

    Raises `ConfigError` or `InputError`.
    """
    name, key, links = files.network(given["edges"], (*at, "edges"))
    count, nodes = sum(group.count for group in groups), nodes_in(links.table)
    columns, chosen = _persona_columns(groups, files), given.get("nodes")
    if chosen is None:
        chosen, notice = _likeliest(nodes, count, columns, at)
        if files.numberings.setdefault(key, chosen) != chosen:
            raise ConfigError(
                at,
                f"{dotted(at)}: the conditions would match the nodes of {name} to agents in two "
                f"ways. Give nodes: {files.numberings[key]} or nodes: {chosen}.",
            )
        if notice:
            files.notice(f"{name}: {notice}")
    how = chosen
    if isinstance(chosen, str) and chosen not in NUMBERINGS:
        chosen = _column(chosen, columns, groups, (*at, "nodes"))
    elif isinstance(chosen, list):
        chosen = list(map(str, chosen))
    if isinstance(chosen, str | list):
        known = agents_of_nodes(nodes, chosen, count)
        for row, cells in enumerate(links.table.rows):
            for node in (node for node in cells[:2] if node not in known):
                place = f"{name}:{links.lines[row]}" if links.lines else name
                problem = _why_unknown(node, how, chosen, len(nodes), count)
                raise InputError(f"{place}: edges names {brief(node)}, but {problem}")
    directed = {"directed": True} if "type" in links.table.columns else {}
    return directed | given | {"edges": key, "nodes": None if chosen == "from_0" else chosen}


def _persona_columns(groups: Sequence[GroupSpec], files: DataFiles) -> dict[str, list[str]]:
    """Return each column of the persona files by agent. A sampled group gives all its rows."""
    columns: dict[str, list[str]] = {}
    first = 0
    for group in groups:
        personas = group.personas or {}
        if group.count and personas.get("file"):
            table = files.tables[personas["file"]]
            rows = table.rows if personas.get("sample") else table.rows[: group.count]
            for position, name in enumerate(table.columns):
                cells = columns.setdefault(name, [])
                cells += [""] * (first - len(cells)) + [row[position] for row in rows]
        first += group.count
    return columns


def _likeliest(
    nodes: list[str], count: int, columns: dict[str, list[str]], at: KeyPath
) -> tuple[str, str]:
    """Return the value of `nodes` that the file suggests, and what the user should know of it."""
    numbers = list(map(int, nodes)) if all(map(is_number, nodes)) else []
    shared = {
        name: len({*nodes} & {*cells})
        for name, cells in columns.items()
        if not numbers or _ID_COLUMN.fullmatch(name)
    }
    best = [name for name, size in shared.items() if size and size == max(shared.values())]
    if numbers and max(numbers) < count:
        if best and any(columns[best[0]][int(n) : int(n) + 1] != [n] for n in nodes):
            return "from_0", f"nodes are agents' numbers. If they are not, give nodes: {best[0]}."
        unlinked = "agent 0 has no links. If the file counts from 1, give nodes: from_1."
        return "from_0", unlinked if min(numbers) > 0 else ""
    if len({tuple(columns[name]) for name in best}) > 1:
        message = f"{' and '.join(best)} of the personas may name the nodes. Give one as `nodes`."
        raise ConfigError(at, f"{dotted(at)}: {message}")
    if best:
        return best[0], f"nodes are matched to agents by the personas' column {best[0]}."
    if numbers and min(numbers) > 0 and max(numbers) == count:
        return "from_1", "the file counts from 1, so its node 1 is agent 0."
    if numbers and min(numbers) <= count:
        return "from_0" if min(numbers) == 0 else "from_1", ""
    if not numbers and 2 * sum(map(is_number, nodes)) > len(nodes):
        return "from_0", ""  # A word among numbers is a slip, which is refused with its line.
    order = "by their numbers" if numbers else "as they first appear"
    rest = f" The last {count - len(nodes):,} agents have no links." * (count > len(nodes))
    return "in_order", f"nodes become agents {order}: see agents.network_node.{rest}"


def _column(
    name: str, columns: dict[str, list[str]], groups: Sequence[GroupSpec], at: KeyPath
) -> list[str]:
    if name not in columns:
        hint = suggest(name, [*NUMBERINGS, *columns])
        raise ConfigError(at, f"{dotted(at)}: no persona file has a column {brief(name)}. {hint}")
    if any(group.personas and group.personas.get("sample") for group in groups):
        raise ConfigError(
            at,
            f"{dotted(at)}: sampled personas differ by replicate, so their {name} cannot name the "
            "nodes. Remove `sample`, or give nodes: in_order.",
        )
    return columns[name]


def _why_unknown(node: str, how: Any, chosen: str | list[str], nodes: int, count: int) -> str:
    if isinstance(chosen, list):
        which = f"no persona has that {how}" if isinstance(how, str) else "`nodes` lacks it"
        return f"{which}. {suggest(node, filter(None, chosen[:1000]))}"
    if chosen == "in_order":
        return f"the file has {nodes:,} nodes for {count:,} agents."
    span = f"0 to {count - 1}" if chosen == "from_0" else f"1 to {count}, counted from 1"
    hint = " If its numbers are mere names, give nodes: in_order." if nodes <= count else ""
    return f"agents are {span}. The file has {nodes:,} nodes.{hint}"
