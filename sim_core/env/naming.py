"""The interface of a module that knows agents by names of its own."""

from collections.abc import Iterable

from sim_core.experiment.spec import Column


class NamesAgents:
    """A module whose names for the agents become a column of the table `agents`."""

    def names_column(self) -> Column | None:
        """Return the column, from the parameters alone. None if it has no names."""
        raise NotImplementedError

    def agent_names(self) -> list[str]:
        """Return each agent's name. Called after `setup`."""
        raise NotImplementedError


def names_by_column(modules: Iterable[object]) -> dict[str, list[str]]:
    """Return the agents' names in each of the `modules` that has some."""
    return {
        column.name: module.agent_names()
        for module in modules
        if isinstance(module, NamesAgents) and (column := module.names_column())
    }
