"""What `query`, `compare` and `sensitivity` print."""

import io
import os
import shutil
import tempfile
from typing import TYPE_CHECKING, Any, TextIO

import pyarrow as pa

from sim_core.analysis.exports import plain_rows, write_csv, write_json
from sim_core.errors import InputError
from sim_core.experiment.paths import show
from simsweep.cli.output import harmless
from simsweep.cli.pages import MOST_ROWS, grid, rest, wrapped

if TYPE_CHECKING:
    from sim_core.analysis.comparison import Comparison
    from sim_core.analysis.sensitivity import Sensitivity

NOTHING = "-"


def rows_page(rows: pa.RecordBatchReader) -> str:
    """Return the first rows of a query's result. A single value is shown whole."""
    names, shown, total = rows.schema.names, list[tuple[Any, ...]](), 0
    for batch in rows:
        shown += plain_rows(batch.slice(0, MOST_ROWS - len(shown)))
        total += len(batch)
    if (total, len(names)) == (1, 1) and isinstance(shown[0][0], str):
        return f"{names[0]}\n{shown[0][0]}"
    return grid(names, shown) + rest(total)


def print_rows(rows: pa.RecordBatchReader, stdout: TextIO, *, as_json: bool) -> None:
    """Print all of a query's result as JSON or CSV, without holding it in memory."""
    try:
        if as_json:
            # Through a file, so that a query which fails late still prints one JSON value.
            with tempfile.TemporaryFile() as whole:
                write_json(rows, whole)
                whole.seek(0)
                shutil.copyfileobj(whole, stdout.buffer)
        else:
            write_csv(rows, _Terminal(stdout) if stdout.isatty() else stdout.buffer)
        stdout.flush()
    except BrokenPipeError:  # As after `| head`. Python would try again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stdout.fileno())
    except OSError as error:
        raise InputError(f"Cannot write the result: {error.strerror}.") from None


def comparison_page(every: list["Comparison"]) -> str:
    """Return what `compare` shows, for one comparison or for each value of --within."""
    parts = []
    for found in every:
        among = f", where {found.within[0]} is {show(found.within[1], 60)}" if found.within else ""
        parts.append(f"The {found.description}, by {found.by}{among}:")
        if any(effect.sign_differs for effect in found.effects):
            parts.append("The difference changes its sign, so no one p-value describes it.")
            parts += [f"{_cells_table(found)}\n\nOn average:"] if found.cells else []
        parts.append(_effects_table(found))
        parts += filter(None, ["\n".join(_caveats(found))])
        parts += [_columns_table(found, of) for of in (found.agreements, found.humans) if of]
    return "\n\n".join([*parts, wrapped(_notes(every))])


def _effects_table(found: "Comparison") -> str:
    header = [found.by, "n", "mean", "diff", "95% interval", "effect size", "p", "detectable"]
    rows = []
    for at, (level, e) in enumerate(zip(found.levels[:MOST_ROWS], found.effects, strict=False)):
        p = None if e.sign_differs else e.p
        row = [show(level), e.n, e.mean, e.diff, interval(e.diff_low, e.diff_high)]
        row += [_rounded(e.effect_size, 3), _rounded(p, 2), _rounded(e.detectable, 3)]
        row += [found.needed[at]] if found.detect else []
        if at == found.baseline:
            row[3:] = ["baseline", *[""] * (len(row) - 4)]
        rows.append([NOTHING if cell is None else cell for cell in row])
    header += [f"{found.drawn}s needed"] if found.detect else []
    return grid(header, rows, digits=4) + rest(len(found.levels))


def _caveats(found: "Comparison") -> list[str]:
    """Return a sentence for each difference that losses could explain, or that is too uncertain."""
    from sim_core.analysis.caveats import but, too_few
    from sim_core.analysis.inference import ALPHA

    lines = []
    for level, effect in zip(found.levels[:MOST_ROWS], found.effects, strict=False):
        what, value = ("mean", effect.mean) if len(found.levels) == 1 else ("diff", effect.diff)
        few = too_few(effect, found.drawn) * ((effect.p or 0) >= ALPHA)
        if value is not None and (end := but(effect) or f", but {few}" * bool(few)):
            lines.append(wrapped([f"At {show(level, 60)}, the {what} is {value:.4g}{end}."]))
    return lines


def _cells_table(found: "Comparison") -> str:
    rows = [
        [
            name,
            show(level),
            NOTHING if e.diff is None else e.diff,
            interval(e.diff_low, e.diff_high) or NOTHING,
        ]
        for at, level in enumerate(found.levels[:MOST_ROWS])
        for name, effects in (found.cells.items() if found.effects[at].sign_differs else ())
        for e in [effects[at]]
    ]
    return grid(["where", found.by, "diff", "95% interval"], rows, digits=4)


def _columns_table(found: "Comparison", of_levels: list[Any]) -> str:
    rows = [
        [show(level), *(NOTHING if cell is None else cell for cell in own)]
        for level, own in zip(found.levels[:MOST_ROWS], of_levels, strict=False)
    ]
    return grid(
        [found.by, *(name.replace("_", " ") for name in of_levels[0]._fields)], rows, digits=4
    )


def _notes(every: list["Comparison"]) -> list[str]:
    found, is_by_run = every[0], every[0].unit == "run"
    notes = [
        *dict.fromkeys(one.unit_note for one in every),
        f"n counts {'runs' if is_by_run else 'answers'}.",
    ]
    if any(one.is_corrected for one in every):
        notes.append("Means and intervals are corrected by the labels, which `agreement` is with.")
    if found.humans:
        notes.append(
            "`sd ratio` is the standard deviation of the simulated answers divided by that of the "
            "people's. `distance` is the Wasserstein distance between the two distributions. For a "
            "figure, give the same --against to `simsweep report`."
        )
    if not (tested := [effect for effect in found.effects if effect.p is not None]):
        return notes
    is_paired = all(effect.paired for effect in tested)
    return [
        *notes,
        "Differences are paired by replicate." * (is_by_run and is_paired),
        "Levels with another seed than the baseline's are not paired with it."
        * (is_by_run and not is_paired),
        f"{'They' if is_by_run else 'Differences'} are averaged over {', '.join(found.blocks)}."
        * bool(found.blocks),
        f"p is adjusted for {len(tested):,} comparisons (Holm)." * (len(tested) > 1),
        "p is not adjusted across the tables." * (len(every) > 1),
        f"The effect size is in standard deviations of a {found.unit}.",
        "A true difference as large as `detectable` is found 80% of the time.",
        f"So is one of {found.detect:g}, with the {found.drawn}s that each level needs."
        if found.detect
        else f"--detect DIFF says how many {found.drawn}s a smaller one needs.",
    ]


def sensitivity_page(found: "Sensitivity") -> str:
    """Return what `sensitivity` shows."""
    given = list({name: None for index in found.indices for name in index.given})
    rows = [
        [
            *(show(index.given.get(name)) for name in given),
            index.parameter,
            NOTHING if index.s1 is None else round(index.s1, 3) + 0.0,
            interval(index.s1_low, index.s1_high, ".3f") or NOTHING,
            NOTHING if index.st is None else round(index.st, 3),
            interval(index.st_low, index.st_high, ".3f") or NOTHING,
        ]
        for index in found.indices[:MOST_ROWS]
    ]
    header = [*given, "parameter", "first-order", "95% interval", "total", "95% interval"]
    notes = [
        "The first-order index is the share of the variance that a parameter explains alone.",
        "The total adds its interactions with the others.",
    ]
    return (
        f"Sobol indices of the {found.description}:\n\n"
        f"{grid(header, rows)}{rest(len(found.indices))}\n\n{wrapped(notes)}"
    )


class _Terminal(io.BytesIO):
    """Passes on whole pieces of text, with nothing in them that could drive the terminal."""

    def __init__(self, stdout: TextIO) -> None:
        self._stdout = stdout

    def write(self, content: Any) -> int:
        return self._stdout.buffer.write(harmless(content.decode()).encode())


def interval(low: float | None, high: float | None, form: str = ".4g") -> str | None:
    """Return an interval in words, if there is one."""
    return None if low is None else f"{low:{form}} to {high:{form}}"


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else float(f"{value:.{digits}g}")
