"""What a judge, or a person who checks it, is shown of a run: what the agents said and did.

Prompts, rules, personas, rewards and the wording of questions are left out, as they would tell it
the condition. All that an agent wrote is quoted.
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sim_core.analysis.series import in_groups
from sim_core.env.toolbox import as_json
from sim_core.experiment.spec import JudgeSpec, Run
from sim_core.store.disk import Folder
from sim_core.store.view import View

RUNS_AT_ONCE = 500
STEPS_AT_ONCE = 20_000

_TABLES = ("agents", "tool_calls", "decisions", "turns", "surveys")

_Rows = dict[str, list[dict[str, Any]]]


class Excerpt(NamedTuple):
    """The transcript of a run or, with an `agent`, of its part. `who` names that agent."""

    agent: int | None
    who: str
    text: str


class _Line(NamedTuple):
    step: int
    agent: int | None
    thread: int
    text: str


def excerpts(
    folder: Folder, view: View, runs: Sequence[Run], judge: JudgeSpec
) -> Iterator[list[tuple[Run, list[Excerpt]]]]:
    """Yield what is to be judged of these done runs, for some of them at a time."""
    import pyarrow.compute as pc

    from sim_core.store.datasets import dataset

    with tempfile.TemporaryDirectory(prefix="simsweep-") as scratch:
        tables = {name: dataset(folder, view, name, Path(scratch)) for name in _TABLES}
        for group in in_groups(view, runs, STEPS_AT_ONCE):
            for first in range(0, len(group), RUNS_AT_ONCE):
                some = group[first : first + RUNS_AT_ONCE]
                rows = {run.run_id: defaultdict[str, list[Any]](list) for run in some}
                for name, table in tables.items():
                    for row in table.to_table(filter=pc.field("run_id").isin([*rows])).to_pylist():
                        rows[row["run_id"]][name].append(row)
                yield [(run, _of_run(rows[run.run_id], judge)) for run in some]


def _of_run(rows: _Rows, judge: JudgeSpec) -> list[Excerpt]:
    groups = {row["agent"]: row["group"] for row in rows["agents"]}
    names = {agent: f"Agent {agent} ({as_json(group)})" for agent, group in groups.items()}
    lines = sorted(_lines(rows), key=lambda line: line.step)

    def text(positions: Any) -> str:
        return "\n".join(
            f"Step {line.step}. {names.get(line.agent, 'The world')} {line.text}"
            for line in map(lines.__getitem__, positions)
        )

    if not judge.per_agent:
        return [Excerpt(None, "", text(range(len(lines))) or "(Nothing was said or done.)")]
    of_agent, of_thread = defaultdict[Any, list[int]](list), defaultdict[Any, list[int]](list)
    for position, line in enumerate(lines):
        of_agent[line.agent].append(position)
        of_thread[line.step, line.thread].append(position)
    found = []
    for agent in sorted(a for a in of_agent if a in groups and judge.group in (None, groups[a])):
        threads = {
            (lines[at].step, lines[at].thread) for at in of_agent[agent] if lines[at].thread >= 0
        }
        positions = {*of_agent[agent], *(at for thread in threads for at in of_thread[thread])}
        found.append(Excerpt(agent, names[agent], text(sorted(positions))))
    return found


def _lines(rows: _Rows) -> Iterator[_Line]:
    """Yield the lines of each step in order. Only turns have a `thread` from 0."""
    for row in rows["tool_calls"]:
        if row["agent"] is not None:
            how = "used" if row["status"] == "ok" else "tried in vain to use"
            said = f"{how} the tool {as_json(row['tool'])} with {as_json(row['arguments'])}"
            yield _Line(row["step"], row["agent"], -1, said)
    for row in sorted(rows["decisions"], key=lambda row: row["agent"]):
        if row["status"] in ("invalid", "fallback"):
            yield _Line(row["step"], row["agent"], -1, "gave no usable action")
        elif row["action"] is not None:
            yield _Line(row["step"], row["agent"], -1, f"chose {as_json(row['action'])}")
    for row in sorted(rows["turns"], key=lambda row: (row["thread"], row["turn"])):
        yield _Line(row["step"], row["agent"], row["thread"], _answered(row["name"], row["answer"]))
    for row in rows["surveys"]:
        if row["wording"] is not None:
            yield _Line(row["step"], row["agent"], -1, _answered(row["question"], row["answer"]))


def _answered(name: str, answer: str | None) -> str:
    if answer is None:
        return f"gave no answer to {as_json(name)}"
    return f"answered {as_json(name)}: {as_json(answer)}"
