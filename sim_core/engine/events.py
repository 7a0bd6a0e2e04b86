"""Carries out a run's events: `set`, `tell`, `ask` and `survey`."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Awaitable, Callable, Container, Sequence
from typing import Any

from numpy.random import Generator

from sim_core.engine.drawn_surveys import DrawnInterviews
from sim_core.engine.population import Population
from sim_core.engine.surveys import Interviews, SurveyRow
from sim_core.env import lifecycle, streams
from sim_core.env.asking import Ask
from sim_core.env.component import Component
from sim_core.env.dialogue import Dialogue
from sim_core.env.toolbox import as_json
from sim_core.env.world import World
from sim_core.errors import RunFailed
from sim_core.experiment.events import END, Event
from sim_core.policies import templates
from sim_core.policies.membership import rows_of
from sim_core.policies.model_policy import ModelPolicy
from sim_core.policies.persona import Persona, flag_columns
from sim_core.policies.policy import Policy
from sim_core.policies.sampling import draws_labels
from sim_core.resolve.addressees import addressees, respondents
from sim_core.resolve.builder import RunBuilder

Converse = Callable[[Sequence[Dialogue[Any]]], Awaitable[list[Any]]]


class Events:
    """`due` has the events of each step, in the file's order."""

    def __init__(
        self,
        builder: RunBuilder,
        world: World,
        population: Population,
        replicate: int,
        before_swap: Callable[[Policy], None],
    ) -> None:
        self._replicate = replicate
        self._before_swap = before_swap
        self._builder = builder
        self._world = world
        self._population = population
        self.due: dict[int, list[tuple[int, Event]]] = defaultdict(list)
        for number, event in enumerate(builder.events):
            self.due[event.at].append((number, event))

    async def happen(self, at: int, converse: Converse) -> None:
        """Carry out a step's events. Raises `RunFailed` if an intervention cannot be applied."""
        world = self._world
        for number, event in self.due[at]:
            if event.set:
                self._set(number)
            elif event.tell:
                self._tell(number, event.tell)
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
                    of_run=True,
                )
                (done,) = await converse([world.asker.ask(ask)])
                if done.error and not event.readonly:
                    raise RunFailed(
                        f"The ask of step {event.at} could not be applied, so the run would "
                        f"be mislabelled. The table `asks` has its code. {done.error}"
                    )
            else:
                await self._survey(number, event, converse)

    def note_unreached(self) -> None:
        """Give a row to every agent of each survey that the run has ended too early for."""
        for step in sorted(step for step in self.due if self._world.now.step < step < END):
            for number, event in self.due[step]:
                for group in respondents(self._builder, number) if event.survey else ():
                    for agent in map(int, self._world.census.groups[group]):
                        for name in sorted(event.survey or ()):
                            self._world.sink.log(
                                "surveys", step, agent=agent, question=name, status="not_reached"
                            )

    def repeat_sets(self, until: int, *, has_turnover: bool) -> None:
        """Give a resumed run the parameters that it had, which no checkpoint holds.

        After births or deaths, a module's `retune` may not fit the founders that it would find. It
        is then left out, unless the checkpoint may lack something that it does.
        """
        modules = enumerate(self._world.modules if has_turnover else ())
        saved = {n for n, module in modules if type(module).get_state is Component.get_state}
        for number in self._builder.changes:
            if self._builder.events[number].at <= until:
                self._set(number, not_retuned=saved)

    def _set(self, number: int, not_retuned: Container[int] = ()) -> None:
        change, world, population = self._builder.changes[number], self._world, self._population
        parts: list[Component] = [*world.modules, *population.policies.values()]
        for position, keys in change.keys.items():
            for key in keys:
                parts[position].set_parameter(key, getattr(change.configs[position].params, key))
        population.follow_action_types()
        for position, config in sorted(change.configs.items()):
            if position in not_retuned:
                continue
            if position in change.keys:
                parts[position].retune()
                lifecycle.bury(world)
            else:
                group = population.groups[position - len(world.modules)]
                self._before_swap(population.policies[group])
                population.swap(group, config)

    def _tell(self, number: int, text: str) -> None:
        for group, config in addressees(self._builder, number).items():
            policy = self._population.policies[group]
            listens = config.cls.hear is not Policy.hear
            if not (listens or isinstance(policy, ModelPolicy)):
                continue
            wordings = self._worded(text, policy)[: None if _is_personal(text) else 1]
            for wording in wordings if listens else ():
                policy.hear(wording)
            if wordings and not listens:
                told: Any = wordings if len(wordings) > 1 else wordings[0]
                if not isinstance(policy.agents, range):
                    told = dict(
                        zip(policy.agents.tolist(), itertools.cycle(wordings), strict=False)
                    )
                self._world.told[group].append(told)

    async def _survey(self, number: int, event: Event, converse: Converse) -> None:
        world, dialogues = self._world, list[Dialogue[list[SurveyRow]]]()
        if event.at != END:
            world.present()  # Modules describe the step to those who will act in it.
        for group in respondents(self._builder, number):
            policy = self._population.policies[group]
            assert isinstance(policy, ModelPolicy)

            def stream(question: str, group: str = group) -> Generator:
                name = f"options {event.at} {group} {question}"
                return streams.stream(self._builder.spec.seed, self._replicate, name)

            if draws_labels(policy):
                dialogues += DrawnInterviews(
                    event, policy, self._values(policy), stream
                ).dialogues()
            else:
                dialogues += Interviews(event, policy, self._values(policy), stream).dialogues()
        rows = [row for some in await converse(dialogues) for row in some]
        columns = zip(SurveyRow._fields, map(list, zip(*rows, strict=True)), strict=False)
        world.sink.log_many("surveys", len(rows), **dict(columns))
        if event.at == END or not world.modules:  # No later action could show these answers.
            world.writes.append(
                as_json([(row.agent, row.question, row.answer) for row in rows]).encode()
            )

    def _worded(self, text: str, policy: Policy) -> list[str]:
        """Return an event's text as each agent of a group gets it."""
        if not templates.is_template(text):
            return [text] * len(policy.agents)
        values_of = self._values(policy)
        return [templates.render(text, values_of(agent)) for agent in map(int, policy.agents)]

    def _values(self, policy: Policy) -> Callable[[int], dict[str, Any]]:
        """Return what gives the variables of an event's text, for an agent of the group."""
        now, flags = self._world.now, flag_columns(policy.personas)
        hidden, parameters = (
            self._world.census.hidden(policy.group),
            functools.cache(self._world.parameters),
        )
        shared = {
            "group": policy.group,
            "step": now.step,
            "time": now.time and now.time.isoformat(" "),
        }

        def values_of(agent: int) -> dict[str, Any]:
            cells = policy.personas[rows_of(policy.agents, agent)] if policy.personas else {}
            persona = Persona.of(cells, flags, hidden)
            return shared | {"agent": agent, "persona": persona, "world": parameters()}

        return values_of


def _is_personal(text: str) -> bool:
    return templates.is_template(text) and bool(templates.variables_in(text) & {"agent", "persona"})
