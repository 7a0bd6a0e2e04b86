"""What `bundle` and `replay` show."""

import shlex
from typing import TYPE_CHECKING, Any

from sim_core.errors import count
from sim_core.publishing.recorded_sweep import place
from simsweep.cli.output import Result

if TYPE_CHECKING:
    from sim_core.publishing.replay import ReplayResult

DIFFERS = 1


def bundle_page(written: dict[str, Any]) -> str:
    """Return what `bundle` ends with."""
    runs = written["runs"]
    return (
        f"Wrote {written['file']} ({written['bytes'] / 1e6:,.2f} MB): {runs['done']:,} of "
        f"{count(runs['total'], 'run')} done, with {count(written['replies'], 'model call')}.\n"
        "It is a ZIP file, and methods.md in it is for a paper's appendix.\n\n"
        f"Check it: simsweep replay {shlex.quote(written['file'])}"
    )


def replay_result(verdict: "ReplayResult") -> Result:
    """Return a replay's result. What differs is its error."""
    runs, first = verdict.runs, verdict.first
    lines = []
    if first:
        lines.append(f"The first difference is in {place(first.run_id, first.step, first.agent)}.")
        lines += [first.detail, *verdict.notes]
    lines += [f"{name} is damaged or altered." for name in verdict.damaged]
    error = "\n".join(lines) or None

    head = "Identical" if verdict.identical else f"Not identical ({runs['differing']:,} differ)"
    page = [
        f"{head}: recomputed {runs['whole']:,} of {count(runs['total'], 'run')} with "
        f"{count(verdict.replies, 'recorded model call')}, and compared their digests and "
        f"{count(verdict.rows, 'row')}."
    ]
    if runs["part"]:
        page.append(f"{count(runs['part'], 'run')} had failed or paused: compared up to there.")
    if runs["unchecked"]:
        page.append(f"{count(runs['unchecked'], 'run')} had completed no step: nothing to compare.")
    page += [] if first else verdict.notes
    data = verdict.as_json() | ({"error": error} if error else {})
    return Result(lambda: data, lambda: "\n".join(page), DIFFERS if error else 0, error)
