"""What is left of a sweep: runs, calls, tokens, cost and time. No model is called to find out."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from sim_core.analysis.status import Summary, summarise
from sim_core.errors import count
from sim_core.experiment.schema import Model
from sim_core.experiment.spec import Plan, Run
from sim_core.forecast.estimator import Demand, Estimator
from sim_core.forecast.judges import judges_demands
from sim_core.forecast.observed_usage import ObservedUsage, observed_usage
from sim_core.forecast.sent_batches import SentBatches
from sim_core.forecast.workload import ONE, Range
from sim_core.llm.permits import limiter_key
from sim_core.llm.prices import BATCH_SHARE, Pricing
from sim_core.plugins.registry import registry_with
from sim_core.store import layout
from sim_core.store.catalog import Catalog
from sim_core.store.disk import Folder
from sim_core.store.opening import open_view
from sim_core.store.records import Given
from sim_core.store.view import View
from sim_core.sweep.changed_inputs import PresentInputs

# What is assumed until runs have finished.
INPUT_TOKENS = Range(0.7, 1, 1.6)
LEAST_OUTPUT_TOKENS = 0.5
MOST_OUTPUT_TOKENS = 1000  # For a model without max_tokens.
LATENCY_S = Range(0.3, 1.5, 10)
BATCH_S = Range(60, 3600, 86_400)

COMPUTING = Range(0.5, 1.5, 4)  # Times a dry run's, which stores nothing.
LOCAL_START_S, RAY_START_S = Range(1, 2, 5), Range(5, 25, 45)


class Need(NamedTuple):
    """What one model is still to be asked. Whatever cannot be known is None."""

    calls: Range = Range()
    input_tokens: Range | None = Range()
    output_tokens: Range | None = Range()
    cost_usd: Range | None = Range()

    def plus(self, other: "Need") -> "Need":
        """Return the sum."""
        rest = (a and b and a.plus(b) for a, b in zip(self[1:], other[1:], strict=True))
        return Need(self.calls.plus(other.calls), *rest)


class Forecast(NamedTuple):
    """`runs` are left to do. The folder has `so_far`, of which `measured` runs were used.

    The calls that are `sent` wait in a batch, and are neither in `total` nor in `so_far`.
    """

    runs: int
    total: Need
    models: dict[str, Need]
    seconds: Range
    sent: Need
    so_far: Summary
    measured: int
    notes: list[str]

    @property
    def total_cost_usd(self) -> float | None:
        """What the whole sweep is likely to come to, if that is known."""
        spent, sent, left = self.so_far.cost_usd, self.sent.cost_usd, self.total.cost_usd
        return spent + sent.likely + left.likely if spent is not None and sent and left else None


def forecast(plan: Plan, folder: Folder, *, workers: int, local: bool) -> Forecast:
    """Return what `run` would do in `folder`, which need not exist. Raises `InputError`."""
    view = _view(plan, folder)
    left = view.unfinished()
    with registry_with(plan.plugins) as registry:
        estimator = Estimator(plan, registry, folder, left)
        demands = estimator.demands(left)
        known, measured = observed_usage(folder, view, estimator, len(left)) if demands else ({}, 0)
        computing = estimator.computing_seconds(left) / max(min(workers, len(left)), 1)

    models: dict[str, Need] = defaultdict(Need)
    busy: dict[str, Range] = defaultdict(Range)
    batched: dict[str, Need] = defaultdict(Need)
    batches: Counter[str] = Counter()
    longest, notes = Range(), list(estimator.notes)
    judging = list(judges_demands(folder, view, left, demands))
    waiting, sent = SentBatches(folder, view.given.plan, left), Need()
    for whole, of_judge in [*((d, False) for d in demands), *((d, True) for d in judging)]:
        model, past = whole.model, None if of_judge else known.get(whole.model.model)
        demand, in_batch = waiting.take(whole, of_judge=of_judge)
        if in_batch.calls.high:
            sent = sent.plus(_need(in_batch, past)._replace(calls=in_batch.calls))
        need = _need(demand, past)
        models[model.model] = models[model.model].plus(need)
        limiter = limiter_key(demand.name, model)
        if model.batch:
            batched[demand.name] = batched[demand.name].plus(need)
            batches[demand.name] = max(batches[demand.name], math.ceil(demand.rounds), 1)
        else:
            busy[limiter] = busy[limiter].plus(_seconds(model, need, past))
        # However many calls may be in flight, a run's steps come one after another.
        latency = BATCH_S if model.batch else past.latency if past else LATENCY_S
        longest = _most([longest, latency.times(demand.rounds)])
        if model.max_tokens is None and not (past and past.written):
            notes.append(
                f"{model.model} has no max_tokens, so nothing bounds a reply. The high end "
                f"assumes {MOST_OUTPUT_TOKENS:,} tokens, which a reasoning model can exceed."
            )
        if not Pricing(model).known:
            notes.append(
                f"The price of {model.model} is unknown. Give it in models.{demand.name}, in USD "
                "per million tokens, as price: {input: 1, output: 4}"
            )
    # The judges' batch follows the runs'.
    of_runs, of_judges = ({d.name for d in some if d.model.batch} for some in (demands, judging))
    if of_runs and of_judges:
        longest = longest.plus(BATCH_S)
        batches.update(of_runs & of_judges)
    notes += [_about_batches(n, need, batches[n]) for n, need in batched.items() if need.calls.high]
    if sent.calls.high:
        notes.append(
            f"What is left to pay excludes {count(round(sent.calls.high), 'call')} in a batch "
            "that is already sent."
        )
    total = Need()
    for need in models.values():
        total = total.plus(need)
    seconds = _most([longest, *busy.values()]).plus(COMPUTING.times(computing))
    seconds = seconds.plus(LOCAL_START_S if local else RAY_START_S) if left else seconds
    summary = summarise(folder, view)
    notes += _about_the_folder(view, left) + _about_the_budget(plan, summary, total)
    return Forecast(
        len(left), total, dict(models), seconds, sent, summary, measured, list(dict.fromkeys(notes))
    )


def _view(plan: Plan, folder: Folder) -> View:
    """Return what the folder has of `plan`, whichever experiment it was last given."""
    if not (layout.holds_store(folder) and layout.attempts(folder, layout.COMMITS)):
        return View(Given(plan), Catalog(folder))
    stored, plan = open_view(folder), PresentInputs(folder, plan).plan
    given = Given(plan, stored.given.kept, reported_damage=sorted(stored.catalog.damaged))
    return View(given, stored.catalog)


def _need(demand: Demand, past: ObservedUsage | None) -> Need:
    model, calls, size = demand.model, demand.calls, demand.size
    if past and past.calls != ONE:
        calls = past.calls.times(calls.likely)
    if size is None:
        return Need(calls, None, None, None)
    if past and past.read and past.written:
        # These factors are of a run's totals, and so include any extra calls.
        read = past.read.times(size.read * demand.calls.likely)
        written = past.written.times(size.written * demand.calls.likely)
    else:
        most = model.max_tokens or MOST_OUTPUT_TOKENS
        usual = min(size.written, most)
        read = INPUT_TOKENS.times(size.read).times(calls)
        written = Range(LEAST_OUTPUT_TOKENS * usual, usual, most).times(calls)
    pricing, cached = Pricing(model), past.cached if past else 0.0

    def cost(count: float, inputs: float, outputs: float) -> float:
        # A price may depend on the length of one prompt.
        return count * (pricing.cost_of(inputs / count, outputs / count, cached * inputs / count))

    counts = [max(number, 1) for number in calls]
    return Need(
        calls, read, written, Range(*map(cost, counts, read, written)) if pricing.known else None
    )


def _seconds(model: Model, need: Need, past: ObservedUsage | None) -> Range:
    """Return how long these calls hold their model's limits."""
    limits = model.limits
    at_once = Range(*[limits.concurrency] * 3)
    if past:
        # A server that was already full when it was measured gets no faster with more in flight.
        tried = min(past.at_once, limits.concurrency)
        at_once = Range(limits.concurrency, math.sqrt(tried * limits.concurrency), tried)
    waited = need.calls.times(past.latency if past else LATENCY_S)
    bounds = [waited.times(Range(*(1 / number for number in at_once)))]
    if limits.rpm:
        bounds.append(need.calls.times(60 / limits.rpm))
    if limits.tpm and need.input_tokens and need.output_tokens:
        bounds.append(need.input_tokens.plus(need.output_tokens).times(60 / limits.tpm))
    return _most(bounds)


def _most(ranges: Iterable[Range]) -> Range:
    return Range(*map(max, zip(*ranges, strict=True)))


def _about_batches(name: str, need: Need, batches: int) -> str:
    saved = "half"
    if need.cost_usd:
        usd = need.cost_usd.likely * (1 / BATCH_SHARE - 1)
        saved = f"about ${usd:,.2f}" if usd >= 0.1 else f"about ${usd:.4f}"
    return (
        f"models.{name}.batch saves {saved}. The sweep waits for {batches:,} batch(es), one after "
        "another. The time assumes an hour for each, and the provider may take a day."
    )


def _about_the_folder(view: View, left: list[Run]) -> list[str]:
    stored = (view.catalog.states.get(run.run_id) for run in left)
    counts = Counter(state.progress.status for state in stored if state)
    notes = []
    if counts["failed"]:
        notes.append(
            f"What is left includes {count(counts['failed'], 'failed run')}, to be tried again."
        )
    if counts["done"]:
        notes.append(
            f"What is left includes {count(counts['done'], 'finished run')}, because a plug-in has "
            "changed. With --changed-plugins keep, finished runs cost nothing."
        )
    return notes


def _about_the_budget(plan: Plan, summary: Summary, total: Need) -> list[str]:
    calls, usd = (summary.spent.calls, summary.spent.usd) if summary.spent else (0, 0.0)
    notes = []
    for key, limit, spent, needed in (
        ("calls", plan.budget_calls, calls, total.calls),
        ("usd", plan.budget_usd, usd, total.cost_usd),
    ):
        if limit is not None and needed and needed.high and spent + needed.high > limit + 1e-9:
            chance = "will probably" if spent + needed.likely > limit + 1e-9 else "may"
            notes.append(f"The sweep {chance} pause: budget.{key} is {limit:,}.")
    return notes
