"""Policies that answer what others did. The first label is cooperation, the second defection."""

import numpy as np
from numpy.random import Generator

from sim_core.actions import Array, Choice, Integer
from sim_core.policies.policy import Actions, Observations, Policy

COOPERATE, DEFECT = 0, 1


class _Reciprocal(Policy):
    must_act = True
    needs = ("last_own", "last_other")

    def check(self) -> None:
        if not isinstance(self.action_type, Choice) or len(self.action_type.labels) < 2:
            raise ValueError("it needs a world whose actions are two or more labels")


class TitForTat(_Reciprocal):
    """Cooperates at first, then repeats its partner's last action."""

    def decide(self, seen: Observations, rng: Generator) -> Actions:
        actions: Actions = np.maximum(seen["last_other"], COOPERATE)
        return actions


class Grim(_Reciprocal):
    """Cooperates until its partner once does not, then defects for ever."""

    _wronged: Array

    def initial_state(self) -> dict[str, Array]:
        return {"_wronged": np.zeros(len(self.agents), bool)}

    def decide(self, seen: Observations, rng: Generator) -> Actions:
        rows = self.rows_of(seen.agents)
        self._wronged[rows] |= seen["last_other"] > COOPERATE
        return np.where(self._wronged[rows], DEFECT, COOPERATE)


class WinStayLoseShift(_Reciprocal):
    """Cooperates at first, then keeps its action if its partner cooperated and switches if not."""

    def decide(self, seen: Observations, rng: Generator) -> Actions:
        differed = (seen["last_own"] > COOPERATE) != (seen["last_other"] > COOPERATE)
        return np.where(differed, DEFECT, COOPERATE)


class ConditionalCooperator(Policy):
    """Gives `first` (by default, all), then what the others last gave on average, rounded."""

    must_act = True
    needs = ("others_mean",)

    first: int | None = None

    descriptions = {"first": "What it gives in the first step, by default all that it can"}

    def check(self) -> None:
        if not isinstance(self.action_type, Integer):
            raise ValueError("it needs a world whose action is a whole number")
        if self.first is not None:
            self.action_type.encode(self.first)

    def decide(self, seen: Observations, rng: Generator) -> Actions:
        others, legal = seen["others_mean"], self.action_type
        first = legal.high if self.first is None else self.first
        matched = np.where(np.isnan(others), first, np.floor(others + 0.5))
        return np.clip(matched, legal.low, legal.high).astype(int)
