"""Divides runs into packs. A job costs seconds to start, so each carries as many as it can."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from sim_core.experiment.spec import Run

MAX_RUNS_PER_PACK = 50_000
# A warm worker's share goes out in ever smaller packs, so that one that is ahead can take more.
TAPER = (16, 8, 5, 2, 1)


@dataclass(eq=False)
class Pack:
    """The runs of one job, and what its attempts so far have shown."""

    number: int
    runs: list[Run]
    attempts: int = 0
    silences: int = 0
    fruitless: int = 0
    strikes: Counter[tuple[str, int]] = field(default_factory=Counter)

    @property
    def calls_models(self) -> bool:
        """Whether its runs wait on models. But for a fork's arms, all of them do or none."""
        return any(run.condition.spec.models for run in self.runs)


def pack_runs(
    runs: Sequence[Run], workers: int, runs_per_job: int | None, *, warm: bool = False
) -> list[Pack]:
    """Return packs that keep the order of `runs`, with those that call no model first.

    Runs that share model replies, or the steps before a fork, stay together even past
    `runs_per_job`. With `warm`, a job costs next to nothing to start.
    """
    families: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        shares = run.condition.spec.models or run.condition.arm
        families[run.trunk if shares else run.run_id].append(run)
    rule_based: list[list[Run]] = []
    waiting: list[list[Run]] = []
    for family in families.values():
        (waiting if any(run.condition.spec.models for run in family) else rule_based).append(family)
    packs: list[Pack] = []
    for units in (rule_based, waiting):
        count = -(-len(units) // (runs_per_job or MAX_RUNS_PER_PACK))
        if runs_per_job is None:
            count = min(len(units), -(-count // workers) * workers)
        weights = [1] * count
        is_even = runs_per_job or units is waiting or not 1 < count == workers
        if warm and not is_even and len(units) >= workers * max(TAPER):
            weights = [weight for weight in TAPER for _ in range(workers)]
        # Dealt like cards, so that costly conditions spread over all packs.
        dealt = [Pack(len(packs) + place + 1, []) for place in range(len(weights))]
        turns = [
            pack
            for lap in range(max(TAPER))
            for pack, weight in zip(dealt, weights, strict=True)
            if weight > lap
        ]
        for pack, unit in zip(itertools.cycle(turns), units):
            pack.runs += unit
        packs += dealt
    return packs
