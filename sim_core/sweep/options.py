"""How a command wants its sweep carried out."""

from dataclasses import dataclass, field

from sim_core.sweep import capacity
from sim_core.sweep.recovery import PluginChoice
from sim_core.sweep.reported_models import ModelChoice

LOOPBACK = "127.0.0.1"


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

    @property
    def lends_secrets(self) -> bool:
        """Whether the jobs on this machine get the command's keys and credentials."""
        return self.is_all_here or self.host == LOOPBACK
