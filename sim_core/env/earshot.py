"""How a module spares the world from asking `hears` about every agent."""

from sim_core.actions import Array

FEW = 100  # Past this, one question about all agents is as quick as a loop over these.


class HasEarshot:
    """A module in which each agent hears only a few others."""

    def earshot(self, agent: int, *, speaking: bool) -> Array | None:
        """Return, ascending, all who may hear `agent`, or whom it may hear. None for anyone."""
        raise NotImplementedError
