"""Accounts that agents pay each other from."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from sim_core.actions import Array
from sim_core.env.per_agent import PerAgent
from sim_core.env.tools import AgentId, Caller, tool
from sim_core.policies.prompts import spell
from sim_core.worlds.indexed import Indexed

MOST = 1e15

# By receiver, the senders and amounts of the last step.
_Receipts = dict[int, list[tuple[int | None, float]]]


class Ledger(Indexed[_Receipts]):
    """Every agent has a balance of coins, and can pay others from it."""

    concurrent = True
    undoes_itself = True
    fixed = ("initial",)
    tables = {
        "balances": {"agent": int, "balance": Annotated[float, "The balance after the step"]},
        "transfers": {
            "sender": Annotated[int, "Who paid; null for a grant"],
            "receiver": int,
            "amount": float,
        },
    }

    balances = PerAgent(0.0)

    initial: Annotated[float, Field(ge=0, le=MOST)] = 100

    descriptions = {
        "initial": "Each agent's balance at the start",
        "total_balance": "The sum of all balances",
        "gini": "The inequality of the balances, from 0 (all equal) towards 1 (one agent has all)",
        "total_paid": "The sum of the agents' payments so far",
    }

    def setup(self) -> None:
        self.balances = np.full(self.n_agents, self.initial)
        self.paid = 0.0
        self.payments: list[tuple[int | None, int, float]] = []
        self.past_payments = self.payments[:]

    def born(self, agents: Array) -> None:
        self.balances[self.rows_of(agents)] = self.initial

    @tool(readonly=True)
    def balance(self, agent: AgentId) -> float:
        """Return an agent's balance."""
        return float(self.balances[self.rows_of(agent)])

    @tool(experimenter=True)
    def grant(self, agent: AgentId, amount: Annotated[float, Field(ge=-MOST, le=MOST)]) -> float:
        """Add new coins to an agent's balance, or take some if negative. Return the new balance."""
        self._transfer(None, agent, amount)
        return self.balance(agent)

    @tool
    def pay(
        self, sender: Caller, receiver: AgentId, amount: Annotated[float, Field(gt=0)]
    ) -> float:
        """Pay coins to another agent. Return the sender's new balance."""
        if sender == receiver:
            raise ValueError("an agent cannot pay itself.")
        self._transfer(sender, receiver, amount)
        self.on_undo(setattr, self, "paid", self.paid)
        self.paid += amount
        return self.balance(sender)

    def advance(self) -> None:
        self.record("balances", agent=self.alive, balance=self.balances)
        self.past_payments, self.payments = self.payments, []

    def metrics(self) -> Mapping[str, Any]:
        ordered, total = np.sort(self.balances), self.balances.sum()
        weights = 2 * np.arange(self.n_agents) - self.n_agents + 1
        gini = (ordered * weights).sum() / (self.n_agents * total) if total else None
        return {"total_balance": total, "gini": gini, "total_paid": self.paid}

    def describe(self, agent: int, seen: Mapping[str, Any]) -> str:
        return f"Your balance is {spell(self.balance(agent))}."

    def recount(self, agent: int) -> str:
        return " ".join(
            f"Your balance was changed by {spell(amount)}."
            if sender is None
            else f"Agent {sender} paid you {spell(amount)}."
            for sender, amount in self._index_for(self.past_payments).get(agent, ())
        )

    def _make_index(self) -> _Receipts:
        receipts: _Receipts = {}
        for sender, receiver, amount in self.past_payments:
            receipts.setdefault(receiver, []).append((sender, amount))
        return receipts

    def _transfer(self, sender: int | None, receiver: int, amount: float) -> None:
        payer = receiver if sender is None else sender
        if self.balance(payer) < (-amount if sender is None else amount):
            raise ValueError(f"agent {payer} has only {spell(self.balance(payer))}.")
        if sender is not None:
            self._add(sender, -amount)
        self._add(receiver, amount)
        self.payments.append((sender, receiver, amount))
        self.on_undo(self.payments.pop)
        self.record("transfers", sender=sender, receiver=receiver, amount=amount)

    def _add(self, agent: int, amount: float) -> None:
        row = self.rows_of(agent)
        self.on_undo(self.balances.put, row, self.balances[row])
        self.balances[row] += amount
