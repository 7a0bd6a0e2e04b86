"""Plays a finished run again where its plug-in gives cause for doubt.

The dry run before a sweep sees only the first steps. This finds what goes wrong after them.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from time import process_time
from typing import NamedTuple

from sim_core.errors import Disrupted, Fenced, Paused, RunFailed, StoreUnwritable
from sim_core.experiment.spec import Plugins, Run
from sim_core.plugins.shared_state import (
    FEW_ITEMS,
    MANY_ITEMS,
    UNSEEDED,
    UNSURE_SEED,
    lines_matching,
    sample_globals,
)

FIRST_STEPS = 2
MOST_NAMED = 8
# After a close look at the globals, this many times its cost passes before the next.
REST_AFTER_A_LOOK = 100

Play = Callable[[int | None], Awaitable[bytes]]
"""Plays a run from its start, to its end or to a step, and returns its digest."""


class Before(NamedTuple):
    """The globals as a run found them, to `most` items of each."""

    most: int
    samples: dict[str, object]


class SecondPlays:
    """One job's checks. With `untried`, the dry run got through no step."""

    def __init__(self, plugins: Plugins, notice: Callable[[str], None], *, untried: bool) -> None:
        self._plugins, self._notice, self._untried = plugins, notice, untried
        self._unseeded = [*lines_matching(UNSEEDED, plugins)]
        self._unsure = [
            line
            for line in lines_matching(UNSURE_SEED, plugins)
            if not (plugins.called and re.search(r"\((seed=)?seed\)", line))  # That is our seed.
        ]
        self._next_close_look = 0.0
        self._passed: set[tuple[str, ...]] = set()
        self._failures: dict[str, str] = {}
        self._one_at_a_time = asyncio.Lock()

    def begin(self, run: Run) -> Before | None:
        """Return what `confirm` needs, or None for a run that is not checked."""
        if not (run.condition.code and run.condition.repeatable):
            return None
        self._refuse_after_failure(run)
        if (began := process_time()) < self._next_close_look:
            return Before(FEW_ITEMS, sample_globals(self._plugins, FEW_ITEMS))
        samples = sample_globals(self._plugins, MANY_ITEMS)
        self._next_close_look = began + (process_time() - began) * REST_AFTER_A_LOOK
        return Before(MANY_ITEMS, samples)

    def note_set_up(self, before: Before) -> None:
        """Count a global that the run's set-up has changed, even if its steps change it back."""
        before.samples.update(dict.fromkeys(self._changed(before), object()))

    async def confirm(
        self, run: Run, before: Before, digest: bytes, play: Play, *, resumed: bool
    ) -> None:
        """Raise `RunFailed` if the run comes out differently, or one of its plug-in's has."""
        doubts = [f"{name}, which all runs share, has changed" for name in self._changed(before)]
        doubts += [f"{line} has no seed" for line in self._unseeded]
        case = run.condition.identity, *doubts
        async with self._one_at_a_time:  # Side by side, they might go wrong just as before.
            self._refuse_after_failure(run)
            is_due = doubts and (resumed or case not in self._passed)
            doubts += [f"{line} may have no seed" for line in self._unsure]
            if is_due or self._unsure:
                self._notice(f"Some runs are played twice to check them, since {doubts[0]}.")
                await self._compare(run, lambda: _equals(digest, play), doubts)
                self._passed.add(case)
                self._unsure = []  # Once in a job is enough, as most such seeds are sound.
            elif self._untried and run.condition.spec.steps <= FIRST_STEPS:
                await self._compare(run, lambda: _equals(digest, play), [])
            elif self._untried:
                await self._compare(run, lambda: _begins_alike(play), [])
            self._untried = False
            self._refuse_after_failure(run)

    def _changed(self, before: Before) -> list[str]:
        then, now = before.samples, sample_globals(self._plugins, before.most)
        return [name for name in now if name not in then or then[name] != now[name]]

    async def _compare(
        self, run: Run, is_same: Callable[[], Awaitable[bool]], doubts: list[str]
    ) -> None:
        try:
            if await is_same():
                return
        except (Disrupted, Fenced, Paused, StoreUnwritable):
            raise
        except (Exception, SystemExit):  # Such as a prompt that has no reply.
            pass
        self._failures[run.condition.code] = "\n".join(
            [
                *(f"Likely cause: {doubt}." for doubt in doubts[:MOST_NAMED]),
                "A plug-in is not repeatable: a run differed when it was played again. Draw from "
                "self.rng or rng and keep state on self, or set `repeatable = False`.",
            ]
        )

    def _refuse_after_failure(self, run: Run) -> None:
        """One run may have left a global changed for good, which no later one would show."""
        if failure := self._failures.get(run.condition.code):
            raise RunFailed(failure)


async def _equals(digest: bytes, play: Play) -> bool:
    return await play(None) == digest


async def _begins_alike(play: Play) -> bool:
    return await play(FIRST_STEPS) == await play(FIRST_STEPS)
