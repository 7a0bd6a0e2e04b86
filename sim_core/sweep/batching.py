"""Sends the calls that jobs have left waiting as batches, and journals what comes back.

A batch is counted against the budget and recorded before it is sent. The record goes only once
its replies are in the journal, so a later command finds the batch again, and pays nothing twice.
"""

import asyncio
import contextlib
import secrets
import time
from collections import defaultdict
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from sim_core.errors import InputError
from sim_core.experiment.schema import Model
from sim_core.experiment.spec import Plan, fingerprint
from sim_core.llm import keys
from sim_core.llm.endpoint import why_refused
from sim_core.llm.faults import Fault
from sim_core.llm.permits import PermitRequest, RequestOutcome
from sim_core.store import layout
from sim_core.store.batches import BatchRecord, WaitingCall
from sim_core.store.disk import Folder
from sim_core.store.frames import Damaged, load, save
from sim_core.store.records import Entry
from sim_core.sweep.budget import BudgetAccount
from sim_core.sweep.permit_scheduler import AGAIN, Halt
from sim_core.sweep.stored_runs import models_of

if TYPE_CHECKING:
    from sim_core.llm.batch_apis import BatchApi, BatchEnd
    from sim_core.llm.batch_format import BatchFormat

# Well within both providers' limits.
MOST_REQUESTS, MOST_BYTES = 20_000, 80_000_000
FIRST_POLL_S, LONGEST_POLL_S = 1.0, 60.0
# A batch whose sending was cut short counts as not sent once it has not shown for this long.
SHOWS_WITHIN_S = 120.0
FRUITLESS_BATCHES = 3

_PASSING = ("busy", "timeout", "outage")


class BatchOwner(Protocol):
    """What batches need of the sweep."""

    folder: Folder
    plan: Plan
    models: list[tuple[str, Model]]

    @property
    def stopped(self) -> bool:
        """Whether it sends no more model calls."""

    def stop(self, halt: Halt) -> None:
        """Send no more model calls."""

    def notice(self, text: str) -> None:
        """Tell the user something, once."""

    def journal(self, entries: list[Entry]) -> None:
        """Make replies durable, unless they are."""


class Batches:
    """A sweep's batches. `turned_down` has, by a call's key, the error that its runs fail with."""

    def __init__(self, owner: BatchOwner, budget: BudgetAccount) -> None:
        self._owner, self._folder, self._budget = owner, owner.folder, budget
        self._waiting: dict[str, WaitingCall] = {}
        self._most_at_once: int | None = None
        self._fruitless = 0
        self._have_answered: set[str | None] = set()  # By the hash of a model's settings.
        self._trouble: dict[str, str] = {}  # By batch, what kept the last look from it.
        self.turned_down: dict[str, str] = {}
        self.pending: list[BatchRecord] = []
        for file in (f"{layout.BATCHES}/{name}" for name in self._folder.names(layout.BATCHES)):
            try:
                self.pending.append(load(self._folder, file, BatchRecord))
            except Damaged:
                lost = f"{file}, the record of a batch, is damaged. To pay for its calls again,"
                owner.stop(Halt("broken", f"{lost} delete it, and {AGAIN}"))
        # The experiment may have changed since these were recorded, so they are never sent now.
        # Where one has not reached the provider, the runs that still need its calls ask again.
        self._earlier = {record.name for record in self.pending}

    def __bool__(self) -> bool:
        """Whether any call waits."""
        return bool(self._waiting or self.pending)

    def add(self, calls: list[WaitingCall]) -> None:
        """Take calls for the next batch."""
        self._waiting.update((call.key, call) for call in calls)

    def exchange(self) -> None:
        """Send what waits, and return once all batches have ended or the sweep has stopped.

        No job may be running. Raises `StoreUnwritable`.
        """
        if self and not self._owner.stopped:
            self._record_waiting()
            asyncio.run(self._see_through())

    def _record_waiting(self) -> None:
        calls, self._waiting = list(self._waiting.values())[: self._most_at_once], {}
        filling: dict[str, BatchRecord] = {}
        sizes: dict[str, int] = defaultdict(int)
        records = []
        for call in calls:
            if not self._budget.covers(request := _as_request(call)):
                break
            self._budget.reserve(request)
            key = fingerprint([call.name, call.settings])
            sizes[key] += (size := len(msgspec.json.encode(call.prompt)))
            if (
                key not in filling
                or len(filling[key].calls) >= MOST_REQUESTS
                or sizes[key] > MOST_BYTES
            ):
                filling[key], sizes[key] = BatchRecord(secrets.token_hex(12), []), size
                records.append(filling[key])
            filling[key].calls.append(call)
        self._budget.store()
        for record in records:
            save(self._folder, record.file, record)
            self.pending.append(record)
        if calls and not records:
            self._owner.stop(Halt("paused", f"{self._budget.why_not()}, and {AGAIN}"))

    async def _see_through(self) -> None:
        began, pause = time.monotonic(), FIRST_POLL_S
        while self.pending and not self._owner.stopped:
            for record in list(self.pending):
                if not self._owner.stopped:
                    await self._attend(record)
            patience = self._patience()
            if self.pending and (now := time.monotonic()) >= began + patience:
                self._owner.stop(Halt("paused", f"{self._why_waiting()} {AGAIN}"))
            elif self.pending:
                await self._unless_stopped(asyncio.sleep(min(pause, began + patience - now)))
                pause = min(1.5 * pause, LONGEST_POLL_S)

    def _why_waiting(self) -> str:
        if self._trouble:
            return f"{next(iter(self._trouble.values()))} To try again,"
        calls = sum(len(record.calls) for record in self.pending)
        return f"{calls:,} calls wait in a batch, which can take a day. To collect them,"

    def _patience(self) -> float:
        """Return the least patience of the batches' models, as the experiment now gives them."""
        now = dict([*models_of((), self._owner.plan), *self._owner.models])
        each = (now.get(record.calls[0].name) or _model_of(record) for record in self.pending)
        return min((model.patience_s for model in each), default=0)

    async def _unless_stopped(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        while not (task.done() or self._owner.stopped):
            await asyncio.wait([task], timeout=0.1)
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task

    async def _attend(self, record: BatchRecord) -> None:
        """Take a batch as far as it goes now."""
        from sim_core.llm.batch_format import BatchFormat  # Its HTTP client is slow to import.

        self._trouble.pop(record.name, None)
        if record.name in self._earlier and record.sent_at is None:
            self._close_unsent(record)
            return
        model, name = _model_of(record), record.calls[0].name
        try:
            keys.require_variables(name, model)
            keys.protect([model])
            async with contextlib.aclosing(BatchFormat(model)) as form:
                await self._unless_stopped(self._advance(record, form))
        except InputError as error:
            self._owner.stop(Halt("refused", str(error)))
        except Fault as fault:
            if fault.kind in _PASSING:
                self._trouble[record.name] = said = self._out_of_reach(record, fault)
                self._owner.notice(f"{said} It is tried again meanwhile, and Ctrl-C loses nothing.")
            elif record.sent_at is None:
                self._close_unsent(record)
                self._owner.stop(_refusal(name, fault))
            else:
                said = f"models.{name}: a batch that was sent cannot be read. {fault.message}"
                self._owner.stop(Halt("refused", f"{said} {self._giving_up(record)}"))

    def _out_of_reach(self, record: BatchRecord, fault: Fault) -> str:
        where = f"models.{record.calls[0].name}: a batch"
        if record.sent_at is None:
            mend = "If the address is wrong, correct it for the next command."
            return f"{where} could not be sent ({fault.message}). {mend}"
        return (
            f"{where} cannot be reached ({fault.message}). It is looked for only at the address "
            f"that it was sent to. {self._giving_up(record)}"
        )

    def _giving_up(self, record: BatchRecord) -> str:
        file = f"{self._folder.root}/{record.file}"
        return f"To give it up and pay for its calls again, delete {file} while no command runs."

    async def _advance(self, record: BatchRecord, form: "BatchFormat") -> None:
        api = await form.api(record.calls[0])
        if record.id is None and record.sent_at is not None:
            is_young = time.time() < record.sent_at + SHOWS_WITHIN_S
            found = await api.find(record.name, len(record.calls), record.sent_at)
            if isinstance(found, str):
                record.id = found
                save(self._folder, record.file, record)
            elif found or is_young:
                return
            elif record.name in self._earlier:
                self._close_unsent(record)
                return
        if record.id is None:
            await self._submit(record, form, api)
        assert record.id
        if end := await api.end(record.id):
            await self._collect(record, form, end)
        else:
            calls = f"{len(record.calls):,} calls to {form.model.model}"
            self._owner.notice(f"Waiting for batch {record.id}, of {calls}. Ctrl-C loses nothing.")

    async def _submit(self, record: BatchRecord, form: "BatchFormat", api: "BatchApi") -> None:
        bodies = {f"{record.name}-{n}": await form.body(c) for n, c in enumerate(record.calls)}
        record.sent_at = time.time()
        save(self._folder, record.file, record)
        try:
            record.id = await api.submit(record.name, bodies)
        except Fault as fault:
            if fault.kind not in _PASSING or not fault.sent:  # Otherwise it may have arrived.
                record.sent_at = None
                save(self._folder, record.file, record)
            raise
        save(self._folder, record.file, record)

    async def _collect(self, record: BatchRecord, form: "BatchFormat", end: "BatchEnd") -> None:
        entries, outcomes, faults = [], [], []
        for number, call in enumerate(record.calls):
            try:
                if (response := end.responses.get(f"{record.name}-{number}")) is None:
                    raise Fault("outage", "the batch expired", billed=False)
                entries.append(await form.entry(call, response, record.sent_at or 0))
                outcomes.append(RequestOutcome(None, entries[-1].cost_usd))
            except Fault as fault:
                faults.append((call, fault))
                outcomes.append(
                    RequestOutcome(None, None if fault.billed else 0.0, True, fault.kind)
                )
        self._owner.journal(entries)
        self._close(record, outcomes)
        self._have_answered.update(e.settings for e in entries if not e.reply.provider_error)
        final = (pair for pair in faults if self._fails_its_run(*pair))
        self.turned_down.update((call.key, why_refused(form.model, why)) for call, why in final)
        faults = [(call, why) for call, why in faults if call.key not in self.turned_down]
        is_fruitless = len(faults) == len(record.calls) and not end.is_too_large
        self._fruitless = self._fruitless + 1 if is_fruitless else 0
        where = f"models.{record.calls[0].name}: batch {record.id}"
        if end.is_too_large and len(record.calls) > 1:
            self._most_at_once = len(record.calls) // 2
        elif end.problem:
            self._owner.stop(Halt("paused", f"{where} {end.problem}. For its calls, {AGAIN}"))
        elif faults:
            self._after_faults(where, faults)

    def _fails_its_run(self, call: WaitingCall, fault: Fault) -> bool:
        """As for a call that is sent alone, a model that has never answered stops the sweep."""
        entry = call.entry
        has_answered = entry.step > 1 or entry.attempt > 0 or entry.settings in self._have_answered
        return fault.kind == "too_long" or (fault.kind == "rejected" and has_answered)

    def _after_faults(self, where: str, faults: list[tuple[WaitingCall, Fault]]) -> None:
        for call, fault in faults:
            if fault.kind not in _PASSING:
                return self._owner.stop(_refusal(call.name, fault))
        said = f"{where} left {len(faults):,} calls unanswered ({faults[0][1].message})."
        if self._fruitless >= FRUITLESS_BATCHES:
            return self._owner.stop(Halt("paused", f"{said} To ask once more, {AGAIN}"))
        return self._owner.notice(f"{said} They are asked again.")

    def _close_unsent(self, record: BatchRecord) -> None:
        self._close(record, [RequestOutcome(0, 0.0, False, "outage")] * len(record.calls))

    def _close(self, record: BatchRecord, outcomes: list[RequestOutcome]) -> None:
        self._folder.delete(record.file)  # First, so that no reservation is given back twice.
        self.pending.remove(record)
        for call, outcome in zip(record.calls, outcomes, strict=True):
            self._budget.settle(_as_request(call), outcome)
        self._budget.store()


def _model_of(record: BatchRecord) -> Model:
    return Model(**record.calls[0].settings)


def _as_request(call: WaitingCall) -> PermitRequest:
    return PermitRequest("", call.entry.model, "", 1, 0, call.most_usd)


def _refusal(name: str, fault: Fault) -> Halt:
    said = f"models.{name}: the provider turns down its batch. {fault.message}"
    if fault.kind in ("credit", "quota", "account"):
        return Halt("paused", f"{said} When that is settled, {AGAIN}")
    return Halt("refused", said + " Set response_schema: false." * (fault.kind == "no_schema"))
