"""A table in tidy form: with the swept values, and a column for each metric."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# The columns by which a table with `name` and `value` tells its rows apart, within a run.
_KEYS = ("step", "agent", "type")


def widened(rows: pa.Table, runs: pa.Table, swept: list[str]) -> pa.Table:
    """Return `rows` in the order of `runs` and of their steps, after their `swept` columns."""
    ids = runs["run_id"].combine_chunks()
    keys = [key for key in _KEYS if key in rows.column_names]
    ordering = pa.table({"run": pc.index_in(rows["run_id"], ids), **{k: rows[k] for k in keys}})
    order = pc.sort_indices(ordering, [(key, "ascending") for key in ordering.column_names])
    rows, ordering = rows.take(order), ordering.take(order)
    named: dict[str, pa.Array] = {}
    if {"name", "value"} <= {*rows.column_names} <= {"run_id", "name", "value", "text", *_KEYS}:
        rows, named = _pivoted(rows, ordering)
    owners = pc.index_in(rows["run_id"], ids)
    columns = {
        f"swept_{name}" if name in rows.column_names else name: runs[name].take(owners)
        for name in swept
    }
    columns |= {name: rows[name] for name in rows.column_names if name != "run_id"}
    for name, values in named.items():
        while name in (*columns, "run_id"):
            name = f"metric_{name}"
        columns[name] = values
    return pa.table(columns | {"run_id": rows["run_id"]})


def _pivoted(rows: pa.Table, ordering: pa.Table) -> tuple[pa.Table, dict[str, pa.Array]]:
    """Return one row for each of the sorted keys, and each name's values in those rows."""
    is_first = np.arange(len(rows)) == 0
    for column in (column.to_numpy() for column in ordering.columns):
        is_first[1:] |= column[1:] != column[:-1]
    place, named = is_first.cumsum() - 1, {}
    names = rows["name"].combine_chunks().dictionary_encode()
    for code, name in enumerate(names.dictionary.to_pylist()):
        source = np.full(int(is_first.sum()), -1)
        own = np.flatnonzero(names.indices.to_numpy() == code)
        source[place[own]] = own
        taken = pa.array(source, mask=source < 0)
        named[name] = rows["value"].take(taken)
        if "text" in rows.column_names and (texts := rows["text"].take(taken)).null_count < len(
            texts
        ):
            named[name] = pc.coalesce(texts, named[name].cast(pa.string()))
    kept = [name for name in rows.column_names if name in ("run_id", *_KEYS)]
    return rows.select(kept).filter(is_first), named
