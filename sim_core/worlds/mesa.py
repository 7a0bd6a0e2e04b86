"""A Mesa model as a world. Mesa is imported with the model."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from sim_core.env.wrapping import (
    SEEDS,
    TEXTS,
    Keywords,
    WrappedModel,
    keywords_in,
    load,
    number_or_text,
)
from sim_core.worlds.mesa_reporters import Reporters


class Mesa(WrappedModel):
    """A Mesa model, unmodified. Its model reporters are the metrics.

    A model cannot be saved, so a run that resumes takes its steps again, from its seed.
    """

    code_in = "model"
    fixed = ("model", "kwargs", "agent_reporters")
    uses_horizon = True
    tables = {
        "agents": {
            "agent": Annotated[int, "The agent's unique_id"],
            "type": Annotated[str, "The agent's class"],
            "name": Annotated[str, "The agent reporter"],
            "value": Annotated[float, "Its value, if that is a number"],
            "text": Annotated[str, "Its value, if that is no number"],
        },
        "texts": TEXTS,
    }

    model: str
    agent_reporters: bool = False

    descriptions = {
        "model": "The model's class, as FILE.py:NAME or MODULE:NAME",
        "agent_reporters": "Whether the model's agent reporters are recorded too",
    }

    @classmethod
    def keywords_of(cls, code: Any) -> Keywords:
        if not is_mesa_model(code):
            raise ValueError(f"{getattr(code, '__name__', code)} is no subclass of mesa.Model")
        found = super().keywords_of(code)
        found.pop("simulator", None)
        if scenario := _scenario_of(code):
            del found["scenario"]
            for base in scenario.__mro__[: scenario.__mro__.index(_scenario_base())]:
                for name, hint in inspect.get_annotations(base).items():
                    kind = inspect.Parameter.KEYWORD_ONLY
                    found[name] = inspect.Parameter(name, kind, default=None, annotation=hint)
        return {name: one for name, one in found.items() if name not in SEEDS}

    def setup(self) -> None:
        self._model, self._take_step = _built(load(self.model), self.kwargs, self.take_seed())
        self._reporters, self._step = Reporters(self._model), 0
        self._note(self._reporters.first)

    def advance(self) -> None:
        if self._model.running:
            self._take_step()
        self._step += 1
        self._note(self._reporters.after_step(is_last=self._step == self.horizon or self.done()))

    def metrics(self) -> Mapping[str, Any]:
        return self._numbers

    def done(self) -> bool:
        return not self._model.running

    def teardown(self) -> None:
        # Mesa 3.3 keeps models and cells for good, and so their agents and all that was collected.
        vars(self._model).clear()
        if space := sys.modules.get("mesa.discrete_space"):
            for method in vars(space.Cell).values():
                if hasattr(method, "cache_clear"):
                    method.cache_clear()

    def get_state(self) -> dict[str, Any]:
        return {"step": self._step}

    def set_state(self, state: dict[str, Any]) -> None:
        while self._step < state["step"]:
            self.advance()
            self.world.sink.recorded.clear()

    def _note(self, values: Mapping[str, Any]) -> None:
        self._numbers = self.numbers_in(values)
        if not self.agent_reporters:
            return
        rows = [
            (agent.unique_id, type(agent).__name__, name, *number_or_text(value))
            for agent, name, value in self._reporters.of_agents()
        ]
        if rows:
            columns = zip(self.tables["agents"], zip(*rows, strict=True), strict=True)
            self.record("agents", **dict(columns))


def is_mesa_model(code: Any) -> bool:
    """Return whether `code` is a subclass of `mesa.Model`."""
    base = getattr(sys.modules.get("mesa"), "Model", ())
    return isinstance(code, type) and issubclass(code, base)


def _built(cls: Any, given: dict[str, Any], seed: int) -> tuple[Any, Callable[[], object]]:
    """Return a seeded model, and what takes one step of it."""
    taken, given, simulator = keywords_in(cls), dict(given), None
    if scenario := _scenario_of(cls):
        settings = {name: given.pop(name) for name in [*given] if name not in taken}
        given["scenario"] = scenario(rng=seed, **settings)
    elif name := next((name for name in SEEDS if name in taken), None):
        given[name] = seed
    else:
        cls = _seeded(cls, seed)
    if "simulator" in taken:
        from mesa.experimental.devs import ABMSimulator

        given["simulator"] = simulator = ABMSimulator()
    model = cls(**given)
    return model, (lambda: simulator.run_for(1)) if simulator else model.step


def _seeded(cls: type, seed: int) -> type:
    """Return a subclass of a model that takes no seed, which gives Mesa one in its place."""
    base = sys.modules["mesa"].Model

    def with_seed(model: Any, *args: Any, **named: Any) -> None:
        is_seeded = any(named.get(name) is not None for name in (*SEEDS, "scenario"))
        base.__init__(model, *args, **(named if is_seeded else named | {"rng": seed}))

    return type(cls.__name__, (cls, type("Seeded", (base,), {"__init__": with_seed})), {})


def _scenario_base() -> Any:
    return getattr(sys.modules.get("mesa.experimental.scenarios"), "Scenario", None)


def _scenario_of(cls: type) -> Any:
    """Return the one `Scenario` that is defined beside a model which takes one."""
    if "scenario" not in keywords_in(cls) or not (base := _scenario_base()):
        return None
    beside = vars(sys.modules[cls.__module__]).values()
    found = [one for one in beside if isinstance(one, type) and base in one.__mro__[1:]]
    return found[0] if len(found) == 1 else None
