"""Reads a network file, as researchers have them, into a table of links between named nodes."""

import io
import re
import warnings
from pathlib import PurePath
from typing import Any, NamedTuple

from sim_core.errors import InputError, brief
from sim_core.experiment import tables
from sim_core.experiment.headers import Rows, header_position
from sim_core.experiment.json_rows import is_json
from sim_core.experiment.spec import Table
from sim_core.experiment.text import read_text

_GRAPH_FORMATS = {
    ".gml": "GML",
    ".graphml": "GraphML",
    ".xml": "GraphML",
    ".gexf": "GEXF",
    ".net": "Pajek",
    ".adjlist": "an adjacency list",
}
_SOURCE = re.compile(r"(source|src|from|sender|ego)_?(node)?_?(id|name)?")
_TARGET = re.compile(r"(target|tgt|dst|dest|destination|to|receiver|alter)_?(node)?_?(id|name)?")
_NODE_HEADER = re.compile(
    r"((node|vertex|id|name|person|user|agent|actor|member|student|author|friend|contact"
    r"|neighbou?r|follow(er|ed|ee)|[uvij])_?)+[12ab]?"
)
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.I)
_ZERO = re.compile(r"0+([.,]0*)?")
# A spreadsheet's error, such as #N/A, is no comment.
_COMMENT_LINE = re.compile(r"^[ \t]*(#(?!N/A\b|[A-Z/0]{3,6}[!?])|%|//).*", re.M)
# A remark after a link, or the attributes that networkx writes there.
_AFTER_LINK = re.compile(r"[ \t](#[ \t].*|\{('[^{\n]*)?\})$", re.M)
_WEIGHTLESS = re.compile(r"^(\S+) (\S+) \{[^{\n]*?'weight': 0(\.0)?[,}].*", re.M)


class Links(NamedTuple):
    """A table with `source` and `target`, and `type` if the file says that it is directed.

    A node that a file declares is a link to itself. `lines` has each row's, where they are known.
    """

    table: Table
    lines: list[int]


def read_network(content: bytes, source: str, encoding: str | None) -> tuple[Links, list[str]]:
    """Return the links and any notices. Raises `InputError` naming `source` and the line."""
    if tables.is_workbook(content, source):
        notices: list[str] = []
        return _edge_list(tables.workbook_rows(content, source, notices), source, notices), notices
    text, notices = read_text(content, source, encoding)
    if kind := _GRAPH_FORMATS.get(PurePath(source).suffix.lower()):
        return _graph_file(text, kind, source, notices), notices
    if is_json(text, source):
        return _edge_list(tables.json_rows(text, source), source, notices), notices
    if re.search(r" \{'[^{\n]*\}$", text, re.M):
        notices.append(f"{source}: the links' attributes are not used.")
    text = _WEIGHTLESS.sub(r"\1 \1\n\2 \2", text)
    text = _AFTER_LINK.sub("", _COMMENT_LINE.sub("", text))
    rows, delimiter = tables.text_rows(text, source)
    if 2 * sum(len(cells) > 1 for _, cells in rows) <= len(rows):
        spaced = re.sub(r"(?<![ \t])[ \t]+$", "", text, flags=re.M).replace("\t", " ")
        rows, delimiter = tables.split(spaced, " ", source, strict=True), " "
    return _edge_list(rows, source, notices, headed=delimiter not in " \t"), notices


def _edge_list(rows: Rows, source: str, notices: list[str], *, headed: bool = True) -> Links:
    """Read rows that may have a header. If they are `headed`, files of their kind mostly do."""
    named = next((at for at, (_, cells) in enumerate(rows[:20]) if _ends_in(cells)), None)
    start = header_position(rows) if named is None else named
    if start and not all(" " in "".join(cells) for _, cells in rows[:start]) and named is None:
        start = 0  # A title has words. This is rather a link that lacks an end.
    rows = rows[start:]
    _refuse_matrix(rows, source)
    has_header = named is not None or (bool(rows) and _starts_with_header(rows, source, headed))
    if not (body := rows[has_header:]):
        raise InputError(f"{source}: the file has no links.")
    if has_header:
        names = list(map(tables.column_name, rows[0][1]))
    else:
        names = ["source", "target", *(f"column {n + 1}" for n in range(2, len(body[0][1])))]
    ends = _ends_in(names) or _likely_ends(names, f"{source}:{rows[0][0]}")
    if len(ends) < 2:
        raise InputError(f"{source}:{rows[0][0]}: a link needs two columns, source and target.")
    if named is None and has_header:
        notices.append(
            f"{source}: {names[ends[0]]} is the source, and {names[ends[1]]} the target."
        )
    for line, cells in body:
        if any(cells[len(names) :]) or not all("".join(cells[at : at + 1]) for at in ends):
            raise InputError(
                f"{source}:{line}: {brief(cells)} is no link. Each line needs a source and a "
                "target, and no more columns than the first."
            )
        cells += [""] * (len(names) - len(cells))
    return _links(names, ends, body, source, notices)


def _links(names: list[str], ends: list[int], body: Rows, source: str, notices: list[str]) -> Links:
    weight = names.index("weight") if "weight" in names else None
    if weight is not None:
        unlinked = [cells for _, cells in body if _ZERO.fullmatch(cells[weight])]
        if unlinked:
            notices.append(f"{source}: {len(unlinked):,} links of weight 0 link nobody.")
        for cells in unlinked:
            cells[ends[1]] = cells[ends[0]]
    kinds = [cells[names.index("type")].lower() if "type" in names else "" for _, cells in body]
    used = {*ends, names.index("type") if "directed" in kinds else -1}
    if unused := [name for at, name in enumerate(names) if name and at not in used]:
        notices.append(f"{source}: all links count alike, so {', '.join(unused)} is not used.")
    # pandas writes whole numbers as 4.0 in a frame that has weights.
    pairs = [[re.sub(r"^(\d+)\.0+$", r"\1", cells[at]) for at in sorted(ends)] for _, cells in body]
    columns, lines = ["source", "target"][:: 1 if ends[0] < ends[1] else -1], [n for n, _ in body]
    if "directed" not in kinds:
        return Links(Table(columns, pairs), lines)
    mutual = [at for at, kind in enumerate(kinds) if kind == "undirected"]
    pairs += [pairs[at][::-1] for at in mutual]
    rows = [[*pair, "directed"] for pair in pairs]
    return Links(Table([*columns, "type"], rows), lines + [lines[at] for at in mutual])


def _ends_in(header: list[str]) -> list[int]:
    """Return the positions of the source and the target, if a header names both."""
    names = list(map(tables.column_name, header))
    if "source" in names and "target" in names:
        return [names.index("source"), names.index("target")]
    found = [[at for at, n in enumerate(names) if end.fullmatch(n)] for end in (_SOURCE, _TARGET)]
    return [first for first, *_ in found] if all(found) else []


def _likely_ends(names: list[str], place: str) -> list[int]:
    """Return the ends' positions under a header that names neither a source nor a target."""
    columns = [at for at, name in enumerate(names) if name and name != "weight"]
    if len(columns) > 2:
        columns = [at for at in columns if names[at] != "id" and _NODE_HEADER.fullmatch(names[at])]
        if len(columns) != 2:
            raise InputError(f"{place}: name the two columns that hold a link source and target.")
    return columns


def _starts_with_header(rows: Rows, source: str, headed: bool) -> bool:
    (line, first), below = rows[0], [cells for _, cells in rows[1:]]
    if len(first) < 2 or any(map(_NUMBER.fullmatch, first)):
        return False
    if not {*first[:2]}.isdisjoint(cell for cells in below for cell in cells[:2]):
        return False
    has_numbers = any(all(map(_NUMBER.fullmatch, of)) for of in zip(*below, strict=False))
    if has_numbers or all(_NODE_HEADER.fullmatch(tables.column_name(c)) for c in first[:2]):
        return True
    if headed:
        raise InputError(
            f"{source}:{line}: {brief(first)} may be a header or a link. Start the file with the "
            "header source,target."
        )
    return False


def _refuse_matrix(rows: Rows, source: str) -> None:
    cells = [of for _, of in rows]
    if len(cells) < 3 or len(cells[0]) < 3:
        return
    labelled = cells[0][1:] == [of[0] for of in cells[1:]]
    square = cells[len(cells) > len(cells[0]) :]
    bare = all(
        len(of) == len(square) and _ZERO.fullmatch(of[at]) for at, of in enumerate(square)
    ) or (len(square) == len(cells[0]) and {c for of in square for c in of} <= {"0", "1"})
    if labelled or bare:
        raise InputError(
            f"{source}:{rows[0][0]}: this looks like an adjacency matrix. Give one link to a "
            "line, as networkx.write_edgelist does, or GML or GraphML."
        )


def _graph_file(text: str, kind: str, source: str, notices: list[str]) -> Links:
    try:
        with warnings.catch_warnings(action="ignore"):
            graph = _parsed(text, kind)
    except Exception as error:  # networkx has no one error for a file that it cannot read.
        at = re.search(r"at \((\d+), \d+\)|line (\d+), column", str(error))
        place = f"{source}:{at[1] or at[2]}" if at else source
        reason = str(error).partition("\n")[0][:200]
        raise InputError(f"{place}: this cannot be read as {kind}: {reason}.") from None
    if not graph:
        raise InputError(f"{source}: the file has no nodes.")
    names = {node: str(node) for node in graph}
    for attribute in ("label", "name"):
        given = {node: str(name) for node, name in graph.nodes(data=attribute) if name is not None}
        if len({*given.values()} - {""}) == len(graph):
            names = given
    links = list(graph.edges(data=True))
    if unused := sorted({str(key) for *_, data in links for key in data} - {"id"}):
        notices.append(f"{source}: all links count alike, so {', '.join(unused)} is not used.")
    pairs = [[names[one], names[other]] for one, other, data in links if data.get("weight") != 0]
    if len(pairs) < len(links):
        notices.append(f"{source}: {len(links) - len(pairs):,} links of weight 0 link nobody.")
    rows = [[name, name] for name in names.values()] + pairs
    if graph.is_directed():
        return Links(Table(["source", "target", "type"], [[*r, "directed"] for r in rows]), [])
    return Links(Table(["source", "target"], rows + [pair[::-1] for pair in pairs]), [])


def _parsed(text: str, kind: str) -> Any:
    import networkx as nx

    match kind:
        case "GML":
            return nx.parse_gml(text, label=None)
        case "GraphML":
            return nx.parse_graphml(text)
        case "GEXF":
            return nx.read_gexf(io.StringIO(text))
        case "Pajek":
            return nx.parse_pajek(text.strip())
    return nx.parse_adjlist(filter(str.strip, text.split("\n")))
