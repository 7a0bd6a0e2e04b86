"""Spans for runs, steps, asks, tools and model calls, with the ids of W3C Trace Context."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sim_core.env.rows import Sink
from sim_core.store.records import Entry


class Span(NamedTuple):
    """What a span's children need to know of it. `span_id` is None above a trace's root."""

    trace_id: str
    span_id: str | None


class Tracer:
    """Writes spans as rows. While there is no `step`, spans without a parent are not taken."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self.step: Span | None = None

    @contextlib.contextmanager
    def span(self, name: str, agent: int | None, parent: Span | None) -> Iterator[None]:
        """Time the block, under `parent` or else the step. If it raises, its status is `error`."""
        if (parent := parent or self.step) is None:
            yield
            return
        span, start = new_span(parent), time.time()
        try:
            yield
        except Exception:
            self.add(name, span, parent, start, time.time(), agent, ok=False)
            raise
        self.add(name, span, parent, start, time.time(), agent)

    def add(
        self,
        name: str,
        span: Span,
        parent: Span,
        start: float,
        end: float,
        agent: int | None = None,
        *,
        ok: bool = True,
    ) -> None:
        """Record a span that is over. Times are seconds since 1970."""
        self._sink.log(
            "spans",
            agent=agent,
            trace_id=span.trace_id,
            span_id=span.span_id,
            parent_span_id=parent.span_id,
            name=name,
            start_time=round(start * 1e6),
            end_time=round(end * 1e6),
            status="ok" if ok else "error",
        )

    def add_calls(self, calls: Sequence[tuple[Span, Entry]]) -> None:
        """Record the spans of model calls, each with its parent."""
        ids = os.urandom(8 * len(calls)).hex()
        self._sink.log_many(
            "spans",
            len(calls),
            agent=[entry.agent for _, entry in calls],
            trace_id=[parent.trace_id for parent, _ in calls],
            span_id=[ids[at : at + 16] for at in range(0, len(ids), 16)],
            parent_span_id=[parent.span_id for parent, _ in calls],
            name=[f"call {entry.model}" for _, entry in calls],
            start_time=[round((entry.received_at - entry.latency_s) * 1e6) for _, entry in calls],
            end_time=[round(entry.received_at * 1e6) for _, entry in calls],
            status="ok",
        )


def new_span(parent: Span) -> Span:
    """Return the ids of a child of `parent`."""
    return Span(parent.trace_id, os.urandom(8).hex())
