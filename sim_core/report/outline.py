"""An experiment as the report sees it: what varies, under which names, and the runs' outcomes."""

import math
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sim_core.analysis import caveats
from sim_core.analysis.effects import Effect
from sim_core.analysis.factors import ARM, CONDITION, LABEL, Factor
from sim_core.analysis.inference import Codes, Reals, codes
from sim_core.analysis.naming import listed, quoted, short_names, shortened, spelled
from sim_core.analysis.outcomes import LENGTH
from sim_core.analysis.snapshot import Snapshot
from sim_core.errors import without_paths
from sim_core.experiment.paths import show
from sim_core.report.wording import rounded

MOST_METRICS = 8
MOST_FACTORS = 12
MOST_LEVELS = 24  # Past these, a number counts as continuous.
# Keys that say little without the name of their group or module.
_VAGUE = ("count", "policy", "type", "action", "kind", "size")


class Varied(NamedTuple):
    """A factor and its levels' `names`. `at` has the levels as numbers, if all of them are."""

    factor: Factor
    title: str
    names: list[str]
    at: Reals | None
    sampled: bool
    log: bool

    @property
    def continuous(self) -> bool:
        """Whether it is shown by ranges of its values, rather than level by level."""
        return self.at is not None and len(self.names) > (6 if self.sampled else MOST_LEVELS)

    @property
    def is_named(self) -> bool:
        """Whether its levels are names of conditions or arms, rather than values of a setting."""
        return self.factor.path in (None, LABEL)

    def quoted(self, name: str) -> str:
        """Return a level's name as it stands in a sentence."""
        return quoted(name) if self.at is None else name

    @property
    def order(self) -> list[int]:
        """The levels, in the order in which they are drawn."""
        return list(range(len(self.names))) if self.at is None else np.argsort(self.at).tolist()

    def parts(self, most: int) -> tuple[Codes, list[str]]:
        """Return each condition's range of this number, of `most` equally full ones, and theirs."""
        assert self.at is not None
        values = self.at[self.factor.codes]
        cuts = np.quantile(values, np.arange(1, most) / most)
        part = codes(np.searchsorted(cuts, values))
        ends = [(values[part == p].min(), values[part == p].max()) for p in range(part.max() + 1)]
        digits = next((d for d in range(3, 17) if _distinct(np.ravel(ends), d)), 17)
        return part, [" to ".join({rounded(v, digits): 0 for v in pair}) for pair in ends]


class Outline:
    """`factors` are those whose effects are shown, and `swept` all that differ between conditions.

    `setting` numbers the conditions that differ in more than their seed. `draws` has, by condition
    and replicate, a number that is equal for runs which share their random numbers. `search`
    is what `calibrate` noted, if these are its runs.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.view, plan = snapshot, snapshot.view, snapshot.plan
        self.sample: dict[str, Any] = plan.design.get("sample", {})
        self.search: dict[str, Any] = plan.design.get("calibration", {})
        *columns, self._conditions = map(self.varied, snapshot.factors)
        self.swept = [varied for varied in columns if len(varied.names) > 1]
        settings = [varied for varied in self.swept if varied.factor.path != "seed"]
        self.arms = next((v for v in settings if v.factor.name == ARM), None)
        self.unit = "condition" if not self.arms else "arm" if len(self.swept) == 1 else "variant"
        self.all_factors = self._separable(self._unlabelled(settings))
        self.factors = self.all_factors[:MOST_FACTORS]
        self.setting = self.combined(settings)
        self.draws = codes(snapshot.seeds)[:, None] * plan.replicates + np.arange(plan.replicates)
        self.done: NDArray[np.bool_] = snapshot.done.reshape(self.draws.shape)
        self.all_metrics = snapshot.metrics if self.done.any() else []
        self.unmoved = {*filter(self.is_unmoved, self.all_metrics[: 10 * MOST_METRICS])}
        self.metrics = sorted(
            self.all_metrics[: 10 * MOST_METRICS],
            key=lambda metric: (self.rank(metric), metric in self.unmoved),
        )
        del self.metrics[MOST_METRICS:]

    def public(self, text: str) -> str:
        """Return `text` without the paths of the author's machine."""
        return without_paths(
            text, str(self.snapshot.folder.root), self.snapshot.plan.plugins.folder
        )

    def rank(self, metric: str) -> int:
        """Return 0 for what a hypothesis is about, 1 for an outcome, 2 for what the title names.

        Any other metric has 3.
        """
        plan = self.snapshot.plan
        words = re.escape(metric.partition("=")[0]).replace("_", "[_ ]")
        signs = (
            any(given["metric"] == metric for given in plan.hypotheses.values()),
            metric in self.snapshot.outcomes,
            words
            and metric not in self.unmoved
            and re.search(rf"\b{words}\b", plan.origin.question, re.I),
        )
        return next((rank for rank, is_so in enumerate(signs) if is_so), len(signs))

    def meaning(self, metric: str) -> str:
        """Return what a metric, an outcome or a question is, if that is known."""
        snapshot, described = self.snapshot, self.snapshot.plan.descriptions
        name = metric if metric in snapshot.questions else metric.partition("=")[0]
        if outcome := snapshot.outcomes.get(metric):
            of = self.meaning(outcome.of) if outcome.of not in snapshot.outcomes else ""
            return f"{metric} is {self.public(outcome.description).strip()}. {of}".strip()
        if metric not in snapshot.metrics and name in snapshot.questions:
            first, *others = snapshot.questions[name]
            which = "One form of the question" if others else "The question"
            return f"{which} is “{shortened(self.public(first.question), 400)}”"
        # One metric of a list, or of a group, goes by the description of them all.
        ends = [r"\d+", *(re.escape(g.name) for g in snapshot.plan.conditions[0].spec.groups)]
        text = described.get(metric) or described.get(
            re.sub(f"_({'|'.join(ends)})$", "", metric), ""
        )
        if self.is_length(metric):
            text = "The number of steps that a run lasted"
        return f"{metric}: {self.public(text).removesuffix('.')}." * bool(text)

    def caveat(self, values: Reals) -> str:
        """Return the end of a sentence about all runs' `values`, if much is lost among them."""
        level, whole = np.zeros(self.done.size, np.intp), Effect(int(np.isfinite(values).sum()))
        return caveats.but(*caveats.among_runs(self.snapshot, [whole], level, [""], values.ravel()))

    def is_length(self, metric: str) -> bool:
        """Return whether a name stands for how long a run lasted."""
        return metric == LENGTH and metric not in self.snapshot.metrics

    def is_final(self, metric: str) -> bool:
        """Return whether a metric is taken at its run's last step."""
        return metric not in self.snapshot.outcomes and not self.is_length(metric)

    def combined(self, factors: list[Varied]) -> Codes:
        """Number the conditions by their levels of these factors."""
        alike = np.zeros(len(self._conditions.factor.codes))
        return codes(alike, *(varied.factor.codes for varied in factors))

    def name_of(self, condition: int) -> str:
        """Return a condition's name, with its arm."""
        shown = [v for v in self._unlabelled(self.swept) if v is not self.arms]
        parts = [
            f"{v.title} = " * (not v.is_named) + v.names[v.factor.codes[condition]] for v in shown
        ]
        parts = [*parts[:4], f"… (#{condition + 1})"] if len(parts) > 5 else parts
        parts += [self.arms.names[self.arms.factor.codes[condition]]] if self.arms else []
        return ", ".join(parts) or "The experiment"

    def others(self, *shown: Varied) -> list[str]:
        """Return the titles of the factors but these."""
        return [v.title for v in self.all_factors if all(v is not one for one in shown)]

    def is_unmoved(self, metric: str) -> bool:
        """Return whether a metric ends the same in all runs, or in all that share their draws."""
        values = self.finals(metric)
        known = np.isfinite(values)
        if len(np.unique(values[known])) < 2:
            return True
        draws = self.draws[known]
        pairs = codes(draws, values[known]).max() + 1
        return bool(pairs == len(np.unique(draws)) and np.bincount(draws)[draws].min() > 1)

    def final(self, metric: str, word: str = "final") -> str:
        """Return a metric's name after `word`, and an outcome's by itself."""
        return f"{word} {metric}" if self.is_final(metric) else metric

    def finals(self, metric: str) -> Reals:
        """Return final values by condition and replicate, with NaN for all that is no number."""
        values = self.snapshot.finals(metric)
        if self.is_length(metric):
            values = np.where(self.snapshot.done, self.snapshot.steps, np.nan)
        return np.where(np.isfinite(values), values, np.nan).reshape(self.draws.shape)

    def varied(self, factor: Factor) -> Varied:
        """Return a factor with its names."""
        ranges = self.sample.get("ranges", {})
        sampled, at = factor.path in ranges, None
        if all(type(level) in (int, float) and abs(level) < 1e300 for level in factor.levels):
            at = np.array(factor.levels, float)
            brief = [
                rounded(level, 4) if type(level) is float else str(level) for level in factor.levels
            ]
            exact = not sampled and len(set(brief)) < len(brief)
            names = list(map(show, factor.levels)) if exact else brief
        elif len(factor.levels) > 1000:  # Too many for any figure to name.
            names = [f"#{number + 1}" for number in range(len(factor.levels))]
        else:
            names = short_names([self.public(spelled(level)) for level in factor.levels])
        if sampled:
            log = at is not None and bool(ranges[factor.path].get("log"))
        else:
            log = (
                at is not None and len(at) > 2 and 0 < 50 * at.min() < at.max() > 5 * np.median(at)
            )
        return Varied(factor, _title(factor), names, at, sampled, bool(log))

    def _unlabelled(self, swept: list[Varied]) -> list[Varied]:
        """Leave out the columns that the user's own labels stand for."""
        parts = self.view.given.plan.design.get("parts", [])
        named = {path for part in parts if LABEL in part["paths"] for path in part["paths"]}
        return [varied for varied in swept if varied.factor.path not in named - {LABEL}]

    def _separable(self, settings: list[Varied]) -> list[Varied]:
        """Return the factors whose effects can be told apart, with the arms first."""
        arms = [self.arms] if self.arms else []
        sampled = [v for v in settings if v.sampled]
        groups: list[list[Varied]] = []  # Of those that move together, as in a zip.
        for varied in (v for v in settings if v is not self.arms and not v.sampled):
            for group in groups:
                if np.array_equal(group[0].factor.codes, varied.factor.codes):
                    group.append(varied)
                    break
            else:
                groups.append([varied])
        listed_ones = [
            first._replace(title=f"{first.title} (with {listed([v.title for v in rest], 3)})")
            if rest
            else first
            for first, *rest in groups
        ]
        sparse = math.prod(len(v.names) for v in listed_ones) > 1.5 * (
            self.combined(listed_ones).max() + 1
        )
        few = len(self._conditions.names) <= MOST_LEVELS
        if sparse and few and all(not v.sampled and v.factor.path != "seed" for v in self.swept):
            listed_ones = [self._conditions]
        return [*arms, *listed_ones, *sampled]


def _title(factor: Factor) -> str:
    if factor.name in _VAGUE and factor.path and factor.path.count(".") > 1:
        return f"{factor.path.split('.')[1]}.{factor.name}"
    return CONDITION if factor.path == LABEL else factor.name


def _distinct(values: Reals, digits: int) -> bool:
    return len({rounded(value, digits) for value in values}) == len(set(values))
