"""What the reader of a comparison must beware of, in sentences."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sim_core.analysis.caveats import Loss, among_runs, but, steps_of
from sim_core.analysis.effects import Effect, effects
from sim_core.analysis.factors import CONDITION, LABEL
from sim_core.analysis.inference import codes
from sim_core.analysis.losses import label_of
from sim_core.analysis.naming import listed, shortened
from sim_core.analysis.sample import Sample
from sim_core.analysis.snapshot import Snapshot
from sim_core.errors import count

MOST_NAMED = 6
# Shares of unusable replies that are closer than this get no warning.
NOTABLE_SHARE = 0.01

DIFFERENT_STEPS = "The final values are of different steps, as the runs differ in length"
_UNEVEN = "and differ between levels, which may bias the result"


def about_the_design(sample: Sample) -> Iterator[str]:
    """Yield warnings of what else differs between the levels."""
    factor, measured, plan = sample.factor, sample.entries.measured, sample.entries.snapshot.plan
    if len({*measured.counts[sample.runs][np.isfinite(measured.values[sample.runs])].tolist()}) > 1:
        yield (
            f"Runs have values of {measured.metric} for different numbers of these steps, as when "
            "some end early. Each run's mean is over the steps that it has, unless the experiment "
            "says `ended_early: hold` or `leave_out`."
        )
    if sample.scattered:
        yield (
            f"The sample also varies {_listed([f.name for f in sample.scattered])}, so the "
            "intervals include the scatter between sampled points."
            + " Saltelli's points are not independent, so they may still be too narrow: use "
            "`simsweep sensitivity`." * (plan.design["sample"]["method"] == "saltelli")
        )
    elif sample.tied and factor.name != CONDITION and factor.path != LABEL:
        yield (
            f"{factor.name} changes together with {_listed([f.name for f in sample.tied])}, so a "
            "difference may be due to either."
        )
    if lacking := int((sample.picked & (sample.level < 0)).sum()):
        yield f"Left out, for having no {factor.name}: {count(lacking, 'agent')}."


def about_losses(losses: list[Loss], names: list[str], notable: float) -> Iterator[str]:
    """Yield a warning of each loss, by level if their shares differ by more than `notable`."""
    for loss in (loss for loss in losses if loss.lost.any()):
        some, what = np.flatnonzero(loss.of), loss.cause[0].upper() + loss.cause[1:]
        if np.ptp(shares := loss.shares[some]) > notable:
            texts = [f"{loss.lost[at]:,} of {loss.of[at]:,}" for at in some]
            each = _by_level([names[at] for at in some], shares, texts)
            yield f"{what} are left out, {_UNEVEN}: {each}."
        else:
            yield f"{what} are left out: {loss.lost.sum():,} of {loss.of.sum():,}."


def about_last_steps(names: list[str], found: list[Effect]) -> Iterator[str]:
    """Yield a warning if final values are of different steps."""
    each = [
        f"{steps_of(e)} at {name}" for name, e in zip(names, found, strict=True) if e.last_steps
    ]
    if len(each) > 1:
        yield f"{DIFFERENT_STEPS}: {_listed(each)}."


def about_replies(sample: Sample, names: list[str]) -> Iterator[str]:
    """Yield a warning if the levels differ in how many replies were unusable."""
    snapshot, rows, level = sample.entries.snapshot, sample.runs, sample.level_of_run
    totals = np.transpose([np.bincount(level, counts) for counts in snapshot.replies[rows].T])
    asked = np.flatnonzero(totals[:, 0])
    uneven = []
    for column, what in ((1, "with no valid reply"), (2, "asked again after an invalid reply")):
        shares = totals[asked, column] / totals[asked, 0]
        if len(asked) and np.ptp(shares) >= NOTABLE_SHARE:
            each = _by_level([names[at] for at in asked], shares, [f"{s:.1%}" for s in shares])
            uneven.append(f" Model decisions {what}: {each}.")
    if uneven:
        yield "Invalid replies differ between levels, which may bias the result." + "".join(uneven)


def about_differences(names: list[str], found: list[Effect], others: list[str]) -> Iterator[str]:
    """Yield warnings of differences that are untested, or that depend on the `others`."""
    blocks = _listed(others)
    said: dict[str, list[str]] = defaultdict(list)
    uneven = []
    for name, effect in zip(names, found, strict=True):
        if effect.why:
            said[f"there is no interval, as {effect.why}"].append(name)
        if effect.blocked is False:
            said[
                f"no condition matches one of the baseline in {blocks}, so the difference may be "
                "due to that"
            ].append(name)
        if 0 < effect.used < effect.n:
            said[
                "runs that cannot be matched with the baseline's are in the mean, but not in the "
                "difference"
            ].append(name)
        if effect.diff_range:
            least, most = effect.diff_range
            uneven.append(f"{least:.4g} to {most:.4g} at {name}")
    yield from (f"At {_listed(where)}, {what}." for what, where in said.items())
    if uneven:
        yield (
            f"The difference depends on {blocks}, and what is given is its average. It ranges "
            f"from {_listed(uneven)}. --where compares within one value."
        )


def about_means(snapshot: Snapshot, metrics: list[str], conditions: int) -> str:
    """Return `about_doubts` of the first conditions' means, each against the first that has one."""
    replicates = snapshot.plan.replicates
    level = np.repeat(np.arange(conditions), replicates)
    draws = (codes(snapshot.seeds)[:conditions, None] * replicates + np.arange(replicates)).ravel()
    names = [shortened(label_of(run), 60) for run in snapshot.view.runs[: len(level) : replicates]]
    found = []
    for metric in metrics:
        values = snapshot.finals(metric)[: len(level)]
        values = np.where(np.isfinite(values), values, np.nan)
        baseline = int(level[np.isfinite(values).argmax()])
        each = effects(values, level, draws, baseline=baseline, power=False)
        found.append(
            (metric, names, baseline, among_runs(snapshot, each, level, names, values, baseline))
        )
    return about_doubts(found)


def about_doubts(found: Sequence[tuple[str, list[str], int, list[Effect]]]) -> str:
    """Return a sentence on the first mean that losses could explain, and one that counts the rest.

    Each of `found` is a metric, its levels' names, the baseline among those, and their effects.
    """
    said = []
    for metric, names, baseline, each in found:
        base = each[baseline].mean
        for name, effect in zip(names, each, strict=True):
            if not effect.caveat or effect.mean is None or base is None:
                continue
            if len(each) == 1:
                said.append(f"{metric} averages {base:.4g}{but(effect)}.")
            elif effect.mean != base:
                said.append(
                    f"{metric} averages {base:.4g} at {names[baseline]} and {effect.mean:.4g} at "
                    f"{name}{but(effect)}."
                )
    more = f" Losses also cast doubt on {count(len(said) - 1, 'other mean')} in this table."
    return "".join(said[:1]) + more * (len(said) > 1)


def _by_level(names: list[str], shares: Any, texts: list[str]) -> str:
    worst_first = np.argsort(-shares, kind="stable")
    return _listed([f"{texts[at]} at {names[at]}" for at in worst_first])


def _listed(items: Sequence[str]) -> str:
    return listed(items, MOST_NAMED)
