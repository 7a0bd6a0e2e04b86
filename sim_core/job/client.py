"""A job's connection to the sweep's owner: its permits, its orders, and its lifeline."""

import asyncio
import contextlib
import faulthandler
import itertools
import select
import socket
import threading
from collections.abc import Callable
from time import monotonic

import msgspec

from sim_core.errors import Fenced, Paused
from sim_core.job import messages
from sim_core.llm.permits import PermitRequest, RequestOutcome
from sim_core.waking import wake

PING_S = 1.0
MOST_UNSENT = 64

_DECODER = msgspec.json.Decoder(messages.FromOwner)


class CoordinatorClient:
    """Connects at once, inside the event loop. Raises `Fenced` if the owner will not have it.

    A thread listens, so that `on_stop` and `on_orphaned` are called even while a run computes.
    """

    def __init__(
        self,
        job_spec: messages.JobSpec,
        on_stop: Callable[[], None],
        on_orphaned: Callable[[], None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_stop, self._on_orphaned = on_stop, on_orphaned
        self._sending = threading.Lock()
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[bool]] = {}
        self._unsent: list[bytes] = []
        self._flush_is_due = self._leaving = self._is_cut = False
        self._watched = job_spec.watched
        try:
            self._socket = socket.create_connection((job_spec.host, job_spec.port), timeout=30)
        except OSError as error:
            raise ConnectionError(
                f"cannot reach the sweep's owner at {job_spec.host}:{job_spec.port}: {error}"
            ) from None
        self._socket.settimeout(None)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.send(messages.Hello(job_spec.token))
        with self._socket.makefile("rb", buffering=0) as stream:
            first = stream.readline()
        if not first:
            self._socket.close()
            raise Fenced
        self.variables = msgspec.json.decode(first, type=messages.Welcome).variables
        if self._watched:
            # A dying process can still write its stack, which the owner keeps as the run's error.
            faulthandler.enable(self._socket.fileno(), all_threads=False)
        self._listener = threading.Thread(target=self._listen, daemon=True)

    def listen(self) -> None:
        """Start taking the owner's messages."""
        self._listener.start()

    def send(self, message: messages.FromJob) -> None:
        """Send a message. If the owner is gone, the listener finds out."""
        self._unsent.append(messages.as_line(message))
        self._flush()

    async def acquire(self, request: PermitRequest) -> int:
        """Wait for a permit and return its number. Raises `Paused` if none will come."""
        if self._is_cut:
            raise Paused
        permit = next(self._numbers)
        verdict = self._waiting[permit] = self._loop.create_future()
        self._send_soon(messages.PermitWanted(permit, request))
        if not await verdict:
            raise Paused
        return permit

    def release(self, permit: int, outcome: RequestOutcome | None) -> None:
        """Give a permit back. `outcome` is None if the request was cut short."""
        self._send_soon(messages.PermitReturned(permit, outcome))

    def computing(self, run_id: str | None, seconds_left: float | None = None) -> None:
        """Name the run whose code executes now. After `seconds_left` of it, the process ends."""
        if not self._watched:
            return
        self.send(messages.Computing(run_id))
        if seconds_left is None:
            faulthandler.cancel_dump_traceback_later()
        else:
            # A watchdog in C, since a hung run may never let go of the interpreter.
            descriptor = self._socket.fileno()
            faulthandler.dump_traceback_later(max(seconds_left, 0.001), file=descriptor, exit=True)

    def close(self, bye: messages.Bye | None) -> None:
        """Hang up. Without a `bye`, the owner takes the job for dead."""
        self._leaving = True
        if self._watched:
            faulthandler.cancel_dump_traceback_later()
            faulthandler.disable()
        if bye:
            self.send(bye)
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        if self._listener.is_alive():
            self._listener.join(5)
        self._socket.close()

    def _send_soon(self, message: messages.FromJob) -> None:
        """Send a message together with others, by the end of the loop's turn."""
        self._unsent.append(messages.as_line(message))
        if len(self._unsent) >= MOST_UNSENT:
            self._flush()
        elif not self._flush_is_due:
            self._flush_is_due = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        with self._sending, contextlib.suppress(OSError):
            self._flush_is_due = False
            if batch := self._unsent[:]:
                del self._unsent[: len(batch)]  # Another thread may have added one since.
                self._socket.sendall(b"".join(batch))

    def _listen(self) -> None:
        unread, next_ping = b"", 0.0
        # Not select.select, which fails on the high descriptors of a busy process.
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        with contextlib.suppress(OSError, RuntimeError):
            while True:
                if monotonic() >= next_ping:
                    self.send(messages.Ping())
                    next_ping = monotonic() + PING_S
                if not poller.poll(PING_S * 1000):
                    continue
                if not (received := self._socket.recv(1 << 16)):
                    break
                *lines, unread = (unread + received).split(b"\n")
                orders = list(map(_DECODER.decode, lines))
                if messages.Stop() in orders:
                    self._on_stop()
                self._loop.call_soon_threadsafe(self._deliver, orders)
        if not self._leaving:
            self._on_orphaned()
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._refuse_all)

    def _refuse_all(self) -> None:
        self._is_cut = True
        self._deliver([messages.PermitAnswer(permit, False) for permit in self._waiting])

    def _deliver(self, orders: list[messages.FromOwner]) -> None:
        answers = (order for order in orders if isinstance(order, messages.PermitAnswer))
        wake([(self._waiting.pop(answer.permit), answer.granted) for answer in answers])
