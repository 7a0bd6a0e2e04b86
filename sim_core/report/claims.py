"""Comparisons in words. A sentence claims no more than the test behind it."""

import re

import numpy as np

from sim_core.analysis.caveats import but, steps_of, too_few
from sim_core.analysis.effects import NO_VARIANCE, Effect
from sim_core.analysis.inference import ALPHA
from sim_core.analysis.naming import Writer, listed, number_format
from sim_core.report.contrasts import RESAMPLED, Contrast
from sim_core.report.wording import p_clause

MOST_SENTENCES = 3


def changes(one: Contrast) -> dict[int, float]:
    """Return the differences of the levels at which something was changed."""
    unchanged = RESAMPLED if one.varied.factor.path is None else None
    return {at: diff for at, diff in one.differences().items() if one.names[at] != unchanged}


def weight(one: Contrast) -> tuple[bool, float]:
    """Return whether a factor clearly matters, and its largest difference."""
    level = _strongest(one)
    return one.is_clear(level) or _trends(one), abs(changes(one)[level])


def stands(found: list[Contrast]) -> bool:
    """Return whether some factor clearly matters, and losses could not explain that."""
    return any(weight(one)[0] for one in found) and not caveat(found)


def caveat(found: list[Contrast], *, brief: bool = False, undecided: bool = False) -> str:
    """Return the end of a sentence on these factors, if losses could explain what it says."""
    clear = [one.effects[at] for one in found for at in changes(one) if one.is_clear(at)]
    said = clear or [one.effects[at] for one in found for at in changes(one)]
    said = said or [effect for one in found for effect in one.effects]
    doubted = [effect for effect in said if effect.caveat]
    if not doubted:
        return ""
    end = but(
        max(doubted, key=lambda effect: abs(effect.diff or 0)), brief=brief, undecided=undecided
    )
    return end.replace(" explain that", " explain part of that", 1 * (len(doubted) < len(clear)))


def headline(metric: str, found: list[Contrast]) -> str:
    """Return the one line that says what a metric goes with, and whether losses could be why.

    `found` has the weightiest factor first.
    """
    if claim := _claim(metric, found):
        return claim + caveat(found, brief=True)
    tested = [one.effects[at] for one in found for at in changes(one)]
    titles, has_trend = [one.varied.title for one in found], any(one.trend for one in found)
    few = too_few(max(tested, key=lambda effect: effect.draws), found[0].unit) * (not has_trend)
    losses = caveat(found, brief=True, undecided=bool(few))
    is_untested = all(effect.p is None for effect in tested) and not has_trend
    if few and is_untested and not losses and any(effect.diff for effect in tested):
        means = [e.mean for e in found[0].effects if e.mean is not None]
        write = number_format(max(means) - min(means))
        return (
            f"{metric} by {titles[0]} ranges from {write(min(means))} to "
            f"{write(max(means))}, but {few} whether that is chance"
        )
    if few:
        return f"{few.capitalize()} whether {metric} changes with {listed(titles, 4, 'or')}{losses}"
    return f"{metric} shows no clear change with {listed(titles, 4, 'or')}{losses}"


def _claim(metric: str, found: list[Contrast]) -> str:
    """Return what the tests show, if they show anything."""
    by_verb: dict[str, list[str]] = {}
    for one in (one for one in found if weight(one)[0]):
        verb, what = _relation(one)
        by_verb.setdefault(verb, []).append(what)
    tested = [one.effects[at] for one in found for at in changes(one)]
    uneven = any(effect.diff_range for effect in tested)
    most = max(tested, key=lambda effect: effect.draws)
    if any(effect.sign_differs for effect in tested):
        return f"{metric} goes up or down, depending on how the factors are combined"
    if by_verb:
        opening = "In one replicate, " if any(map(_trends, found)) else "On average, " * uneven
        if too_few(most) and most.draws > 1 and not opening:
            opening = f"In only {most.draws} {found[0].unit}s, "
        clauses = (f"{verb} {listed(whats, 4)}" for verb, whats in by_verb.items())
        return f"{opening}{metric} {', and '.join(clauses)}"
    return f"{metric} depends on how the factors are combined" * uneven


def sentence(metric: str, one: Contrast, others: list[str], write: Writer) -> str:
    """Return a factor's largest clear difference, or else its largest."""
    level, title = _strongest(one), one.varied.title
    effect, base = one.effects[level], one.effects[one.baseline]
    opening = f"Over all values of {listed(others, 3)}, {metric}"
    opening = opening if others else re.sub(r"^final ", "Final ", metric)
    if all(not diff and one.effects[at].why == NO_VARIANCE for at, diff in changes(one).items()):
        return f"{opening} averages the same whatever {title} is{but(effect)}."
    ours, theirs = (one.varied.quoted(one.names[at]) for at in (level, one.baseline))
    if effect.sign_differs and effect.diff_range:
        low, high = (write(end, True) for end in effect.diff_range)
        return (
            f"The difference in {metric} between {title} {ours} and {theirs} changes its sign. "
            f"Depending on {listed(others, 3)}, it runs from {low} to {high}{but(effect)}."
        )
    if one.varied.is_named:
        theirs, ours = f"in {theirs}", f"in {ours}"
    else:
        theirs, ours = f"when {title} is {theirs}", f"when it is {ours}"
    text = f"{opening} averages {write(base.mean)} {theirs}{_when(base)}, "
    text += f"and {write(effect.mean)} {ours}{_when(effect)}: "
    # Where runs are missing, the difference is of those that can be matched.
    apart = (effect.mean or 0) - (base.mean or 0)
    text += "a difference" if np.isclose(apart, effect.diff or 0) else "a matched difference"
    text += f" of {write(effect.diff, True)}{_certainty(effect, write)}{but(effect)}."
    if one.trend:
        rho, p = one.trend
        text += f" The rank correlation is {number_format(1)(rho, True)} ({p_clause(p)})."
    elif effect.p is not None or effect.why == NO_VARIANCE:
        text += _among_levels(one)
    if effect.diff_range:
        low, high = (write(end, True) for end in effect.diff_range)
        text += f" Depending on {listed(others, 3)}, it runs from {low} to {high}."
    return text


def _trends(one: Contrast) -> bool:
    return one.trend is not None and one.trend[1] < ALPHA


def _strongest(one: Contrast) -> int:
    diffs = changes(one)
    return max(diffs, key=lambda at: (one.is_clear(at), abs(diffs[at])))


def _relation(one: Contrast) -> tuple[str, str]:
    """Return how the metric goes with a factor that clearly matters."""
    diffs, varied = changes(one), one.varied
    if varied.at is not None:
        steps = np.diff([diffs.get(at, 0) for at in one.order if at in diffs or at == one.baseline])
        if (steps >= 0).all() or (steps <= 0).all():
            return "rises with" if steps.sum() > 0 else "falls with", varied.title
    elif varied.is_named:
        sides = {
            side: listed([varied.quoted(one.names[at]) for at in levels], 3)
            for side, sign in (("higher", 1), ("lower", -1))
            if (levels := [at for at in diffs if one.is_clear(at) and sign * diffs[at] > 0])
        }
        where = " and ".join(f"{side} in {names}" for side, names in sides.items())
        return "ends", f"{where} than in {varied.quoted(one.names[one.baseline])}"
    return "depends on", varied.title


def _when(effect: Effect) -> str:
    return f" (ending in {steps_of(effect)})" if effect.last_steps else ""


def _among_levels(one: Contrast) -> str:
    levels = len(diffs := changes(one))
    clear = sum(map(one.is_clear, diffs))
    effect = one.effects[_strongest(one)]
    if few := too_few(effect, one.unit):
        little = f" That rests on only {effect.draws} {one.unit}s."
        return little if clear else f" {few.capitalize()} whether that is chance."
    if levels == 1:
        return "" if clear else " Chance could explain that."
    if not clear:
        return f" That is the largest of {levels} differences, and chance could explain it."
    if clear == 1:
        return f" Of {levels} differences from the baseline, it is the only clear one."
    how_many = f"{clear} of {levels}" if clear < levels else f"All {clear}" if clear > 2 else "Both"
    return f" {how_many} differences from the baseline are clear, and this is the largest."


def _certainty(effect: Effect, write: Writer) -> str:
    if effect.p is None:
        return " in every replicate" * (effect.why == NO_VARIANCE)
    interval = f"{write(effect.diff_low)} to {write(effect.diff_high)}"
    return f" (95% interval {interval}; {p_clause(effect.p)})"
