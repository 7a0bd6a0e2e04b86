"""Finds the tables that a query's column names refer to, by SQL's rules of scope.

DuckDB looks in the enclosing query for a column that a subquery's table lacks. The swept columns
are stored only in `runs`, so a table must be given them before DuckDB binds the query.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

# A part of the syntax tree that DuckDB's `json_serialize_sql` gives.
Node = dict[str, Any]


class Mention(NamedTuple):
    """A place where a query names one of the sweep's tables. `offset` counts bytes."""

    table: str
    offset: int


class Reference(NamedTuple):
    """A column's name as the query spells it, and the tables in its nearest scope.

    Either these tables all have the column, and it `is_own`, or none of them has it. The name
    `skips_a_subquery` if it stands in a query of another query's result, which lacks it.
    """

    spelling: str
    is_qualified: bool
    tables: frozenset[Mention]
    is_own: bool
    skips_a_subquery: bool = False


class _Cte(NamedTuple):
    query: Node
    columns: list[str]
    ctes: Mapping[str, "_Cte"]


class _Scope(NamedTuple):
    select: Node
    ctes: Mapping[str, _Cte]


# The tables that could supply a column, and whether each has it. None is a column of the query's.
_Found = dict[Mention | None, bool]


class Scopes:
    """One query's syntax tree. `columns` has the lower-case columns of the sweep's tables."""

    def __init__(self, tree: Node, columns: Mapping[str, Collection[str]]) -> None:
        self._tree = tree
        self._columns = columns
        self._results: dict[tuple[int, str], _Found] = {}

    def nodes(self, kind: str) -> Iterator[Node]:
        """Yield the nodes of one type, such as JOIN."""
        return (node for node, _ in self._walk() if node.get("type") == kind)

    def references(self, is_wanted: Callable[[str], bool]) -> Iterator[Reference]:
        """Yield the wanted names, but for those that the query itself defines."""
        for node, scopes in self._walk():
            if node.get("class") != "COLUMN_REF" or not is_wanted(node["column_names"][-1]):
                continue
            *path, spelling = node["column_names"]
            qualifier = path[-1].lower() if path else ""
            skips = False
            for select, ctes in reversed(scopes):
                found = self._in_source(select["from_table"], spelling.lower(), qualifier, ctes)
                is_own = any(found.values())
                if not (is_own or qualifier) and _is_alias(select, node):
                    break
                if found:
                    tables = frozenset(t for t, has in found.items() if t and has == is_own)
                    yield Reference(spelling, bool(qualifier), tables, is_own, skips)
                    break
                skips |= not qualifier and _is_derived(select["from_table"], ctes)

    def _walk(self) -> Iterator[tuple[Node, tuple[_Scope, ...]]]:
        waiting: list[tuple[Any, tuple[_Scope, ...], Mapping[str, _Cte]]] = [(self._tree, (), {})]
        while waiting:
            node, scopes, ctes = waiting.pop()
            if isinstance(node, list):
                waiting += [(child, scopes, ctes) for child in node]
            elif isinstance(node, dict):
                if "cte_map" in node:
                    ctes = _with_ctes(node, ctes)
                    defined = (ctes[entry["key"].lower()] for entry in node["cte_map"]["map"])
                    waiting += [(cte.query, scopes, cte.ctes) for cte in defined]
                if node.get("type") == "SELECT_NODE":
                    scopes = (*scopes, _Scope(node, ctes))
                yield node, scopes
                waiting += [(child, scopes, ctes) for k, child in node.items() if k != "cte_map"]

    def _in_source(
        self, source: Node, name: str, qualifier: str, ctes: Mapping[str, _Cte]
    ) -> _Found:
        """Look in what follows FROM."""
        kind, table = source["type"], source.get("table_name", "").lower()
        if kind == "JOIN":
            sides = [source["left"], source["right"]]
            if source["join_type"] in ("SEMI", "ANTI") and not qualifier:
                del sides[1]
            left, *right = (self._in_source(side, name, qualifier, ctes) for side in sides)
            return left | (right[0] if right else {})
        if kind == "PIVOT":
            return self._in_source(source["source"], name, "", ctes)
        if qualifier not in ("", source["alias"].lower() or table):
            return {}
        if name in map(str.lower, source.get("column_name_alias", [])):
            return {None: True}
        if kind == "SUBQUERY":
            return self._in_result(source["subquery"]["node"], name, ctes)
        if kind == "BASE_TABLE" and (cte := ctes.get(table)):
            renamed = name in map(str.lower, cte.columns)
            return {None: True} if renamed else self._in_result(cte.query, name, cte.ctes)
        if kind == "BASE_TABLE" and table in self._columns:
            return {Mention(table, source["query_location"]): name in self._columns[table]}
        return {}

    def _in_result(self, query: Node, name: str, ctes: Mapping[str, _Cte]) -> _Found:
        """Look among the columns that a subquery gives."""
        if (key := (id(query), name)) in self._results:
            return self._results[key]
        found: _Found = {}
        ctes = _with_ctes(query, ctes)
        for part in query.get("children") or filter(None, [query.get("left")]):
            found |= self._in_result(part, name, ctes)
        for item in query.get("select_list", []):
            if item["class"] == "STAR" and not item["columns"]:
                if name not in map(str.lower, item["exclude_list"]):
                    qualifier = item["relation_name"].lower()
                    found |= self._in_source(query["from_table"], name, qualifier, ctes)
            elif name == (item["alias"] or item.get("column_names", [""])[-1]).lower():
                found[None] = True
        self._results[key] = found
        return found


def _with_ctes(query: Node, ctes: Mapping[str, _Cte]) -> Mapping[str, _Cte]:
    for entry in query["cte_map"]["map"]:
        cte = _Cte(entry["value"]["query_node"], entry["value"]["aliases"], ctes)
        ctes = {**ctes, entry["key"].lower(): cte}
    if query["type"] == "RECURSIVE_CTE_NODE":  # It has the columns of its first part.
        ctes = {**ctes, query["cte_name"].lower(): _Cte(query["left"], query["aliases"], ctes)}
    return ctes


def _is_derived(source: Node, ctes: Mapping[str, _Cte]) -> bool:
    if source["type"] == "JOIN":
        return _is_derived(source["left"], ctes) or _is_derived(source["right"], ctes)
    return source["type"] == "SUBQUERY" or source.get("table_name", "").lower() in ctes


def _is_alias(select: Node, reference: Node) -> bool:
    """Return whether a name is one that another item of the SELECT list defines."""
    return any(
        item["alias"] == reference["column_names"][-1] and not _holds(item, reference)
        for item in select["select_list"]
    )


def _holds(item: Node, reference: Node) -> bool:
    waiting: list[Any] = [item]
    while waiting and waiting[-1] is not reference:
        node = waiting.pop()
        waiting += node.values() if isinstance(node, dict) else node if type(node) is list else ()
    return bool(waiting)
