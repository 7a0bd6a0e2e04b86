"""Nothing that one job says, and no fault of the owner's, leaves another job waiting for ever."""

import contextlib
import json
import socket
import time

import msgspec
import pytest

from sim_core.experiment.schema import Model
from sim_core.job import messages
from sim_core.llm.permits import PermitRequest, RequestOutcome, limiter_key
from sim_core.resolve.reading import resolve
from sim_core.store.disk import Folder
from sim_core.sweep.coordinator import own
from sim_core.sweep.options import Options
from tests.support.command import wait_until
from tests.support.experiments import model_game


class Job:
    """A job's end of its connection."""

    def __init__(self, sweep, stack):
        ((name, settings),) = sweep.plan.conditions[0].spec.models.items()
        self._gate = limiter_key(name, Model(**settings))
        address = (sweep.options.host, sweep.server.port)
        self._socket = stack.enter_context(socket.create_connection(address, timeout=20))
        self._lines = stack.enter_context(self._socket.makefile("rb"))
        self._line = sweep.server.expect({})
        self._socket.sendall(messages.as_line(messages.Hello(self._line.token)))
        self.hear()

    def ask(self, number, run, calls=1, delay=0.0):
        return messages.PermitWanted(
            number, PermitRequest(self._gate, "openai/fake", run, calls, 1, 0.0, delay)
        )

    def say(self, *said):
        heard = self._line.heard + len(said)
        self._socket.sendall(b"".join(map(messages.as_line, said)))
        wait_until(lambda: self._line.heard == heard, 20)

    def hear(self):
        line = self._lines.readline()
        return msgspec.json.decode(line, type=messages.FromOwner) if line else None


@pytest.fixture
def two_jobs(server, tmp_path):
    game = model_game(server, model={"limits": {"concurrency": 2}}, budget={"calls": 100})
    (file := tmp_path / "e.json").write_text(json.dumps(game))
    with contextlib.ExitStack() as stack:
        owned = own(Folder(tmp_path / "out"), resolve(file).plan, Options(), print)
        sweep = stack.enter_context(owned)
        yield sweep, Job(sweep, stack), Job(sweep, stack)


def test_a_request_that_its_run_left_behind_takes_nobodys_turn(two_jobs):
    sweep, leaving, staying = two_jobs
    leaving.say(leaving.ask(0, "a"), leaving.ask(1, "a"))
    assert [leaving.hear(), leaving.hear()] == [messages.PermitAnswer(n, True) for n in (0, 1)]
    staying.say(staying.ask(0, "b"))
    leaving.say(leaving.ask(2, "a"))
    leaving.say(
        *(messages.PermitReturned(n, RequestOutcome(1, 0.0)) for n in (0, 1)), messages.Ended("a")
    )
    staying.say(staying.ask(1, "b"))
    assert [staying.hear(), staying.hear()] == [messages.PermitAnswer(n, True) for n in (0, 1)]
    assert sweep.halt is None


def test_a_run_that_ends_while_backing_off_keeps_none_of_the_budget(two_jobs):
    _, leaving, staying = two_jobs
    leaving.say(leaving.ask(0, "a", calls=60, delay=0.05), messages.Ended("a"))
    time.sleep(0.3)
    staying.say(staying.ask(0, "b", calls=60))
    assert staying.hear() == messages.PermitAnswer(0, True)


def test_a_fault_in_granting_stops_the_sweep_and_its_jobs(two_jobs, monkeypatch):
    sweep, asking, other = two_jobs
    monkeypatch.setattr("sim_core.sweep.budget.BudgetAccount.secure", lambda self: 1 / 0)
    asking.say(asking.ask(0, "a"))
    assert (asking.hear(), other.hear()) == (None, None)
    assert sweep.halt.kind == "broken"
    assert "ZeroDivisionError" in sweep.halt.message


@pytest.mark.parametrize(
    ("caller", "told"), [("127.0.0.1", ["KEY", "PLACE"]), ("127.0.0.2", ["PLACE"])]
)
def test_secrets_go_only_to_a_job_that_calls_from_this_machine(caller, told, server, tmp_path):
    (file := tmp_path / "e.json").write_text(json.dumps(model_game(server)))
    with own(Folder(tmp_path / "out"), resolve(file).plan, Options(), print) as sweep:
        line = sweep.server.expect({"PLACE": "here"}, {"KEY": "secret"})
        address = (sweep.options.host, sweep.server.port)
        with socket.create_connection(address, 20, (caller, 0)) as job, job.makefile("rb") as said:
            job.sendall(messages.as_line(messages.Hello(line.token)))
            welcome = msgspec.json.decode(said.readline(), type=messages.Welcome)
            assert sorted(welcome.variables) == told
