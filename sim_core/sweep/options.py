"""How a command wants its sweep carried out."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from sim_core.experiment.spec import Plan
from sim_core.store.view import View
from sim_core.sweep import capacity
from sim_core.sweep.recovery import PluginChoice
from sim_core.sweep.reported_models import ModelChoice

if TYPE_CHECKING:
    from sim_core.sweep.coordinator import SweepCoordinator

LOOPBACK = "127.0.0.1"


class Review(Protocol):
    """Looks at a sweep's results while no job runs. Its methods raise `InputError`."""

    grows: bool

    def judge(self, sweep: "SweepCoordinator") -> None:
        """Have the outcomes that are a model's verdicts judged, for the done runs."""

    def evaluated(self, view: View) -> Plan:
        """Return the view's plan, with the outcomes of its done runs."""

    def grown(self, view: View) -> Plan | None:
        """Return a plan that has further runs, or None. The same results must give the same."""


@dataclass(frozen=True)
class Options:
    """How a sweep is carried out. `host` is this machine's address as the jobs reach it.

    With `only`, just the runs of those ids are carried out, and the controls of their forks.
    Such a pilot never takes rows out of the tables. `is_all_here` says that a cluster starts out
    on this machine alone, though other nodes may join it. With `redo_older`, the runs that another
    release made are computed again.
    """

    workers: int = field(default_factory=capacity.usable_cores)
    runs_per_job: int | None = None
    changed_plugins: PluginChoice | None = None
    changed_models: ModelChoice | None = None
    redo_older: bool = False
    host: str = LOOPBACK
    only: frozenset[str] | None = None
    is_all_here: bool = False
    review: Review | None = None

    @property
    def lends_secrets(self) -> bool:
        """Whether the jobs on this machine get the command's keys and credentials."""
        return self.is_all_here or self.host == LOOPBACK
