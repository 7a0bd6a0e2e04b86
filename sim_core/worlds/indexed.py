"""A base for modules that look things up in their state."""

from typing import Generic, TypeVar

from sim_core.env.module import Module

Index = TypeVar("Index")


class Indexed(Generic[Index], Module):
    # What is in a slot is no part of the state, and so is in no checkpoint and no copy.
    __slots__ = ("__index", "__source")

    def _make_index(self) -> Index:
        """Return an index of the state as it is."""
        raise NotImplementedError

    def _index_for(self, source: object) -> Index:
        """Return the index, which is made anew once `source`, a part of the state, is replaced.

        `set_state` replaces every part. The module keeps the index in step with other changes.
        """
        if getattr(self, "_Indexed__source", None) is not source:
            self.__index, self.__source = self._make_index(), source
        return self.__index
