"""What went missing in runs that did not fail: answers, tool calls, memories and events."""

from collections import Counter, defaultdict
from typing import NamedTuple

from sim_core.errors import count
from sim_core.experiment.events import END
from sim_core.experiment.spec import Run
from sim_core.store.disk import Folder
from sim_core.store.frames import Damaged
from sim_core.store.parquet import selected_rows
from sim_core.store.records import RELEASE, Counts
from sim_core.store.view import View


class Answers(NamedTuple):
    """How one condition's agents answered one question, by the `status` in `surveys`."""

    condition: str
    question: str
    ok: int = 0
    repaired: int = 0
    invalid: int = 0
    refused: int = 0
    not_reached: int = 0
    skipped: int = 0

    @property
    def lost(self) -> int:
        """The number of answers that were due, and are missing."""
        return self.invalid + self.refused + self.not_reached

    @property
    def total(self) -> int:
        """The number of answers that were due."""
        return self.ok + self.repaired + self.lost


class Losses(NamedTuple):
    """The totals of an experiment. `other_releases` counts the runs that each of them made."""

    surveys: list[Answers]
    counts: Counts
    ended_before_event: int
    other_releases: dict[str, int]
    judge_error: str = ""
    unjudged: int = 0

    def worst_surveys(self, most: int) -> list[Answers]:
        """Return the counts that have the largest shares lost, in the conditions' order."""
        worst = sorted(self.surveys, key=lambda answers: -answers.lost / (answers.total or 1))[
            :most
        ]
        return [answers for answers in self.surveys if answers in worst]

    def sentences(self) -> list[str]:
        """Return what a reader of the results must know, one loss at a time."""
        counts, found = self.counts, []
        by_status = {
            words: sum(getattr(answers, words.replace(" ", "_")) for answers in self.surveys)
            for words in ("invalid", "refused", "not reached")
        }
        if lost := sum(by_status.values()):
            parts = ", ".join(
                f"{number:,} {words}" for words, number in by_status.items() if number
            )
            total = sum(answers.total for answers in self.surveys)
            found.append(f"{lost:,} of {total:,} survey answers are missing: {parts}.")
        if self.ended_before_event:
            found.append(
                f"{count(self.ended_before_event, 'run')} ended before the step of an event, "
                "which did not happen there."
            )
        if counts.unanswered_turns:
            found.append(
                f"{counts.unanswered_turns:,} of {counts.turns:,} turns got no usable answer. "
                "They are `invalid` in the table `turns`."
            )
        if self.unjudged:
            found.append(
                f"Not judged yet: {count(self.unjudged, 'finished run')}. `simsweep run` does "
                "that as it ends."
            )
        if counts.missing_verdicts:
            found.append(
                f"{counts.missing_verdicts:,} of {counts.verdicts:,} verdicts are missing. The "
                f"column `judgements.error` says why, as in: {self.judge_error}"
            )
        if counts.refused_tool_calls:
            found.append(
                f"{counts.refused_tool_calls:,} of {counts.tool_calls:,} tool calls were refused. "
                "The column `tool_calls.error` says why."
            )
        if counts.failed_asks:
            found.append(
                f"{counts.failed_asks:,} of {counts.asks:,} asks failed. "
                "The column `asks.error` says why."
            )
        if counts.failed_reflections:
            found.append(
                f"{count(counts.failed_reflections, 'time')}, an agent's reflection on a step got "
                "no usable reply, and was cut short. The replies are in the table `calls`."
            )
        if counts.lost_to_history:
            found.append(
                f"{count(counts.lost_to_history, 'time')}, what an agent heard in a step was "
                "dropped from its memory before any prompt showed it. To keep it, raise `history`, "
                "and have {{ history }} in the prompt."
            )
        if counts.lost_to_memory_tokens:
            found.append(
                f"{count(counts.lost_to_memory_tokens, 'time')}, an agent's memory of a step was "
                "cut or dropped early, with what it heard. To keep it, raise `memory_tokens`."
            )
        return found


def losses_of(folder: Folder, view: View) -> Losses:
    """Return the losses of the runs that are committed."""
    counts, early, releases = Counter[str](), 0, Counter[str]()
    for run, progress in zip(view.runs, view.all_progress(), strict=True):
        if progress is None:
            continue
        for field in Counts.__struct_fields__ if progress.counts else ():
            counts[field] += getattr(progress.counts, field)
        if progress.status == "done" and (events := run.condition.spec.events):
            early += any(progress.step < event["at"] < END for event in events)
        if progress.release != RELEASE:
            releases[progress.release] += 1
    judged = [state.progress for _, state in view.judged()]
    for own in filter(None, (progress.counts for progress in judged)):
        counts.update(verdicts=own.verdicts, missing_verdicts=own.missing_verdicts)
    error = next(filter(None, (progress.error for progress in judged)), "")
    unjudged = {
        run.run_id
        for outcome, _ in view.given.plan.judges
        for run, state in view.judgements(outcome)
        if state is None
    }
    return Losses(
        _answers(folder, view), Counts(**counts), early, dict(releases), error[:400], len(unjudged)
    )


def _answers(folder: Folder, view: View) -> list[Answers]:
    rows = Counter[tuple[str, str, str]]()
    try:
        for batch in selected_rows(folder, view.selections("surveys")):
            columns = (batch[name].to_pylist() for name in ("run_id", "question", "status"))
            rows.update(zip(*columns, strict=True))
    except Damaged:  # The next sweep names the file, and computes its rows again.
        return []
    labels = {run.run_id: label_of(run) for run in view.runs} if rows else {}
    found = {label: defaultdict[str, Counter[str]](Counter) for label in labels.values()}
    for (run_id, question, status), number in rows.items():
        found[labels[run_id]][question][status] += number
    return [
        Answers(label, question, **by_status)
        for label, questions in found.items()
        for question, by_status in sorted(questions.items())
    ]


def label_of(run: Run) -> str:
    """Return the condition and the arm that a run's answers are counted under."""
    condition = run.condition
    return f"{condition.label}, arm {condition.arm}" if condition.arm else condition.label
