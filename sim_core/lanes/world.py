"""What the worlds `gymnasium` and `pettingzoo` share. Gymnasium is imported on first use."""

import contextlib
import functools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

import numpy as np
import xxhash
from pydantic import Field

from sim_core.actions import ActionType, Array
from sim_core.env.module import Module
from sim_core.errors import RunFailed, SimsweepError

if TYPE_CHECKING:
    from sim_core.lanes.games import Game
    from sim_core.lanes.translation import Moves, Sight

MAX_NUMBERS_IN_PROMPT = 1000
MAX_REMEMBERED_CHARACTERS = 200


class _Terms(NamedTuple):
    moves: "Moves"
    sight: "Sight"
    names: list[str]
    docs: str


class OutsideWorld(Module):
    """An env that cannot be copied. Its state is a seed and all actions, which a resume replays."""

    fixed_population = True
    fixed: ClassVar[tuple[str, ...]] = ("id", "kwargs", "episodes", "labels", "noop")
    observes = ("observation", "state", "action_mask", "episode_start", "terminated")

    tables = {
        "episodes": {
            "agent": Annotated[int, "The agent whose episode ended in this step"],
            "group": Annotated[str, "Its group"],
            "episode": Annotated[int, "Which of its episodes that was, from 1"],
            "reward": Annotated[float, "Its return: the sum of its rewards in the episode"],
            "terminated": Annotated[bool, "True at a real end, and false at a time limit"],
        }
    }

    id: Annotated[str, Field(min_length=1)]
    kwargs: dict[str, Any] = {}
    episodes: Annotated[int, Field(ge=1)] | None = None
    labels: Annotated[list[str], Field(min_length=1)] | None = None
    noop: Any = None
    description: str | None = None

    descriptions = {
        "id": "The env's registered id, or a reference to what makes it",
        "kwargs": "The arguments that the env is made with",
        "episodes": "The number of episodes after which the run ends",
        "labels": "Names for the env's discrete actions",
        "noop": "The action that stands in for an agent that takes none",
        "description": "The env's rules in words, for model agents",
        "mean_return": "The sum of an episode's rewards, on average over all episodes so far",
        "last_return": "The sum of the rewards in an agent's latest episode, on average",
        "mean_length": "The mean number of steps in an episode",
        "total_reward": "The sum of all rewards so far",
        "stalled": "The number of steps so far in which an env stood still for want of an action",
    }

    def new_game(self) -> "Game":
        """Return a game that has not started. Raises `SimsweepError`."""
        raise NotImplementedError

    @functools.cached_property
    def _terms(self) -> _Terms:
        try:
            with contextlib.closing(self.new_game()) as game:
                return self._terms_of(game)
        except SimsweepError as error:
            raise ValueError(str(error)) from None

    @functools.cached_property
    def _own_types(self) -> dict[int, ActionType]:
        """The types of the agents whose groups do not take that of all."""
        moves = self._terms.moves
        kinds = [(agents, moves.type_of(agents)) for agents in self.groups.values()]
        return {agent: kind for agents, kind in kinds if kind != moves.type for agent in agents}

    def action_type(self, group: str) -> ActionType:
        return self._terms.moves.type_of(self.groups[group])

    def n_states(self) -> int | None:
        """Return how many values the observation `state` takes, or None if there is none."""
        return self._terms.sight.n_states

    def observation_space_of(self, group: str) -> Any:
        """Return the space of a group's `observation`, or None if its agents' spaces differ."""
        first, *rest = [self._terms.sight.spaces[agent] for agent in self.groups[group]] or [None]
        return first if all(space is first or space == first for space in rest) else None

    def check(self) -> None:
        if self.noop is not None:
            try:
                for group in self.groups:
                    self.action_type(group).encode(self.noop)
            except ValueError as error:
                raise ValueError(f"noop: {error}") from None
        lacks = {"state": self.n_states() is None, "action_mask": not self._terms.moves.discrete}
        vars(self)["observes"] = tuple(key for key in self.observes if not lacks.get(key))

    def check_describable(self) -> None:
        """Raise `ValueError` if a prompt cannot show what an agent sees."""
        from sim_core.lanes.translation import count_numbers

        if (most := max(map(count_numbers, self._terms.sight.spaces))) > MAX_NUMBERS_IN_PROMPT:
            raise ValueError(
                f"a model cannot play {self.id}: an observation has {most:,} numbers, and a "
                f"prompt takes {MAX_NUMBERS_IN_PROMPT:,}"
            )

    def setup(self) -> None:
        self._begin(int(self.rng.integers(2**63)))

    def teardown(self) -> None:
        self._game.close()

    def present(self) -> Array | None:
        if len(self._game.views) == self.n_agents:
            return None
        present = np.zeros(self.n_agents, bool)
        present[list(self._game.views)] = True
        return present

    def observe(self) -> Mapping[str, Any]:
        return self._fields

    def act(self, agents: Array, actions: Array) -> Array:
        codes = dict(zip(agents.tolist(), actions.tolist(), strict=True))
        moves, own = self._terms.moves, self._own_types
        if self.noop is not None:
            codes = {
                agent: codes.get(agent, own.get(agent, moves.type).encode(self.noop))
                for agent in sorted(self._game.views)
            }
        codes |= {agent: moves.widened(agent, codes[agent]) for agent in own.keys() & codes.keys()}
        observations, present = self._fields["observation"], set(self._game.views)
        rewards, paid = np.full(self.n_agents, math.nan), self._play(codes)
        for agent, reward in paid.items():
            rewards[agent] = reward
        self._before = observations, present, present | paid.keys()
        if ended := [*self._game.ended]:
            self.record(
                "episodes",
                agent=ended,
                group=[self.world.census.group_of(agent) for agent in ended],
                episode=self._finished[ended].astype(int),
                reward=[*self._game.ended.values()],
                terminated=self._game.terminated[ended],
            )
        self._look()
        return rewards

    def metrics(self) -> Mapping[str, Any]:
        return {**self._scores, "total_reward": self._total, "stalled": float(self._game.stalled)}

    def done(self) -> bool:
        return not self._game.views

    def rules(self) -> str:
        if self.description is not None:
            return self.description
        opening = f"You act in the environment {self.id}, and seek the highest total reward."
        return f"{opening}\n{self._terms.docs}".strip()

    def describe(self, agent: int, seen: Mapping[str, Any]) -> str:
        from sim_core.lanes.translation import in_words

        name, members = self._terms.names[agent], self._terms.moves.members
        role = f"You play {name}." if name != self._terms.names[agent - 1] else ""
        if agent not in self._game.views:  # It is being surveyed out of turn.
            return role
        parts = [
            role,
            f'Only the member "{members[agent]}" of your action counts.'
            if members and agent not in self._own_types
            else "",
            "A new episode begins." if seen["episode_start"] else "",
            f"You observe: {in_words(seen['observation'])}",
        ]
        return " ".join(filter(None, parts))

    def recount(self, agent: int) -> str:
        from sim_core.lanes.translation import in_words

        (observations, present, involved), parts = self._before, []
        if (
            agent in present
            and len(saw := in_words(observations[agent])) <= MAX_REMEMBERED_CHARACTERS
        ):
            parts.append(f"You had observed {saw}.")
        if agent in self._game.ended and agent in involved:
            parts.append(f"The episode ended, with a total of {in_words(self._game.ended[agent])}.")
        return " ".join(parts)

    def get_state(self) -> dict[str, Any]:
        return {
            "seed": self._seed,
            "acted": np.frombuffer(bytes(self._acted), bool),
            "actions": np.frombuffer(bytes(self._actions), self._logged),
            "trace": self._trace.digest(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        acted, actions = state["acted"], state["actions"]
        if not (
            state["seed"] == self._seed
            and acted.tobytes().startswith(self._acted)
            and actions.tobytes().startswith(self._actions)
        ):
            self._game.close()
            self._begin(state["seed"])
        codes = iter(actions.reshape(-1, *self._terms.moves.type.shape)[self._n_actions :])
        for row in acted[len(self._acted) :].reshape(-1, self.n_agents):
            agents = np.flatnonzero(row).tolist()
            if not self._game.views.keys() >= set(agents):
                break
            self._play({agent: next(codes) for agent in agents})
        if self._trace.digest() != state["trace"]:
            raise RunFailed(
                f"{self.id} does not replay: from the same seed, the same "
                f"{len(acted) // self.n_agents:,} steps of actions led to other observations or "
                "rewards, so this run cannot resume. The env must draw all its randomness from "
                "the seed given to reset, and be the same program as before."
            )
        self._look()

    def _terms_of(self, game: "Game") -> _Terms:
        from sim_core.lanes.translation import Moves, Sight

        moves = Moves(game.action_spaces, game.names, self.labels)
        sight = Sight(game.observation_spaces, masks=moves.discrete)
        return _Terms(moves, sight, game.names, game.docs)

    def _begin(self, seed: int) -> None:
        try:
            self._game = self.new_game()
            self._terms = self._terms_of(self._game)
            self._game.start(seed)
        except SimsweepError as error:
            if hasattr(self, "_game"):
                self._game.close()
            raise RunFailed(str(error)) from None
        kind = self._terms.moves.type
        small = self._terms.moves.discrete and kind.low >= 0 and kind.high < 256
        self._seed, self._logged = seed, np.dtype("u1") if small else kind.dtype
        self._acted, self._actions, self._n_actions = bytearray(), bytearray(), 0
        self._trace, self._total = xxhash.xxh3_128(), 0.0
        self._masked = self._terms.moves.own is not None
        self._before = None, set(), set()
        # By agent: its finished episodes, the sum of their returns, and the latest return.
        self._finished, self._returned, self._latest = np.zeros((3, self.n_agents))
        self._note({})
        self._score()
        self._look()

    def _play(self, codes: Mapping[int, Any]) -> dict[int, float]:
        for_env = self._terms.moves.for_env
        try:
            rewards = self._game.play({agent: for_env(agent, c) for agent, c in codes.items()})
        except SimsweepError as error:
            raise RunFailed(str(error)) from None
        self._acted += bytes([agent in codes for agent in range(self.n_agents)])
        self._actions += np.array(list(codes.values()), self._logged).tobytes()
        self._n_actions += len(codes)
        self._total += sum(rewards.values())
        self._note(rewards)
        if self._game.ended:
            self._score()
        return rewards

    def _note(self, rewards: dict[int, float]) -> None:
        """Take in what the env shows now, and add it to the trace by which a replay is judged."""
        from sim_core.lanes.values import pack

        split, masks = self._terms.sight.split, self._terms.moves.discrete
        self._seen = {agent: split(agent, *view) for agent, view in self._game.views.items()}
        self._masked |= masks and any(mask is not None for _, mask in self._seen.values())
        shown = [*rewards.values(), *self._seen, *(x for of in self._seen.values() for x in of)]
        tree, buffers, _ = pack(shown, lenient=True)
        for part in (tree, *buffers):
            self._trace.update(part)

    def _score(self) -> None:
        game, finished, returned = self._game, self._finished, self._returned
        for agent, earned in game.ended.items():
            finished[agent] += 1
            returned[agent] += earned
            self._latest[agent] = earned
        # Summaries show the first few, and in a zero-sum game only the groups' say anything.
        self._scores = {
            f"mean_return_{name}": _ratio(returned[group].sum(), finished[group].sum())
            for name, group in (self.groups.items() if len(self.groups) > 1 else ())
        } | {
            "mean_return": _ratio(returned.sum(), finished.sum()),
            "last_return": _ratio(self._latest.sum(), int(np.count_nonzero(finished))),
            "episodes": float(game.episodes),
            "mean_length": _ratio(game.played, game.episodes),
        }

    def _look(self) -> None:
        (moves, sight, _, _), seen, game = self._terms, self._seen, self._game
        self._fields = {
            "observation": sight.rows({agent: own for agent, (own, _) in seen.items()}),
            "episode_start": game.opening.copy(),
            "terminated": game.terminated & game.opening,
        }
        if sight.n_states is not None:
            states = self._fields["state"] = np.zeros(self.n_agents, np.int64)
            for agent, (own, _) in seen.items():
                states[agent] = sight.state(agent, own)
        if self._masked:
            masks = self._fields["action_mask"] = np.zeros((self.n_agents, moves.width), bool)
            for agent, (_, mask) in seen.items():
                masks[agent] = moves.mask(agent, mask)
            if own := self._own_types:
                self._fields["action_mask"] = [
                    moves.own_part(agent, mask) if agent in own else mask
                    for agent, mask in enumerate(masks)
                ]


def _ratio(total: float, count: float) -> float | None:
    return float(total / count) if count else None
