"""Asks each model whether it knows the study, since it may then recite the known result."""

import tempfile
from pathlib import Path

import pyarrow.dataset as ds

from sim_core.actions import Choice, Structured, Text
from sim_core.judging.questions import PlainQuestion, asking_run
from sim_core.judging.verdicts import PURPOSE
from sim_core.store.datasets import dataset
from sim_core.sweep.command_calls import command_calls
from sim_core.sweep.coordinator import SweepCoordinator

_TASK = (
    "The user shows a prompt that participants in a study were given. Do not answer it. Say "
    "whether you recognise it as a well-known game, experiment or questionnaire, and if so, which."
)
_ANSWER = Structured({"recognised": Choice(["yes", "no"]), "study": Text()})


async def recognised_as(sweep: SweepCoordinator) -> dict[str, str | None]:
    """Return what `Audit.recognised` holds, from a prompt that each model got. Raises `Paused`."""
    callers = {
        settings["model"]: (run, name, settings)
        for run in reversed(sweep.view.callers())
        for name, settings in run.condition.spec.models.items()
    }
    found: dict[str, str | None] = {}
    with tempfile.TemporaryDirectory(prefix="simsweep-") as scratch:
        calls = dataset(sweep.folder, sweep.view, "calls", Path(scratch))
        async with command_calls(sweep) as session:
            for model, (run, name, settings) in sorted(callers.items()):
                own = (ds.field("run_id") == run.run_id) & (ds.field("model") == model)
                first = calls.head(1, ["prompt"], filter=own & (ds.field("purpose") != PURPOSE))
                for prompt in first["prompt"].to_pylist():
                    question = PlainQuestion(_TASK, prompt, _ANSWER)
                    asking = session.calls_of(asking_run(run, name, settings, [question]))
                    asking.next_round(1)
                    said = (await question.ask(asking, name, None, "recognition")).value
                    is_known = said and said["recognised"] == "yes"
                    found[model] = said and (said["study"].strip() or "unnamed" if is_known else "")
    return found
