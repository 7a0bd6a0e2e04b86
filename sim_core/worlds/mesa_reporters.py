"""Reads a Mesa model's reporters, so that a step's row is the state after that step."""

import contextlib
import pickle
import random
import sys
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import numpy as np

from sim_core.env.streams import get_globals, set_globals
from sim_core.env.wrapping import number_or_text

Row = dict[str, Any]


class Reporters:
    """The reporters of a model that has just been built. `first` is its row for step 0.

    The model's own rows are taken where they serve. Elsewhere the reporters are asked, and what
    they draw is put back, so that the run goes as it would if nobody had asked.
    """

    def __init__(self, model: Any) -> None:
        self._model, self._streams = model, _Streams(model)
        self._new_collector = kind = sys.modules["mesa"].DataCollector
        collectors = [getattr(model, "datacollector", None), *vars(model).values()]
        self._collector = next((one for one in collectors if isinstance(one, kind)), None) or kind()
        self._collected = 0
        self._reporters = self._collector.model_reporters
        self._spares: dict[str, Any] = {}  # Collectors of one reporter each.
        self.first = self._newly_collected() or self._asked(self._reporters, lenient=True)
        self._unchanged = {name: _as_text(value) for name, value in self.first.items()}
        self._lagging: list[str] = []

    def after_step(self, *, is_last: bool) -> Row:
        """Return the row of the step that the model has just taken."""
        if not (row := self._newly_collected()):
            return self._asked(self._reporters if is_last else self._lagging)
        row |= self._asked(self._lagging)
        self._correct_lagging(row)
        return row

    def of_agents(self) -> list[tuple[Any, str, Any]]:
        """Return each agent with each of its reporters' names and values."""
        by_type = {object: self._collector.agent_reporters, **self._collector.agenttype_reporters}
        with self._streams.put_back():
            return [
                (agent, str(name), reporter(agent))
                for agent in self._model.agents
                for kind, reporters in by_type.items()
                if isinstance(agent, kind)
                for name, reporter in reporters.items()
            ]

    def _newly_collected(self) -> Row:
        """Return the model's own latest row, if it has collected one since the last call."""
        series = self._collector.model_vars
        before, self._collected = self._collected, min(map(len, series.values()), default=0)
        return {name: of[-1] for name, of in series.items()} if self._collected > before else {}

    def _correct_lagging(self, row: Row) -> None:
        """Put right the values that were collected before the step had changed them.

        A reporter shows that in the step in which it first changes. Each is judged by itself,
        since a clock has moved even in a model that collects before all else. One that draws
        changes at every call, and so is taken to lag if another does.
        """
        doubtful = [name for name, first in self._unchanged.items() if _as_text(row[name]) == first]
        now = row | self._asked(doubtful, lenient=True)
        lagged_before = len(self._lagging)
        for name, first in list(self._unchanged.items()):
            if _as_text(now[name]) == first:
                continue
            del self._unchanged[name]
            if name in doubtful and (lagged_before or not self._draws(name)):
                self._lagging.append(name)
                row[name] = now[name]
        if len(self._lagging) > lagged_before:
            drawing = [name for name in row if name not in self._lagging and self._draws(name)]
            self._lagging += drawing
            row |= self._asked(drawing)
            self._unchanged = {k: v for k, v in self._unchanged.items() if k not in drawing}

    def _asked(self, names: Collection[str], *, lenient: bool = False) -> Row:
        """Return what these reporters say now. With `lenient`, those that fail are left out."""
        row: Row = {}
        if names:
            with self._streams.put_back():
                for name in names:
                    try:
                        row[name] = self._value_of(name)
                    except Exception:
                        if not lenient:
                            raise
        return row

    def _draws(self, name: str) -> bool:
        """Return whether a reporter now takes random numbers."""
        with self._streams.put_back() as before, contextlib.suppress(Exception):
            self._value_of(name)
            return pickle.dumps(self._streams.states()) != pickle.dumps(before)
        return False

    def _value_of(self, name: str) -> Any:
        if name not in self._spares:
            self._spares[name] = self._new_collector({name: self._reporters[name]})
        self._spares[name].collect(self._model)
        return self._spares[name].model_vars[name].pop()


class _Streams:
    """The global random streams, and those that are attributes of a model."""

    def __init__(self, model: Any) -> None:
        self._access: list[tuple[Callable[[], Any], Callable[[Any], None]]] = [
            (get_globals, set_globals)
        ]
        for one in vars(model).values():
            if isinstance(one, random.Random) and not isinstance(one, random.SystemRandom):
                self._access.append((one.getstate, one.setstate))
            elif isinstance(one, np.random.RandomState):
                self._access.append((partial(one.get_state, legacy=False), one.set_state))
            elif isinstance(one, np.random.Generator):
                state = one.bit_generator, "state"
                self._access.append((partial(getattr, *state), partial(setattr, *state)))

    def states(self) -> list[Any]:
        return [read() for read, _ in self._access]

    @contextlib.contextmanager
    def put_back(self) -> Iterator[list[Any]]:
        """Give the streams' states, and return them to these afterwards."""
        states = self.states()
        try:
            yield states
        finally:
            for (_, write), state in zip(self._access, states, strict=True):
                write(state)


def _as_text(value: Any) -> str:
    """Return text that is the same for equal values, even NaN."""
    return repr(number_or_text(value))
