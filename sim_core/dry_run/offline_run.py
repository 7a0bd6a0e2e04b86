"""Runs the real step loop outside a sweep, where no model can be reached."""

import contextlib
import math
import traceback
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from sim_core.errors import RunFailed
from sim_core.experiment.paths import show
from sim_core.experiment.spec import Condition, Plan, Run, Spec
from sim_core.plugins.registry import Registry
from sim_core.resolve.builder import RunBuilder
from sim_core.resolve.compatibility import checked_builder
from sim_core.store.disk import Folder
from sim_core.store.journal import History, Journal, JournalIndex, Key
from sim_core.store.records import Entry

CANDIDATES = 400


class OfflineHost:
    """Hosts one run at a time. It has nothing to do between steps unless `due` is set."""

    due = math.inf

    def between_steps(self) -> None:
        pass

    def waiting(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def notice(self, text: str) -> None:
        pass


class RecordedReplies(History):
    """A run's journaled replies, and no others. `found` and `missed` count lookups by step."""

    def __init__(self, run: Run, folder: Folder, index: JournalIndex) -> None:
        self._run = run
        self._histories = {
            name: History(Journal(folder, "0"), index.places(name))
            for name in {run.trunk, run.history}
        }
        self.found: Counter[int] = Counter()
        self.missed: Counter[int] = Counter()

    def find(self, key: Key, prompt_hash: str) -> Entry:
        """Return the reply to this very prompt, or raise `RunFailed`."""
        step, agent, *_ = key
        entry = self._histories[history_at(self._run, step)].find(key, prompt_hash)
        if entry and entry.prompt_hash == prompt_hash:
            self.found[step] += 1
            return entry
        self.missed[step] += 1
        whose = "the experimenter's" if agent is None else f"agent {agent}'s"
        problem = "is not the one that was recorded" if entry else "has no reply in the journal"
        raise RunFailed(f"In step {step}, {whose} prompt {problem}.")

    async def add(self, entry: Entry) -> None:
        """Keep no copy of a reply that is borrowed, as nothing is written here."""


def history_at(run: Run, step: int) -> str:
    """Return the history that holds a run's replies of `step`."""
    return run.history if step >= run.own_from else run.trunk


def offline_builder(spec: Spec, registry: Registry, plan: Plan) -> RunBuilder:
    """Return a checked builder whose agents all run in this process."""
    groups = [replace(group, isolation=None) for group in spec.groups]
    return checked_builder(replace(spec, groups=groups), registry, plan.data)


def cause_of(error: BaseException) -> str:
    """Return in one line why a run failed."""
    text = str(error) if type(error) is RunFailed else traceback.format_exception_only(error)[-1]
    return text.strip().partition("\n")[0][:400]


def spread(conditions: Sequence[Condition], count: int) -> list[Condition]:
    """Return `count` conditions among which each swept value is about equally common."""
    size = min(len(conditions), max(CANDIDATES, count))
    left = [conditions[n * len(conditions) // size] for n in range(size)]
    if count >= min(size, CANDIDATES):
        return [left[n * size // min(count, size)] for n in range(min(count, size))]
    levels = [list(enumerate(map(show, [c.arm, *c.values]))) for c in left]
    used: Counter[tuple[int, str]] = Counter()
    free, chosen = set(range(size)), []
    for turn in range(count):
        aim = (turn + 0.5) * size / count - 0.5
        best = min((sum(used[level] for level in levels[n]), abs(n - aim), n) for n in free)[2]
        used.update(levels[best])
        free.remove(best)
        chosen.append(left[best])
    return chosen
