"""Runs the modules' scripts, and carries out their prompts to agents and their own calls."""

import inspect
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from typing import Any

from sim_core.actions import NO_ACTION, ActionType, as_columns
from sim_core.env.component import parameters_of
from sim_core.env.dialogue import Abort, Dialogue, Pause, Whereabouts
from sim_core.env.society import script_of
from sim_core.env.toolbox import as_json
from sim_core.env.world import World
from sim_core.errors import brief
from sim_core.policies.generation import MAX_PURPOSE, NoAnswer
from sim_core.policies.model_policy import ModelPolicy, begin, turn_of

# In one step. A model agent reaches its policy's `max_calls` long before the first.
MOST_TURNS_OF_AN_AGENT = 10_000
MOST_CALLS_OF_THE_WORLD, MORE_FOR_EACH_AGENT = 100, 10


class Turns:
    """`statuses` counts this step's turns of model agents, by group."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.statuses: dict[str, Counter[str]] = defaultdict(Counter)
        self._taken: Counter[int | None] = Counter()
        self._number = 0
        self._last_thread = self._earlier_threads = 0  # Of this step, and of its earlier scripts.
        self._queues: dict[int, deque[Whereabouts]] = {}
        self._begun: dict[str, int] = {}  # The census's `changes` when each policy began to answer.

    def scripts(self) -> Iterator[Dialogue[None]]:
        """Begin a step, and yield its scripts one by one."""
        for counts in (self.statuses, self._taken, self._begun):
            counts.clear()
        self._number = self._last_thread = 0
        for module in self._world.modules:
            if script := script_of(module):
                self._earlier_threads = self._last_thread
                yield _awaited(script)

    def thread_of(self, where: Whereabouts) -> int:
        """Return a dialogue's thread, numbered on from those of the step's earlier scripts."""
        thread = where.thread and where.thread + self._earlier_threads
        self._last_thread = max(self._last_thread, thread)
        return thread

    async def prompt(self, agent: Any, text: Any, answer: ActionType, name: Any) -> Any:
        """Do what `Module.prompt` promises. Prompts to one agent are put in the order made."""
        census, where = self._world.census, await Whereabouts()
        if agent not in census:
            await Abort(f"prompt: {census.why_not(agent)}")
        if not isinstance(text, str) or not text.strip() or "<coroutine object " in text:
            await Abort(f"prompt takes an agent and a text, not {brief(text)}.")
        await self._count(agent := int(agent), answer, name, MOST_TURNS_OF_AN_AGENT)
        queue = self._queues.setdefault(agent, deque())
        if queue and where.path[: len(queue[0].path)] == queue[0].path:
            await Abort(f"prompt: agent {agent} is prompted while it works out an answer.")
        queue.append(where)
        try:
            while queue[0] is not where:
                await Pause.FOR_OTHERS
            # One that died while this waited has no say.
            return await self._turn(agent, text, answer, name, where) if agent in census else None
        finally:
            queue.remove(where)
            if not queue:
                del self._queues[agent]

    async def generate(self, prompt: Any, answer: ActionType, model: Any, name: Any) -> Any:
        """Do what `Module.generate` promises."""
        world, where = self._world, await Whereabouts()
        most = MOST_CALLS_OF_THE_WORLD + MORE_FOR_EACH_AGENT * world.n_agents
        await self._count(None, answer, name, most)
        names = world.model_names
        if not names:
            await Abort("generate needs a model. Add one under `models`.")
        if model is None and len(names) > 1 and "default" not in names:
            await Abort(f"generate needs `model`, which is one of {', '.join(names)}.")
        generation = begin(_narrator(world))
        if mistake := generation.mistake_in_request(prompt, answer, name, model):
            await Abort(f"generate: {mistake}")
        model, turn = model or ("default" if "default" in names else names[0]), self._next_turn()
        form = generation.form(None, answer, False, False, False)
        assert form
        try:
            value, was_repaired = await generation.ask(None, prompt, form, name, model)
            status = "repaired" if was_repaired else "ok"
        except NoAnswer:
            value, status = None, "invalid"
        text = prompt if isinstance(prompt, str) else prompt[-1]["content"]
        code = None if value is None else answer.encode(value)
        self._log(turn, where, None, name, text, answer, code, status)
        return value

    async def _count(self, agent: int | None, answer: Any, name: Any, most: int) -> None:
        """Count a turn, and fail the run if it is one too many or is asked for wrongly."""
        if not isinstance(answer, ActionType):
            await Abort(f"`answer` is a type such as Text() or Choice([...]), not {brief(answer)}.")
        if not (isinstance(name, str) and 0 < len(name) <= MAX_PURPOSE):
            await Abort(
                f"A turn's `name` has up to {MAX_PURPOSE} characters, unlike {brief(name)}."
            )
        self._taken[agent] += 1
        if self._taken[agent] > most:
            who = "the world calls generate" if agent is None else f"agent {agent} is prompted"
            await Abort(
                f"In step {self._world.now.step}, {who} more than the limit of {most:,} times. "
                "A conversation needs an end."
            )

    async def _turn(
        self, agent: int, text: str, answer: ActionType, name: str, where: Whereabouts
    ) -> Any:
        world, turn = self._world, self._next_turn()
        policy = world.policies[world.census.group_of(agent)]
        world.talk.asking[agent] = name, answer
        try:
            value, status = await self._response(policy, agent, text, answer)
        finally:
            del world.talk.asking[agent]
        try:
            code = None if value is None else answer.encode(value)
        except ValueError as error:
            await Abort(
                f"The policy {policy.name} of group {policy.group!r} answered {brief(value)} for "
                f"agent {agent}: {error}."
            )
        value = None if code is None else answer.decode(code)
        said = "You gave no answer." if value is None else f"You answered: {as_json(value)}"
        world.talk.add([agent], f"You were asked: {as_json(text)} {said}")
        self._log(turn, where, agent, name, text, answer, code, status)
        return value

    async def _response(
        self, policy: Any, agent: int, text: str, answer: ActionType
    ) -> tuple[Any, str]:
        world = self._world
        is_model = isinstance(policy, ModelPolicy)
        if is_model and self._begun.get(policy.group) != world.census.changes:
            self._begun[policy.group] = world.census.changes
            begin(policy)
        response = policy.respond(agent, text, answer, world.group_streams[policy.group])
        if not inspect.iscoroutine(response):
            return response, "ok"
        if not is_model:
            return await response, "ok"
        value, status = await turn_of(policy, agent, response)
        self.statuses[policy.group][status] += 1
        return value, status

    def _next_turn(self) -> int:
        self._number += 1
        return self._number

    def _log(
        self,
        turn: int,
        where: Whereabouts,
        agent: int | None,
        name: str,
        text: str,
        answer: ActionType,
        code: Any,
        status: str,
    ) -> None:
        world = self._world
        words, number = (None, None) if code is None else as_columns(answer, code)
        world.counts.turns += 1
        world.counts.unanswered_turns += status == "invalid"
        world.writes.append(as_json([turn, agent, name, words, status]).encode())
        world.sink.log(
            "turns",
            turn=turn,
            agent=agent,
            name=_storable(name),
            prompt=_storable(text),
            answer=words and _storable(words),
            answer_value=number,
            status=status,
            thread=self.thread_of(where),
        )


async def _awaited(script: Any) -> None:
    await script()


def _narrator(world: World) -> ModelPolicy:
    """Return a policy without agents, through which the world's own calls go."""
    provided: dict[str, Any] = {
        "group": "",
        "agents": range(0),
        "action_type": NO_ACTION,
        "personas": [],
    }
    defaults = parameters_of(ModelPolicy)()
    return ModelPolicy.build(defaults, horizon=None, world=world, now=world.now, **provided)


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()
