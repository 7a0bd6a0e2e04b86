"""A million model agents of 100 kinds, which share calls through `sampling: probabilities`."""

import contextlib
import sys
import zlib
from typing import Any

from benchmarks.fake_model import FakeModel, Say, Seen, with_odds
from benchmarks.speed.commands import Commands
from benchmarks.speed.works import Reading, Readings

AGENTS, KINDS, STEPS = 1_000_000, 100, 10


def crowd(url: str) -> dict[str, Any]:
    policy = {"type": "llm", "sampling": "probabilities", "history": 1}
    personas = {"draw": {"kind": [f"kind {number}" for number in range(KINDS)]}}
    model = {"model": "openai/fake", "api_base": url}
    return {
        "steps": STEPS,
        "environment": "matrix_game",
        "agents": {"all": {"count": AGENTS, "policy": policy, "personas": personas}},
        "models": {"main": model},
    }


def _by_prompt(seen: Seen) -> Say:
    cooperates = 0.2 + 0.6 * zlib.crc32(seen.prompt.encode()) / 2**32
    return with_odds(seen, {"C": cooperates, "D": 1 - cooperates})


def million_agents(commands: Commands) -> Readings:
    with contextlib.closing(FakeModel(_by_prompt)) as server:
        ours = commands.sweep(crowd(server.url), "local", memory=True)
    if ours.value("select count(action) from {decisions}") != AGENTS * STEPS:
        sys.exit("Not every agent acted in every step.")
    work, distinct = "1,000,000 model agents of 100 kinds", {seen.prompt for seen in server.seen}
    yield Reading(work, "s", ours.seconds, "The limit", 60, at_most=1)
    yield Reading(work, "MB", ours.peak_mb, "The limit", 2000, at_most=1)
    yield Reading(work, "calls", len(server.seen), "Distinct prompts", len(distinct), at_most=1)
