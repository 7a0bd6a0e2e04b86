"""What passes between the sweep's owner and a job: one job spec, then lines of JSON on a socket."""

import msgspec
from msgspec import Struct

from sim_core.experiment.spec import Column, Condition, Plugins, Table
from sim_core.llm.permits import PermitRequest, RequestOutcome
from sim_core.store import layout
from sim_core.store.journal import Place
from sim_core.store.records import Progress


class JobSpec(Struct, frozen=True):
    """A job's whole task, as plain data.

    `runs` are pairs of a position in `conditions` and a replicate. `resume` has the progress of
    those with a checkpoint, and `replies` says where each history's are. Under the plug-in
    hashes in `accepted`, a prompt that has changed may be paid for again. A `watched` job reports
    which run is computing, so that its death can be laid at that run's door. `untried` is the
    plan's. `turned_down` says, by a call's key, why a batch has refused it.
    """

    host: str
    port: int
    token: str
    conditions: list[Condition]
    runs: list[tuple[int, int]]
    resume: dict[str, Progress]
    replies: dict[str, list[Place]]
    accepted: list[str]
    plugins: Plugins
    data: dict[str, Table]
    tables: dict[str, list[Column]]
    otlp: str | None
    run_timeout: float | None
    watched: bool
    untried: bool
    turned_down: dict[str, str]


def job_spec_name(attempt: str) -> str:
    """Return where in the store an attempt's job spec is."""
    return f"{layout.JOBS}/{attempt}"


class _Message(Struct, frozen=True, array_like=True, tag=True):
    pass


class Hello(_Message, frozen=True):
    """A job's first line."""

    token: str


class PermitWanted(_Message, frozen=True):
    """Asks for a permit."""

    permit: int
    request: PermitRequest


class PermitReturned(_Message, frozen=True):
    """Gives a permit back."""

    permit: int
    outcome: RequestOutcome | None


class Computing(_Message, frozen=True):
    """Names the run whose code is executing from now on, if any."""

    run_id: str | None


class Ended(_Message, frozen=True):
    """A run will ask for no more permits."""

    run_id: str


class Notice(_Message, frozen=True):
    """Something to tell the user."""

    text: str


class Ping(_Message, frozen=True):
    """The job is alive."""


class Bye(_Message, frozen=True):
    """The job ends in order. `unwritable` is why it could not commit, if it could not."""

    unwritable: str | None = None


class Welcome(_Message, frozen=True):
    """The owner's first line: the environment variables that hold the models' keys."""

    variables: dict[str, str]


class PermitAnswer(_Message, frozen=True):
    """Grants a permit, or refuses it for good."""

    permit: int
    granted: bool


class Stop(_Message, frozen=True):
    """The user interrupted the sweep."""


FromJob = Hello | PermitWanted | PermitReturned | Computing | Ended | Notice | Ping | Bye
FromOwner = Welcome | PermitAnswer | Stop


def as_line(message: FromJob | FromOwner) -> bytes:
    """Return a message as it is sent."""
    return msgspec.json.encode(message) + b"\n"
