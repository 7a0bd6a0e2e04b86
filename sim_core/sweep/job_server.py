"""The owner's end of its jobs' connections, served by a thread of its own."""

import asyncio
import secrets
import threading
import traceback
from collections.abc import Callable
from typing import Any, cast

import msgspec

from sim_core.experiment.schema import Model
from sim_core.job import messages
from sim_core.llm.permits import limiter_key
from sim_core.sweep.limiter import ModelLimiter
from sim_core.sweep.permit_scheduler import AGAIN, Halt, Permit, PermitScheduler

MAX_LINE_BYTES = 1_000_000
MAX_LAST_WORDS = 200
BACKLOG = 4096  # All the jobs of a large cluster call at about the same time.

_DECODER = msgspec.json.Decoder(messages.FromJob)


class JobConnection:
    """What is known of one job attempt. `over` is set once it has hung up or been cut off."""

    def __init__(self, variables: dict[str, str], secret: dict[str, str]) -> None:
        self.token = secrets.token_hex(16)
        self.variables = variables
        self.secret = secret
        self.over = threading.Event()
        self.connection: _JobProtocol | None = None
        self.heard = 0
        self.bye: messages.Bye | None = None
        self.computing: str | None = None
        self.last_words: list[str] = []


class JobServer:
    """Listens on `host` for the jobs that it was told to expect, and for no others."""

    def __init__(
        self, host: str, scheduler: PermitScheduler, notice: Callable[[str], None]
    ) -> None:
        self.scheduler = scheduler
        self.notice = notice
        self.lines: dict[str, JobConnection] = {}
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(self._break_off)
        threading.Thread(target=self._serve, daemon=True).start()
        serving = self._loop.create_server(lambda: _JobProtocol(self), host, 0, backlog=BACKLOG)
        self._server = asyncio.run_coroutine_threadsafe(serving, self._loop).result()
        self.port: int = self._server.sockets[0].getsockname()[1]

    def expect(
        self, variables: dict[str, str], secret: dict[str, str] | None = None
    ) -> JobConnection:
        """Return a line for one job, which will be given these environment variables.

        It gets the `secret` ones only if it calls from this machine.
        """
        line = JobConnection(variables, secret or {})
        self._call(lambda: self.lines.update({line.token: line}))
        return line

    def limit(self, name: str, model: Model) -> None:
        """Grant permits for one more model, within its limits."""
        self._call(lambda: self.scheduler.add(limiter_key(name, model), ModelLimiter(name, model)))

    def cut(self, line: JobConnection) -> None:
        """Hang up on a job, and never let it back. It gets no permit after this returns."""

        def hang_up() -> None:
            self.lines.pop(line.token, None)
            if line.connection:
                line.connection.drop()

        self._call(hang_up)

    def halt(self, halt: Halt) -> None:
        """Grant nothing more. An interruption also stops the runs that need no permits."""

        def close() -> None:
            self.scheduler.close(halt)
            for line in list(self.lines.values()):
                if line.connection and halt.kind == "interrupted":
                    line.connection.send(messages.Stop())

        self._call(close)

    def close(self) -> None:
        """Cut every line and stop listening."""
        for line in list(self.lines.values()):
            self.cut(line)
        self._call(self._server.close)
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _break_off(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """Stop the sweep if a callback fails, since a job may be left waiting for its verdict."""
        if "handle" not in context:  # It is one connection's trouble, and ends that alone.
            loop.default_exception_handler(context)
            return
        report = "".join(traceback.format_exception(context["exception"]))
        self.scheduler.close(Halt("broken", f"{report}This is a fault in simsweep. Please {AGAIN}"))
        for line in list(self.lines.values()):
            if line.connection:
                line.connection.drop()

    def _serve(self) -> None:
        self._loop.run_forever()
        self._loop.close()

    def _call(self, function: Callable[[], None]) -> None:
        async def call() -> None:
            function()

        asyncio.run_coroutine_threadsafe(call(), self._loop).result()


class _JobProtocol(asyncio.Protocol):
    def __init__(self, server: JobServer) -> None:
        self._job_server = server
        self._line: JobConnection | None = None
        self._unread = b""
        self._unsent: list[bytes] = []
        self._permits: dict[int, Permit] = {}
        self._runs: set[str] = set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self.drop()

    def data_received(self, data: bytes) -> None:
        *lines, self._unread = (self._unread + data).split(b"\n")
        for text in lines:
            if self._transport.is_closing():
                return
            try:
                message = _DECODER.decode(text)
            except ValueError:
                message = None
            if self._line is None:
                self._greet(message)
            elif message:
                self._handle(self._line, message)
            elif len(self._line.last_words) < MAX_LAST_WORDS:
                self._line.last_words.append(text.decode(errors="replace"))
        if len(self._unread) > MAX_LINE_BYTES:
            self.drop()

    def send(self, message: messages.FromOwner) -> None:
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent.append(messages.as_line(message))

    def _flush(self) -> None:
        batch, self._unsent = self._unsent, []
        if not self._transport.is_closing():
            self._transport.write(b"".join(batch))

    def drop(self) -> None:
        self._transport.abort()
        while self._permits:
            self._job_server.scheduler.settle(self._permits.popitem()[1], None)
        while self._runs:
            self._job_server.scheduler.end_run(self._runs.pop())
        if self._line:
            self._job_server.lines.pop(self._line.token, None)
            self._line.over.set()

    def _greet(self, message: object) -> None:
        line = (
            self._job_server.lines.get(message.token)
            if isinstance(message, messages.Hello)
            else None
        )
        if line is None or line.connection:
            self._transport.close()
            return
        self._line, line.connection = line, self
        theirs, ours = (self._transport.get_extra_info(end) for end in ("peername", "sockname"))
        is_here = theirs and ours and theirs[0] == ours[0]
        self.send(messages.Welcome(line.variables | (line.secret if is_here else {})))
        if (halt := self._job_server.scheduler.halt) and halt.kind == "interrupted":
            self.send(messages.Stop())

    def _handle(self, line: JobConnection, message: messages.FromJob) -> None:
        line.heard += 1
        match message:
            case messages.PermitWanted(number, request):
                self._permits[number] = Permit(
                    request, lambda granted: self._answer(number, granted)
                )
                self._runs.add(request.run_id)
                self._job_server.scheduler.ask(self._permits[number])
            case messages.PermitReturned(number, outcome):
                self._job_server.scheduler.settle(self._permits.pop(number), outcome)
            case messages.Ended(run_id) if run_id in self._runs:
                self._runs.remove(run_id)
                self._job_server.scheduler.end_run(run_id)
            case messages.Computing(run_id):
                line.computing = run_id
            case messages.Notice(text):
                self._job_server.notice(text)
            case messages.Bye(unwritable):
                line.bye = message
                if unwritable:
                    self._job_server.scheduler.close(Halt("broken", unwritable))

    def _answer(self, number: int, granted: bool) -> None:
        if not granted:
            self._permits.pop(number, None)
        self.send(messages.PermitAnswer(number, granted))
