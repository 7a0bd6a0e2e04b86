"""Estimates the calls that judges are still to make."""

from collections.abc import Iterator, Sequence

from sim_core.dry_run.stand_in import BYTES_PER_TOKEN
from sim_core.experiment.schema import Model
from sim_core.experiment.spec import JudgeSpec, Run
from sim_core.forecast.estimator import Demand
from sim_core.forecast.measuring import Size
from sim_core.forecast.workload import Range
from sim_core.judging.transcripts import Excerpt, excerpts
from sim_core.judging.verdicts import question_about, unjudged
from sim_core.store.disk import Folder
from sim_core.store.view import View

MOST_READ = 20
# Until a run has finished, these stand in for a line of its transcript.
TOKENS_PER_LINE = 15
VERDICT_TOKENS, REASON_TOKENS = 8, 30


def judges_demands(
    folder: Folder, view: View, left: Sequence[Run], agents: Sequence[Demand]
) -> Iterator[Demand]:
    """Yield what each judge will ask, once the runs that are `left` have made `agents`' calls."""
    done = [run for run in view.runs if view.status(run) == "done"]
    said = sum(
        one.calls.likely * (one.size.written + TOKENS_PER_LINE) for one in agents if one.size
    )
    for outcome, judge in view.given.plan.judges:
        if not (calls := sum(_verdicts(run, judge) for run in (*left, *unjudged(view, outcome)))):
            continue
        sample = done[:: -(-len(done) // MOST_READ)] if done else []
        texts = [
            len(part.text.encode())
            for some in (excerpts(folder, view, sample, judge) if sample else ())
            for _, parts in some
            for part in parts
        ]
        lines = sum(
            r.condition.spec.steps * sum(g.count for g in r.condition.spec.groups) for r in left
        )
        each = (
            sum(texts) / len(texts) / BYTES_PER_TOKEN
            if texts
            else max(said, TOKENS_PER_LINE * lines) / calls
        )
        frame = question_about(Excerpt(None, "", ""), outcome, judge).prompt().messages
        read = each + sum(len(message["content"]) for message in frame) / BYTES_PER_TOKEN
        size = Size(1, read, VERDICT_TOKENS + REASON_TOKENS * judge.reason)
        yield Demand(judge.model, Model(**judge.settings), Range(calls, calls, calls), size, 1)


def _verdicts(run: Run, judge: JudgeSpec) -> int:
    groups = run.condition.spec.groups
    return sum(g.count for g in groups if judge.group in (None, g.name)) if judge.per_agent else 1
