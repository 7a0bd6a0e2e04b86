"""Carries out a run's events: `set`, `tell`, `ask` and `survey`."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from sim_core.engine.blueprint import Blueprint
from sim_core.engine.population import Population, Roster
from sim_core.env.asking import Ask
from sim_core.env.component import Component
from sim_core.env.dialogue import Dialogue
from sim_core.env.world import World
from sim_core.errors import RunFailed
from sim_core.experiment.events import Event
from sim_core.policies.llm import LLM
from sim_core.policies.policy import Observations, Policy

Converse = Callable[[Sequence[Dialogue[Any]]], Awaitable[list[Any]]]


class Events:
    """`due` has the events of each step, in the file's order."""

    def __init__(
        self,
        blueprint: Blueprint,
        world: World,
        population: Population,
        before_swap: Callable[[Policy], None],
    ) -> None:
        self._before_swap = before_swap
        self._blueprint = blueprint
        self._world = world
        self._population = population
        self.due: dict[int, list[tuple[int, Event]]] = defaultdict(list)
        for number, event in enumerate(blueprint.events):
            self.due[event.at].append((number, event))

    async def happen(self, converse: Converse, roster: Callable[[], Roster]) -> None:
        """Carry out this step's events. Raises `RunFailed` if an intervention cannot be applied."""
        world = self._world
        for number, event in self.due[world.now.step]:
            if event.set:
                self._set(number)
            elif event.tell:
                for policy in self._population.policies.values():
                    if event.to is None or policy.group in event.to:
                        policy.hear(event.tell)
            elif event.ask:
                assert world.asker
                ask = Ask(
                    event.ask,
                    None,
                    event.variables,
                    event.readonly,
                    bool(event.variables),
                    event.summary,
                    intervention=not event.readonly,
                )
                (done,) = await converse([world.asker.ask(ask)])
                if done.error and not event.readonly:
                    raise RunFailed(
                        f"The ask of step {event.at} could not be applied, so the run would "
                        f"be mislabelled. The table `asks` has its code. {done.error}"
                    )
            else:
                await self._survey(event, converse, roster())

    def repeat_sets(self, until: int) -> None:
        """Give a resumed run the parameters that it had, which no checkpoint holds."""
        for number in self._blueprint.changes:
            if self._blueprint.events[number].at <= until:
                self._set(number)

    def _set(self, number: int) -> None:
        change, world, population = self._blueprint.changes[number], self._world, self._population
        parts: list[Component] = [*world.modules, *population.policies.values()]
        for position, keys in change.keys.items():
            for key in keys:
                parts[position].set_parameter(key, getattr(change.recipes[position].params, key))
        population.follow_action_type(world)
        for position, recipe in sorted(change.recipes.items()):
            if position in change.keys:
                parts[position].retune()
            else:
                group = population.groups[position - len(world.modules)]
                self._before_swap(population.policies[group])
                population.swap(group, recipe)

    async def _survey(self, event: Event, converse: Converse, roster: Roster) -> None:
        world, fields = self._world, self._world.observe()
        asked, dialogues = [], []
        for seat in roster.seats:
            policy = self._population.policies[self._population.groups[seat.group]]
            if isinstance(policy, LLM) and (event.to is None or policy.group in event.to):
                seen = Observations(event.at, seat.agents, seat.rows, world.n_agents, fields)
                for agent in seat.agents.tolist():
                    for name, question in sorted((event.survey or {}).items()):
                        asked.append((agent, name, question))
                        dialogues.append(policy.answer(agent, seen, question))
        answers = await converse(dialogues) if dialogues else []
        for (agent, name, question), (answer, status) in zip(asked, answers, strict=True):
            world.sink.log(
                "surveys",
                agent=agent,
                question=name,
                wording=question.question,
                answer=None if answer is None else str(answer),
                answer_value=float(answer) if isinstance(answer, int) else None,
                status=status.name.lower(),
            )
