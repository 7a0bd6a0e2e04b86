"""Takes down what happens in a run: its digest, its totals, and the rows not yet committed."""

import functools
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import xxhash

from sim_core.actions import ActionType, Array, Choice, Structured, has_text
from sim_core.engine.active_agents import ActiveAgents
from sim_core.env.census import Lives
from sim_core.env.rows import Chunk
from sim_core.env.toolbox import as_json
from sim_core.env.world import Metrics
from sim_core.errors import RunFailed, brief
from sim_core.policies.policy import Policy
from sim_core.store.records import Entry, Usage

# A NaN that no arithmetic produces, which marks a metric without a value.
NO_VALUE_BITS = 0x7FF8_0000_DEAD_BEEF
_NO_VALUE: float = struct.unpack("<d", NO_VALUE_BITS.to_bytes(8, "little"))[0]
_ROW_OVERHEAD = 200
# Tiny steps are worked in this many values at a time, which is quicker than one by one.
_BACKLOG = 300
_MANY = 4000  # From this many agents on, it is quicker to hash arrays where they are.


class Rows(NamedTuple):
    """One run's rows since its last commit. Arrays are held as bytes, which nobody can change."""

    run_id: str
    action_types: tuple[ActionType, ...]  # By group.
    groups: tuple[str, ...]
    agents: list[Lives]
    # The step, its agents, and their actions, status and rewards. Without a `common_type`, the
    # actions are JSON.
    decisions: list[tuple[int, ActiveAgents, bytes, bytes, bytes]]
    metrics: list[tuple[int, tuple[str, ...], bytes]]
    calls: list[Entry]
    chunks: list[Chunk]


class _Layout(NamedTuple):
    names: tuple[str, ...]
    hash: bytes
    packer: struct.Struct


class Recorder:
    """The digest is a hash chained step by step over decisions and metrics, in fixed dtypes.

    `size` estimates the rows' bytes, as of the last `catch_up`.
    """

    def __init__(self, run_id: str, action_types: Mapping[str, ActionType]) -> None:
        kinds = tuple(action_types.values())
        self._rows = Rows(run_id, kinds, tuple(action_types), [], [], [], [], [])
        common = common_type(kinds)
        self._is_raw = common is not None
        self.has_turnover = False
        self.size = 0
        self.usage: dict[str, Usage] = {}
        meaning = _meaning(common) if common else [*map(_meaning, kinds)]
        self._digest = xxhash.xxh3_128_digest(msgspec.json.encode(meaning))
        self._layouts: dict[tuple[str, ...], _Layout] = {}
        self._steps: list[tuple[Any, ...]] = []
        self._backlog = 0

    @property
    def digest(self) -> bytes:
        """The digest of all steps so far."""
        self.catch_up()
        return self._digest

    @property
    def rows(self) -> Rows:
        """The rows that are not yet taken."""
        self.catch_up()
        return self._rows

    def add_step(
        self,
        step: int,
        active: ActiveAgents,
        actions: Array,
        status: bytes,
        rewards: Array,
        metrics: Metrics,
        keep_metrics: bool,
        keep_decisions: bool,
    ) -> None:
        """Add a step to the digest, and to the rows if kept. The arguments must not change."""
        layout = self._layouts.get(tuple(metrics)) or self._lay_out(metrics)
        if not self._is_raw:
            actions = np.frombuffer(as_json(actions.tolist()).encode(), np.uint8)
        self._steps.append(
            (step, active, actions, status, rewards, metrics, layout, keep_metrics, keep_decisions)
        )
        self._backlog += 1 + len(status) + len(metrics)
        if self._backlog >= _BACKLOG:
            self.catch_up()

    def add_start(self, everyone: ActiveAgents, metrics: Metrics) -> None:
        """Add the metrics of step 0."""
        nothing = np.empty(0)
        self.add_step(0, everyone, nothing, b"", nothing, metrics, True, False)

    def catch_up(self) -> None:
        """Work the added steps into `digest`, `rows` and `size`."""
        steps, self._steps, self._backlog = self._steps, [], 0
        digest, rows, size = self._digest, self._rows, 0
        for step, active, actions, status, rewards, metrics, layout, keep, with_rows in steps:
            names, names_hash, packer = layout
            try:
                values = packer.pack(*map(metrics.get, names))
            except struct.error:
                given = map(metrics.get, names)
                values = packer.pack(*[_NO_VALUE if value is None else value for value in given])
            if with_rows or len(status) < _MANY:
                done, got = actions.tobytes(), rewards.tobytes()
                digest = xxhash.xxh3_128_digest(
                    b"".join((digest, active.hash, status, done, got, names_hash, values))
                )
                if with_rows and status:
                    rows.decisions.append((step, active, done, status, got))
                    size += 5 * len(done) + _ROW_OVERHEAD
            else:
                chain = xxhash.xxh3_128(digest + active.hash)
                arrays = actions.ravel().data, rewards.ravel().data
                for part in (status, *arrays, names_hash, values):
                    chain.update(part)
                digest = chain.digest()
            if keep:
                rows.metrics.append((step, names, values))
                size += 3 * len(values) + _ROW_OVERHEAD
        self._digest, self.size = digest, self.size + size

    def add_agents(
        self, everyone: ActiveAgents, policies: Sequence[Policy], names: Mapping[str, list[str]]
    ) -> None:
        """Add the rows of the table `agents`. `names` has the modules' own, by column."""
        personas: list[Mapping[str, str]] = []
        if names or any(policy.personas for policy in policies):
            personas = [dict(one) for p in policies for one in p.personas or [{}] * len(p.agents)]
        for column, of in names.items():
            personas = [{column: name, **one} for name, one in zip(of, personas, strict=True)]
        self._rows.agents.append(Lives(everyone.agents, everyone.group, personas))
        self.size += 16 * len(everyone.agents) + _ROW_OVERHEAD

    def add_lives(self, lives: Sequence[Lives]) -> None:
        """Add rows of `agents` in a run with births or deaths, in place of the founders'."""
        if not self.has_turnover:
            self.has_turnover = True
            self._rows.agents.clear()
        self._rows.agents.extend(lives)
        self.size += sum(40 * len(some.agents) + _ROW_OVERHEAD for some in lives)

    def add_writes(self, writes: list[bytes]) -> None:
        """Move turns, births, deaths and the agents' writing tool calls into the digest."""
        if writes:
            self._digest = xxhash.xxh3_128_digest(b"\n".join([self.digest, *writes]))
            writes.clear()

    def add_chunks(self, chunks: Sequence[Chunk]) -> None:
        """Add rows of the other tables."""
        self._rows.chunks.extend(chunks)
        self.size += sum(16 * c.size * len(c.columns) + 4 * _ROW_OVERHEAD for c in chunks)

    def add_calls(self, entries: list[Entry]) -> None:
        """Move `entries` into the rows and the totals, in an order that timing does not touch."""
        for entry in sorted(
            entries, key=lambda e: (e.step, e.round, e.agent or 0, e.purpose, e.attempt)
        ):
            self._rows.calls.append(entry)
            self.size += sum(len(message["content"] or "") for message in entry.messages)
            usage = self.usage_of(entry.model)
            usage.calls += 1
            usage.cost_usd += entry.cost_usd or 0.0
            usage.unpriced += entry.cost_usd is None
            usage.cut_off += entry.reply.finish_reason == "length"
        entries.clear()

    def usage_of(self, model: str) -> Usage:
        """Return the run's totals for a model, to add to."""
        return self.usage.setdefault(model, Usage())

    def take_rows(self) -> tuple[Rows, int]:
        """Return the rows gathered so far and their `size`, and start anew."""
        rows, size = self.rows, self.size
        self._rows = rows._replace(agents=[], decisions=[], metrics=[], calls=[], chunks=[])
        self.size = 0
        return rows, size

    def get_state(self) -> tuple[bytes, dict[str, Any]]:
        """Return what a checkpoint must hold."""
        return self.digest, msgspec.to_builtins(self.usage)

    def set_state(self, state: tuple[bytes, dict[str, Any]]) -> None:
        """Take back what `get_state` returned."""
        self._digest, self.usage = state[0], msgspec.convert(state[1], dict[str, Usage])

    def _lay_out(self, metrics: Metrics) -> _Layout:
        for name in metrics:
            if not isinstance(name, str) or not name or not name.isprintable():
                raise RunFailed(f"A metric's name must be printable text, not {brief(name)}.")
        if len(self._layouts) > 100:
            self._layouts.clear()
        names = tuple(sorted(map(str, metrics)))
        names_hash = xxhash.xxh3_128_digest(msgspec.json.encode(names))
        layout = self._layouts[tuple(metrics)] = _Layout(
            names, names_hash, struct.Struct(f"<{len(names)}d")
        )
        return layout


@functools.lru_cache(maxsize=64)
def common_type(kinds: tuple[ActionType, ...]) -> ActionType | None:
    """Return a type that reads all groups' actions from one array of numbers, if there is one."""
    first = kinds[0]
    is_alike = all(
        kind == first or (not (kind.shape or first.shape) and _meaning(kind) == _meaning(first))
        for kind in kinds
    )
    return first if is_alike and not has_text(first) else None


def _meaning(action_type: Any) -> Any:
    """Return what it takes to read actions in array form."""
    if isinstance(action_type, Structured):
        return list(map(_meaning, action_type.leaves))
    return action_type.labels if isinstance(action_type, Choice) else action_type.dtype.str
