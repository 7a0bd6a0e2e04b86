"""Sends committed spans to an OpenTelemetry collector. The table `spans` has them in any case."""

import logging
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

from sim_core.engine.recorder import Rows

TIMEOUT_S = 3
SPANS_PER_REQUEST = 2000


class SpanExporter:
    """Exports in a thread. After a failure it gives one notice, and sends no more."""

    def __init__(self, address: str, notice: Callable[[str], None]) -> None:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        logging.getLogger("opentelemetry").setLevel(logging.CRITICAL)
        self._address = (
            address if urlsplit(address).path.strip("/") else f"{address.rstrip('/')}/v1/traces"
        )
        self._exporter = OTLPSpanExporter(endpoint=self._address, timeout=TIMEOUT_S)
        self._notice = notice
        self._thread = ThreadPoolExecutor(1)
        self._failed = False

    def export(self, runs: Sequence[Rows]) -> None:
        """Queue the spans among these rows."""
        spans = [
            {
                "run_id": rows.run_id,
                "step": chunk.step,
                **dict(zip(chunk.columns, row, strict=True)),
            }
            for rows in runs
            for chunk in rows.chunks
            if chunk.table == "spans"
            for row in zip(*chunk.columns.values(), strict=True)
        ]
        for first in range(0, len(spans), SPANS_PER_REQUEST):
            self._thread.submit(self._send, spans[first : first + SPANS_PER_REQUEST])

    def close(self) -> None:
        """Wait for what is queued."""
        self._thread.shutdown()

    def _send(self, rows: list[dict[str, Any]]) -> None:
        from opentelemetry import trace
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import ReadableSpan
        from opentelemetry.sdk.trace.export import SpanExportResult

        def context(row: dict[str, Any], key: str) -> trace.SpanContext | None:
            return (
                trace.SpanContext(int(row["trace_id"], 16), int(row[key], 16), False)
                if row[key]
                else None
            )

        resource = Resource({"service.name": "simsweep", "process.pid": os.getpid()})
        spans = [
            ReadableSpan(
                name=row["name"],
                context=context(row, "span_id"),
                parent=context(row, "parent_span_id"),
                resource=resource,
                attributes={
                    f"simsweep.{k}": row[k]
                    for k in ("run_id", "step", "agent")
                    if row[k] is not None
                },
                status=trace.Status(trace.StatusCode[row["status"].upper()]),
                start_time=row["start_time"] * 1000,
                end_time=row["end_time"] * 1000,
            )
            for row in rows
        ]
        if not self._failed and self._exporter.export(spans) is not SpanExportResult.SUCCESS:
            self._failed = True
            self._notice(f"{self._address} does not take traces. They are in the table `spans`.")
