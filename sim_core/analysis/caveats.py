"""What belongs in the same sentence as a difference: losses, and runs' different last steps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sim_core.analysis.effects import Effect
from sim_core.analysis.inference import Codes, Reals
from sim_core.analysis.naming import listed
from sim_core.analysis.sample import Sample
from sim_core.analysis.snapshot import Snapshot

# With this share of a level lost, what is left may be unlike the rest in any way.
HEAVY = 0.2
# An invalid reply also changes its run's later steps, so a smaller gap between levels will do.
UNEVEN_REPLIES = 0.05
# With fewer replicates, a test misses even a difference of three standard deviations, as a rule.
FEWEST_TO_TELL = 4

INVALID_REPLIES = "invalid replies"
_EXPLAIN = "could explain that"


class Loss(NamedTuple):
    """One kind of loss. By level, so many were `lost` `of` so many, which `what` puts in words."""

    cause: str
    what: str
    lost: Codes
    of: Codes

    @property
    def shares(self) -> Reals:
        """The share that each level lost."""
        return self.lost / np.maximum(self.of, 1)


def lost_runs(snapshot: Snapshot, rows: Codes, level: Codes, valued: Sequence[int]) -> list[Loss]:
    """Return the losses among the runs at `rows`, of which so many at each level have a value."""
    planned = np.bincount(level)
    failed, done = (np.bincount(level, has[rows]) for has in (snapshot.failed, snapshot.done))
    kinds = (
        ("failed runs", "runs failed", failed),
        ("unfinished runs", "runs are unfinished", planned - failed - done),
        ("runs without a finite value", "runs have no value", done - valued),
    )
    return [Loss(cause, what, lost.astype(np.intp), planned) for cause, what, lost in kinds]


def lost_replies(snapshot: Snapshot, rows: Codes, level: Codes) -> Loss:
    """Return the model decisions without a valid reply, in those of the runs that are done."""
    made, invalid = (
        np.bincount(level, snapshot.replies[rows, column] * snapshot.done[rows]).astype(np.intp)
        for column in (0, 1)
    )
    return Loss(INVALID_REPLIES, "model decisions had no valid reply", invalid, made)


def lost_answers(sample: Sample) -> list[Loss]:
    """Return the agents that were asked, or judged, and have no value."""
    if (agents := sample.entries.agents) is None:
        return []
    used = sample.level >= 0
    refused, is_missing = agents.refused[used], np.isnan(agents.values[used])

    def count(which: np.typing.NDArray[np.bool_] | None) -> Codes:
        return np.bincount(sample.level[used], which, len(sample.levels)).astype(np.intp)

    missing = count(is_missing & ~refused)
    return [
        Loss("refusals", "answers were refused", count(refused), count(None)),
        Loss("missing or invalid answers", "answers are missing", missing, count(None)),
    ]


def with_caveats(
    found: list[Effect], losses: list[Loss], names: list[str], baseline: int, values: Reals
) -> list[Effect]:
    """Return the effects, with a `caveat` on each difference that losses could explain.

    They could if they are heavy, or if the difference would not be clear had what is lost been at
    the far end of the `values`. A level that stands alone has a caveat on its mean.
    """
    if not (losses := [loss for loss in losses if loss.lost.any()]):
        return found
    known = values[np.isfinite(values)]
    width, size = (np.ptp(known), np.abs(known).max()) if len(known) else (0, 0)
    # An agent that does nothing can take its part of a metric to 0, which no run may have shown.
    reach = sum(
        loss.shares * (max(width, size) if loss.cause == INVALID_REPLIES else width)
        for loss in losses
    ) + np.zeros(len(found))
    total = np.sum([loss.shares for loss in losses], axis=0)
    replies = [loss.shares for loss in losses if loss.cause == INVALID_REPLIES]

    def caveat(at: int, effect: Effect) -> str | None:
        if len(found) == 1:
            return _in_words(losses, {0: ""}) if total[0] >= HEAVY else None
        if at == baseline:
            return None
        pair = [at, baseline]
        is_uneven = any(np.ptp(shares[pair]) >= UNEVEN_REPLIES for shares in replies)
        if total[pair].max() >= HEAVY or is_uneven or 0 < _margin(effect) <= reach[pair].sum():
            return _in_words(losses, {level: f" at {names[level]}" for level in pair})
        return None

    return [replace(effect, caveat=caveat(at, effect)) for at, effect in enumerate(found)]


def among_runs(
    snapshot: Snapshot,
    found: list[Effect],
    level: Codes,
    names: list[str],
    values: Reals,
    baseline: int = 0,
) -> list[Effect]:
    """Return `with_caveats`, for the first runs, which have this `level` and these `values`."""
    rows = np.arange(len(level))
    losses = lost_runs(snapshot, rows, level, [effect.n for effect in found])
    losses.append(lost_replies(snapshot, rows, level))
    return with_caveats(found, losses, names, baseline, values)


def with_last_steps(found: list[Effect], steps: Codes, level: Codes) -> list[Effect]:
    """Return the effects with their `last_steps`, unless all these runs ended in the same step."""
    if not len(steps) or not np.ptp(steps):
        return found
    of_levels = (steps[level == at] for at in range(len(found)))
    return [
        replace(effect, last_steps=(int(own.min()), int(own.max()))) if len(own) else effect
        for effect, own in zip(found, of_levels, strict=True)
    ]


def but(effect: Effect, *, brief: bool = False, undecided: bool = False) -> str:
    """Return the end of a sentence about an effect that has a caveat, with or without counts.

    A sentence that is `undecided` states no difference for losses to explain.
    """
    if not effect.caveat:
        return ""
    said = effect.caveat.partition(": ")[0] if brief else effect.caveat
    if undecided:
        return f", and {said.replace(_EXPLAIN, 'could bias the result', 1)}"
    return f", but {said}"


def steps_of(effect: Effect) -> str:
    """Return "step 12" or "steps 2 to 5", for an effect that has `last_steps`."""
    assert effect.last_steps
    first, last = effect.last_steps
    return f"step {first:,}" if first == last else f"steps {first:,} to {last:,}"


def too_few(effect: Effect, unit: str = "replicate") -> str:
    """Return "2 replicates are too few to tell", if a difference rests on so few."""
    if not 0 < effect.draws < FEWEST_TO_TELL:
        return ""
    these = f"one {unit} is" if effect.draws == 1 else f"{effect.draws} {unit}s are"
    return f"{these} too few to tell"


def _margin(effect: Effect) -> float:
    """Return how far a difference can move before its interval includes 0."""
    if effect.diff_low is None or effect.diff_high is None:
        return abs(effect.diff or 0)
    return max(effect.diff_low, -effect.diff_high, 0)


def _in_words(losses: list[Loss], places: dict[int, str]) -> str:
    worst = [loss.shares[[*places]].max() for loss in losses]
    main = [loss for loss, share in zip(losses, worst, strict=True) if share >= max(worst) / 4]
    details = []
    for loss in main:
        first, *others = sorted(places, key=lambda at: -loss.shares[at])
        counts = {at: f"{loss.lost[at]:,} of {loss.of[at]:,}" for at in places}
        rest = (f", and {counts[at] if loss.lost[at] else 'none'}{places[at]}" for at in others)
        details.append(f"{counts[first]} {loss.what}{places[first]}{''.join(rest)}")
    return f"{listed([loss.cause for loss in main])} {_EXPLAIN}: {'; '.join(details)}"
