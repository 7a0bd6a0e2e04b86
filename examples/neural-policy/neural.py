import numpy as np
from numpy.random import Generator

from simsweep import Array, Learner, Observations, Outcomes


class Neural(Learner):
    """One hidden layer, shared by the group, trained by policy gradient with eligibility traces."""

    needs = ("last_own", "last_other")
    fixed = ("hidden",)
    learned = ("inner", "outer")

    hidden: int = 8
    learning_rate: float = 0.01
    discount: float = 0.8
    descriptions = {
        "hidden": "The number of units in the hidden layer",
        "learning_rate": "How far one reward moves the weights",
        "discount": "The share of an action's credit that carries over to the next step's reward",
    }
    _traces: list[Array]

    def setup(self) -> None:
        self.n_actions = int(self.action_type.high) + 1
        inputs = 2 * (self.n_actions + 1)
        # Fixed starting weights: all chance in a run comes from the `rng` that it is handed.
        self.inner = np.random.default_rng(0).normal(size=(inputs, self.hidden))
        self.outer = np.zeros((self.hidden, self.n_actions))
        self.usual_reward = 0.0

    def initial_state(self) -> dict[str, list[Array]]:
        count = len(self.agents)
        return {"_traces": [np.zeros((count, *layer.shape)) for layer in (self.inner, self.outer)]}

    def forward(self, seen: Observations) -> tuple[Array, Array, Array]:
        one_hot = np.eye(self.n_actions + 1)
        inputs = np.hstack([one_hot[seen["last_own"]], one_hot[seen["last_other"]]])
        hidden = np.tanh(inputs @ self.inner)
        odds = np.exp(hidden @ self.outer)
        return inputs, hidden, odds / odds.sum(axis=1, keepdims=True)

    def infer(self, seen: Observations, rng: Generator) -> Array:
        best: Array = self.forward(seen)[2].argmax(axis=1)
        return best

    def explore(self, seen: Observations, rng: Generator) -> Array:
        inputs, hidden, chances = self.forward(seen)
        actions: Array = rng.multinomial(1, chances).argmax(axis=1)
        surprise = np.eye(self.n_actions)[actions] - chances
        behind = (surprise @ self.outer.T) * (1 - hidden**2)
        layers = [(inputs, behind), (hidden, surprise)]
        for trace, (before, after) in zip(self._traces, layers, strict=True):
            trace *= self.discount
            trace += before[:, :, None] * after[:, None, :]
        return actions

    def update(self, outcomes: Outcomes) -> None:
        gains = np.nan_to_num(outcomes.rewards - self.usual_reward)
        self.usual_reward += 0.05 * gains.mean()
        for layer, trace in zip((self.inner, self.outer), self._traces, strict=True):
            layer += self.learning_rate * np.tensordot(gains, trace, 1) / len(gains)
