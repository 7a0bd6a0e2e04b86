"""How quickly `simsweep view` answers about a running sweep that has made a million calls.

The folder is made up: its commits and journal are written directly, and no model is called. Every
shard has one step of every run, which is the worst case for reading one run. Prints JSON.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa

from sim_core.experiment.spec import Run
from sim_core.resolve.reading import resolve
from sim_core.store import layout
from sim_core.store.disk import Folder
from sim_core.store.frames import save
from sim_core.store.records import RELEASE, Entry, Given, Progress, Reply, Usage
from sim_core.store.schemas import SHARDED
from sim_core.store.writer import CommitWriter

AGENTS, STEPS, REPLICATES = 100, 50, 100
PROMPT_WORDS, REPLY_WORDS = 180, 20
RARE = "I cannot tell what the pot is"
EXPERIMENT = {
    "steps": STEPS,
    "replicates": REPLICATES,
    "environment": {"public_goods": {"group_size": 4}},
    "agents": {"all": {"count": AGENTS, "policy": "llm"}},
    "models": {"main": {"model": "openai/none", "api_base": "http://127.0.0.1:1/v1"}},
    "sweep": {"grid": {"environment.public_goods.multiplier": [1.2, 2.0]}},
}


def texts(count: int, words: int) -> list[str]:
    """Return random texts."""
    rng = random.Random(words)
    known = ["".join(rng.choices("abcdefghijklmnop", k=rng.randint(2, 7))) for _ in range(2000)]
    return [" ".join(rng.choices(known, k=words)) for _ in range(count)]


def batch(table: str, runs: list[Run], each: int, **columns: Any) -> list[pa.RecordBatch]:
    """Return `each` rows for every run. A column is a list, one value for all rows, or absent."""
    positions = np.arange(len(runs), dtype=np.int32).repeat(each)
    arrays = [pa.DictionaryArray.from_arrays(positions, [run.run_id for run in runs])]
    for field in list(SHARDED[table])[1:]:
        given = columns.get(field.name)
        values = given if isinstance(given, list) else [given] * len(positions)
        arrays.append(pa.array(values, field.type))
    return [pa.record_batch(arrays, names=SHARDED[table].names)]


def fill(folder: Folder, runs: list[Run]) -> None:
    """Commit every step of every run, leaving half of the runs unfinished."""
    writer, journal = CommitWriter(folder, "1"), layout.journal_log(folder, "1")
    agents = [*range(AGENTS)] * len(runs)
    prompts = [f"[user]\n{text}" for text in texts(len(agents), PROMPT_WORDS)]
    replies = [json.dumps({"reason": t, "action": 5}) for t in texts(len(agents), REPLY_WORDS)]
    for step in range(1, STEPS + 1):
        if step == STEPS:
            replies[-1] = json.dumps({"reason": RARE, "action": 5})
        for at, run in enumerate(runs if step > STEPS - 5 else ()):  # Only its end is ever read.
            of_run = slice(at * AGENTS, (at + 1) * AGENTS)
            asked = zip(agents[of_run], prompts[of_run], replies[of_run], strict=True)
            journal.append([entry(run, step, *call) for call in asked])
        usage = {"openai/none": Usage(calls=step * AGENTS, decisions=step * AGENTS)}
        payoffs = [random.random() for _ in runs]
        progress = [
            Progress(
                run_id=run.run_id,
                history=run.history,
                status="done" if step == STEPS and run.replicate % 2 else "running",
                start=step - 1,
                step=step,
                code=run.condition.code,
                metrics={"mean_payoff": payoff},
                usage=usage,
                release=RELEASE,
            )
            for run, payoff in zip(runs, payoffs, strict=True)
        ]
        turn = {"step": step, "agent": agents, "group": "all", "status": "ok"}
        call = {"purpose": "decide", "attempt": 0, "prompt": prompts, "reply": replies}
        rows = {
            "calls": batch("calls", runs, AGENTS, **turn, **call),
            "decisions": batch("decisions", runs, AGENTS, **turn, action="5", reward=1.0),
            "metrics": batch("metrics", runs, 1, step=step, name="mean_payoff", value=payoffs),
            "agents": batch("agents", runs, AGENTS, **turn) if step == 1 else [],
        }
        writer.commit(progress, {}, rows)


def entry(run: Run, step: int, agent: int, prompt: str, reply: str) -> Entry:
    """Return a reply for the journal."""
    messages = [{"role": "user", "content": prompt}]
    place = (run.history, step, 0, agent, "decide", 0)
    return Entry(*place, "", "", "openai/none", messages, True, Reply(reply), 0, 0, time.time())


def seconds(url: str, path: str, *, to_the_end: bool = False, **query: Any) -> float:
    """Return how long the first answer takes, or all of a search's."""
    began = time.perf_counter()
    start: dict[str, int] | None = {}
    while start is not None:
        address = f"{url.replace('/?', f'/{path}?')}&{urllib.parse.urlencode(query | start)}"
        with urllib.request.urlopen(address) as response:
            body = response.read()
        start = json.loads(body)["next"] if to_the_end else None
    return round(time.perf_counter() - began, 2)


def measure(out: Path, last: Run) -> dict[str, float]:
    """Start the view, and time what a reader asks of it."""
    began, line = time.perf_counter(), [sys.executable, "-m", "simsweep", "view", str(out)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            url = process.stdout.readline().strip()
            return {
                "start_s": round(time.perf_counter() - began, 2),
                "page_s": seconds(url, ""),
                "progress_s": seconds(url, "progress"),
                "findings_s": seconds(url, "findings"),
                "first_turns_s": seconds(url, "transcripts"),
                "one_turn_s": seconds(url, "transcripts", run=last.run_id, step=STEPS, agent=7),
                "search_s": seconds(url, "transcripts", to_the_end=True, search=RARE),
                "search_with_prompts_s": seconds(
                    url, "transcripts", to_the_end=True, search=RARE, prompts="true"
                ),
                "memory_mb": round(psutil.Process(process.pid).memory_info().rss / 1e6),
            }
        finally:
            process.terminate()


def main() -> None:
    """Make the folder, and measure while holding it as a sweep would."""
    with tempfile.TemporaryDirectory(prefix="simsweep-view-") as name:
        file, out = Path(name, "experiment.yaml"), Path(name, "out")
        file.write_text(json.dumps(EXPERIMENT))
        plan, folder = resolve(file).plan, Folder(out)
        with layout.owned(folder):
            save(folder, layout.EXPERIMENT, Given(plan))
            fill(folder, runs := list(plan.runs()))
            print(json.dumps({"calls": len(runs) * AGENTS * STEPS} | measure(out, runs[-1])))


if __name__ == "__main__":
    main()
