"""The interface of a policy that is trained, and that later sweeps can start from."""

from typing import Any

from numpy.random import Generator

from sim_core.env.component import Conveniences, parameters_of
from sim_core.policies.policy import Actions, Observations, Outcomes, Policy


class _WithSpace(Conveniences):
    observation_space = None
    """From `setup` on, the Gymnasium space of one agent's `observation` in an outside env."""


class Learner(Policy, _WithSpace):
    """Define `explore`, `infer` and `update`, and name the results of training in `learned`."""

    must_act = True

    train: bool = True
    start_from: Any = None

    descriptions = {
        "train": "Whether it explores and learns, rather than only playing what it has learnt",
        "start_from": "The output folder of an earlier sweep, whose learner it starts as",
    }

    def explore(self, seen: Observations, rng: Generator) -> Actions:
        """Return actions as they are taken in training."""
        raise NotImplementedError(f"{type(self).__name__} must define explore")

    def infer(self, seen: Observations, rng: Generator) -> Actions:
        """Return the actions that it thinks best."""
        raise NotImplementedError(f"{type(self).__name__} must define infer")

    def update(self, outcomes: Outcomes) -> Any:
        """Learn from what came of the actions that `explore` returned."""
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def decide(self, seen: Observations, rng: Generator) -> Actions:
        return self.explore(seen, rng) if self.train else self.infer(seen, rng)

    def learn(self, outcomes: Outcomes) -> Any:
        return self.update(outcomes) if self.train else None


def give_space(learner: Learner, space: Any) -> None:
    """Tell a learner its space, unless its class has a use of its own for that name."""
    cls = type(learner)
    if cls.observation_space is None and "observation_space" not in parameters_of(cls).model_fields:
        learner.set_parameter("observation_space", space)  # Which keeps it out of checkpoints.
