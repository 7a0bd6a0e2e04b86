"""Keeps the replies of two models from being mixed under one name.

A server reports a model's name with each reply. The first name is accepted, and another one only
by the user's choice.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import Literal

from msgspec.structs import replace

from sim_core.errors import brief
from sim_core.experiment.schema import Model
from sim_core.llm.faults import Fault
from sim_core.llm.permits import PermitRequest, RequestOutcome
from sim_core.llm.prices import Pricing
from sim_core.llm.routing import open_transport
from sim_core.llm.transport import Prompt, RequestFormat
from sim_core.store.journal import reported_name
from sim_core.store.records import Given
from sim_core.sweep.budget import BudgetAccount

ModelChoice = Literal["keep", "redo"]

_PROBE = Prompt([{"role": "user", "content": "Reply with OK."}])
_PROBE_TOKENS = 100


class ReportedModels:
    """By model, the names that are `accepted`, and a `new` one that waits for the user's choice.

    `journaled` has the names in the journal, which count for a model that has none accepted.
    `on_change` is called when a name comes to be accepted.
    """

    def __init__(
        self,
        before: Given,
        journaled: Mapping[str, list[str]],
        choice: ModelChoice | None,
        on_change: Callable[[], None],
    ) -> None:
        self.accepted = {
            model: [*names] for model, names in {**journaled, **before.reported}.items()
        }
        self.new = dict(before.newly_reported)
        self._choice = choice
        # If the last command began to redo them, this one only goes on with that.
        self.is_redoing = choice == "redo" and before.redoing_models
        self._on_change = on_change

    def apply_choice(self, models: Iterable[Model], budget: BudgetAccount) -> set[str]:
        """Settle what changed before the sweep starts, and return the models to be redone."""
        by_name = {model.model: model for model in models if model.model in self.accepted}
        self.new = {name: new for name, new in self.new.items() if name in by_name}
        if self._choice is None:
            unsure = [*self.new]  # The user may have put the old model back.
        else:
            is_known = self._choice == "keep" or self.is_redoing or self.new
            unsure = [] if is_known else [*by_name]
        for name in unsure:
            self._look(by_name[name], budget)
        if self._choice is None:
            return set()
        redone = {*self.new} if self._choice == "redo" else set()
        for name, new in self.new.items():
            self.accepted[name] = [new] if name in redone else [*self.accepted[name], new]
        self.new, self.is_redoing = {}, self.is_redoing or bool(redone)
        return redone

    def noted_in(self, given: Given) -> Given:
        """Return `given` with all that the next command must know of this."""
        accepted = {model: [*names] for model, names in self.accepted.items()}
        return replace(
            given, reported=accepted, newly_reported={**self.new}, redoing_models=self.is_redoing
        )

    def admits(self, model: str, reported: str) -> bool:
        """Return whether a reply that was reported as this may be used."""
        accepted = self.accepted.setdefault(model, [])
        if reported in accepted:
            return True
        if accepted and self._choice != "keep":
            self.new[model] = reported
            return False
        accepted.append(reported)
        self._on_change()
        return True

    def question(self) -> str:
        """Return what the user must decide."""
        changes = [
            f"{model} is now reported as {brief(new, 120)}, but its replies so far came from "
            f"{' and '.join(brief(name, 120) for name in self.accepted[model])}."
            for model, new in self.new.items()
        ]
        return (
            f"{' '.join(changes)} Go back to that model, or add one of:\n"
            "  --changed-models keep   if they are the same model, or may be mixed\n"
            "  --changed-models redo   to run its runs again, paying for new replies"
        )

    def _look(self, model: Model, budget: BudgetAccount) -> None:
        """Find out with one short request what the server reports now."""
        self.new.pop(model.model, None)
        pricing = Pricing(model, alone=True)
        worst = pricing.ceiling(_PROBE_TOKENS, model.max_tokens or 0)
        if not budget.covers(request := PermitRequest("", model.model, "", 1, 0, worst)):
            return
        budget.reserve(request)
        budget.secure()

        async def ask() -> str | None:
            transport = open_transport(model)
            try:
                sending = transport.send(RequestFormat(model).body(_PROBE))
                reply = await asyncio.wait_for(sending, model.timeout)
            except (Fault, TimeoutError):
                budget.settle(request, None)
                return None  # The sweep will meet that fault, and deal with it.
            finally:
                await transport.close()
            budget.settle(request, RequestOutcome(None, pricing.cost(reply)))
            return reported_name(model.model, reply.served_by)

        if (reported := asyncio.run(ask())) and reported not in self.accepted[model.model]:
            self.new[model.model] = reported
