"""The chaos experiment, a model that never repeats itself, and the count of harm done."""

import json
import re
import subprocess
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from benchmarks.fake_model import FakeModel, Say, Seen
from sim_core.child_process import python_module
from sim_core.store import layout

MULTIPLIERS = [1.1, 1.2, 1.3, 1.4, 1.5, 1.6]
MODEL_AGENTS, RULE_AGENTS, METRICS = 5, 2, 2
CONCURRENCY = 16

# Multiplier, step, agent and number of messages: one question to the model.
Question = tuple[str, int, int, int]


def write_experiment(folder: Path, url: str, steps: int, transport: str) -> Path:
    """Write the experiment, and return its path."""
    model = {"model": "openai/fake", "api_base": url, "transport": transport}
    experiment = {
        "steps": steps,
        "environment": "public_goods",
        "agents": {
            "models": {"count": MODEL_AGENTS, "policy": {"type": "llm", "history": 3}},
            "rules": {"count": RULE_AGENTS, "policy": "random"},
        },
        "models": {"main": {**model, "limits": {"concurrency": CONCURRENCY}}},
        "sweep": {"grid": {"environment.public_goods.multiplier": MULTIPLIERS}},
    }
    (file := folder / "chaos.json").write_text(json.dumps(experiment))
    return file


def never_the_same(seen: Seen) -> Say:
    """Put the request's own number in the reply, and now and then an illegal action."""
    action = 99 if seen.number % 19 == 0 else seen.number * 8 % 21
    text = json.dumps({"action": action, "request": seen.number})
    return Say(text, delay=0.005 + seen.number * 7 % 40 / 1000)


def audit(folder: Path, steps: int, seen: list[Seen]) -> tuple[Counter[str], int]:
    """Return the harm done to the sweep in `folder`/out, and the requests lost in flight."""
    requests: dict[Question, list[int]] = defaultdict(list)
    for request in seen:
        requests[_question(request.body["messages"])].append(request.number)
    journaled = _journal(folder / "out")
    harm = Counter(
        journaled_replies_requested_again=sum(
            number > json.loads(replies[0])["request"]
            for question, replies in journaled.items()
            for number in requests[question]
        )
    )

    # The undisturbed sweep: one whose model gives, at the first asking, the journaled replies.
    model = FakeModel(lambda s: Say(journaled.get(_question(s.body["messages"]), ["none"])[0]))
    try:
        (folder / "clean").mkdir()
        file = write_experiment(folder / "clean", model.url, steps, "direct")
        run = ["run", str(file), "--engine=local", f"--out={folder / 'clean' / 'out'}"]
        subprocess.run(python_module("simsweep", *run), capture_output=True, check=True)
    finally:
        model.close()
    per_step = {"decisions": MODEL_AGENTS + RULE_AGENTS, "metrics": METRICS}
    for table in ("runs", "metrics", "decisions", "agents", "calls"):
        wanted, found = (_rows(out / "out", table) for out in (folder / "clean", folder))
        if table in per_step:
            assert wanted.total() == len(MULTIPLIERS) * steps * per_step[table]
        harm["rows_lost"] += (wanted - found).total()
        harm["rows_duplicated"] += (found - wanted).total()
    return harm, len(seen) - len(journaled)


def _question(messages: list[dict[str, str]]) -> Question:
    pattern = r"multiplied by ([\d.]+) .*?You are agent (\d+).*?This is step (\d+)"
    found = re.search(pattern, " ".join(message["content"] for message in messages), re.S)
    assert found
    return found[1], int(found[3]), int(found[2]), len(messages)


def _journal(out: Path) -> dict[Question, list[str]]:
    folder, replies = layout.open_folder(out), defaultdict(list)
    for attempt in layout.attempts(folder, layout.JOURNAL):
        for entry in map(json.loads, layout.journal_log(folder, attempt).read_new()):
            replies[_question(entry["messages"])].append(entry["reply"]["text"])
    return dict(replies)


def _rows(out: Path, table: str) -> Counter[tuple[Any, ...]]:
    rows = pq.read_table(out / "tables" / table).to_pylist()
    return Counter(tuple(v for key, v in row.items() if key != "latency_s") for row in rows)
