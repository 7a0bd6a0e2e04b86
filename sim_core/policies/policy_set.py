"""Policies by id, with the passes that run over all of them."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from numpy.random import Generator

from sim_core.errors import InputError, RunFailed, brief, suggest
from sim_core.policies.policy import Actions, Observations, Outcomes, Policy
from sim_core.store.frames import checksum
from sim_core.store.state import NotData, decode_state, encode_state

# Where a state holds the set's own attributes. No policy can have this id.
SHARED = ""

_MAGIC = b"simsweep policies "

State = dict[str, dict[str, Any]]
Streams = Generator | Mapping[str, Generator]

_Result = TypeVar("_Result")


class UnknownPolicy(InputError, KeyError):
    """No policy has this id."""

    def __init__(self, policy_id: object, known: Iterable[str] = ()) -> None:
        super().__init__(policy_id, tuple(known))

    def __str__(self) -> str:
        policy_id, known = self.args
        ids = ", ".join(map(repr, known)) or "none"
        hint = suggest(str(policy_id), known)
        hint = f" {hint}" if hint.startswith("Did") else ""
        return f"There is no policy {brief(policy_id)}.{hint} The known ids: {ids}."


def check_id(policy_id: object) -> None:
    """Raise `InputError` unless this can be a policy's id."""
    if not isinstance(policy_id, str) or not policy_id.strip():
        raise InputError(f"A policy's id is text that is not blank, unlike {brief(policy_id)}.")


class PolicySet(Mapping[str, Policy]):
    """Policies by id. In a run, the ids are the groups' names.

    A subclass makes the parts that its policies share in `setup`, and overrides the passes to use
    them. Whatever it puts on `self` is state.
    """

    def __init__(self, policies: Mapping[str, Policy] | None = None) -> None:
        self._policies: dict[str, Policy] = {}
        for policy_id, policy in (policies or {}).items():
            self.add(policy_id, policy)
        self.setup()

    def setup(self) -> None:
        """Make the shared parts. The policies are there by now."""

    def __getitem__(self, policy_id: str) -> Policy:
        try:
            return self._policies[policy_id]
        except KeyError:
            raise UnknownPolicy(policy_id, self._policies) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._policies)

    def __len__(self) -> int:
        return len(self._policies)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.foreach(lambda _, policy: policy.name)})"

    def add(self, policy_id: str, policy: Policy, *, override: bool = False) -> None:
        """Add a policy. Raises `InputError` for an invalid id, or a taken one unless `override`."""
        check_id(policy_id)
        if not isinstance(policy, Policy):
            raise InputError(f"{brief(policy)} is not a Policy. Make one with its `create`.")
        if policy_id in self._policies and not override:
            raise InputError(f"The id {policy_id!r} is taken. To replace, give override=True.")
        self._policies[policy_id] = policy

    def remove(self, policy_id: str) -> Policy:
        """Take a policy out, and return it."""
        policy = self[policy_id]
        del self._policies[policy_id]
        return policy

    def foreach(self, function: Callable[[str, Policy], _Result]) -> dict[str, _Result]:
        """Return `function(id, policy)` for each policy, by id."""
        return {key: function(key, policy) for key, policy in self._policies.items()}

    def as_set(self) -> "PolicySet":
        """Return itself, so that a set goes wherever a policy's `as_set` is called."""
        return self

    def forward_inference(
        self, batch: Mapping[str, Observations], rng: Streams
    ) -> dict[str, Actions]:
        """Return each policy's best actions. `rng` is one stream, or one per id."""
        return {key: self[key].infer(seen, _own(rng, key)) for key, seen in batch.items()}

    def forward_exploration(
        self, batch: Mapping[str, Observations], rng: Streams
    ) -> dict[str, Actions]:
        """Return the actions that each policy takes in a run, where learners also try others."""
        return {key: self[key].decide(seen, _own(rng, key)) for key, seen in batch.items()}

    def forward_train(self, batch: Mapping[str, Outcomes]) -> dict[str, Any]:
        """Let each policy learn from what came of its actions, and return what it reports."""
        return {key: self[key].learn(outcomes) for key, outcomes in batch.items()}

    def get_initial_state(self) -> State:
        """Return the recurrent state with which each stateful policy starts."""
        states = self.foreach(lambda _, policy: policy.initial_state())
        return {key: state for key, state in states.items() if state}

    def is_stateful(self) -> bool:
        """Return whether any policy carries a recurrent state from step to step."""
        return bool(self.get_initial_state())

    def get_state(self, ids: Iterable[str] | None = None, *, inference_only: bool = False) -> State:
        """Return a copy of the state of all policies, or of `ids`, and of any shared parts.

        With `inference_only`, a learner gives only what it has `learned`.
        """
        return copy.deepcopy(self.live_state(ids, inference_only=inference_only))

    def live_state(
        self, ids: Iterable[str] | None = None, *, inference_only: bool = False
    ) -> State:
        """Return what `get_state` does, uncopied: it changes as the policies go on."""
        state = {}
        for key in self._chosen(ids, self):
            policy = self[key]
            only_learned = inference_only and policy.learned
            state[key] = policy.get_learned() if only_learned else policy.get_state()
        shared = {name: value for name, value in vars(self).items() if name != "_policies"}
        return state | ({SHARED: shared} if shared else {})

    def set_state(self, state: State, ids: Iterable[str] | None = None) -> None:
        """Take back what `get_state` returned, in either form, for its policies or for `ids`.

        Raises `InputError`, having changed nothing, if a state is of another kind or size.
        """
        chosen = self._chosen(ids, [key for key in state if key != SHARED])
        policies, state = {key: self[key] for key in chosen}, copy.deepcopy(state)
        before = {}
        for key, policy in policies.items():
            before[key] = copy.deepcopy(policy.get_state())
            try:
                _give(policy, state[key], before[key])
            except RunFailed as misfit:
                for changed, earlier in before.items():
                    policies[changed].set_state(earlier)
                raise InputError(f"The policy {key!r} cannot take this state. {misfit}") from None
        vars(self).update(state.get(SHARED, {}))

    def save(self, path: str | os.PathLike[str], *, inference_only: bool = False) -> None:
        """Write the state to a file, as data and never as pickle."""
        try:
            body = encode_state(self.live_state(inference_only=inference_only))
        except NotData as error:
            raise InputError(f"The state holds {error}. Define get_state and set_state.") from None
        staged = Path(f"{os.fspath(path)}.partial")
        staged.write_bytes(b"%s%s\n%s" % (_MAGIC, checksum(body).encode(), body))
        staged.replace(path)

    def load(self, path: str | os.PathLike[str], ids: Iterable[str] | None = None) -> None:
        """Take the state that `save` wrote, for its policies or for `ids`."""
        self.set_state(read_saved(path), ids)

    @staticmethod
    def _chosen(ids: Iterable[str] | None, known: Iterable[str]) -> list[str]:
        known = list(known)
        chosen = known if ids is None else [ids] if isinstance(ids, str) else list(ids)
        for key in chosen:
            if key not in known:
                raise UnknownPolicy(key, known)
        return chosen


def read_saved(path: str | os.PathLike[str]) -> State:
    """Return the state in a file that `PolicySet.save` wrote. Raises `InputError`."""
    try:
        head, _, body = Path(path).read_bytes().partition(b"\n")
    except OSError as error:
        raise InputError(f"Cannot read {os.fspath(path)}: {error.strerror}.") from None
    if head != _MAGIC + checksum(body).encode():
        raise InputError(f"{os.fspath(path)} is damaged, or was not written by PolicySet.save.")
    state: State = decode_state(body)
    return state


def _give(policy: Policy, state: dict[str, Any], own: dict[str, Any]) -> None:
    """Give a state of either form to a policy whose state is `own`. Raises `RunFailed`."""
    if policy.learned and state.keys() == policy.get_learned().keys():
        policy.set_learned(state)
        return
    initial, rows = policy.initial_state(), (len(policy.agents),)
    for name in sorted(own.keys() & {*policy.learned, *initial} - state.keys()):
        raise RunFailed(f"It has no {name}, which a {policy.name} needs.")
    for name in own.keys() & initial.keys():
        have, want = (getattr(of[name], "shape", ())[:1] for of in (state, initial))
        if want == rows != have:
            raise RunFailed(f"Its {name} has not one row for each of {rows[0]} agents.")
    if policy.learned and (learned := policy.get_learned().keys()) <= state.keys():
        policy.set_learned({name: state[name] for name in learned})  # Which checks their sizes.
    policy.set_state(state)


def _own(rng: Streams, key: str) -> Generator:
    return rng if isinstance(rng, Generator) else rng[key]
