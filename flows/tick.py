"""The flow that a schedule runs. It calls `simsweep run`, whose tasks join this flow run."""

import contextlib
import json
import logging
import os
import subprocess
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from prefect import State, flow
from prefect.blocks.system import Secret
from prefect.exceptions import FailedRun
from prefect.logging import get_logger, get_run_logger
from prefect.runtime import deployment, flow_run
from prefect.states import Completed, Failed

from flows import proxies, service_discovery
from sim_core.child_process import JOINED_FLOW_RUN, python_module
from sim_core.errors import SimsweepError
from sim_core.llm import keys
from sim_core.store.layout import open_folder
from sim_core.store.opening import dated_in, open_view

FLOW = "simsweep-schedule"
# Schedules store this module's name, and the name and parameters of `tick`.
FORMAT = 1
INTERRUPTED = 130


def _name() -> str:
    return f"{deployment.name or 'tick'} {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"


@flow(name=FLOW, flow_run_name=_name, persist_result=False)
def tick(
    file: str,
    out: str,
    dated: bool = False,
    flags: list[str] | None = None,
    secrets: dict[str, str] | None = None,
    version: int = 1,
) -> State[Any]:
    """Run or resume an experiment.

    Args:
        file: The experiment file's absolute path on the worker.
        out: The output folder's absolute path, or its s3:// address.
        dated: Start a new folder inside `out`, named by the time in UTC, after finishing
            the last one if need be.
        flags: More flags for `simsweep run`, such as --set=seed=7. Never a key.
        secrets: For each environment variable, the name of the secret block that holds its value.
        version: The format of these parameters.
    """
    get_logger("flow_runs").addFilter(_is_news)
    if version > FORMAT:
        return Failed(
            message=f"A newer version of simsweep made this schedule (format {version}; this one "
            f"reads up to {FORMAT}). Upgrade the worker's simsweep."
        )
    if not (Path(file).is_absolute() and (Path(out).is_absolute() or "://" in out)):
        return Failed(message="`file` and `out` must be absolute: a tick has no working folder.")
    held = {}
    for variable, block in (secrets or {}).items():
        try:
            held[variable] = str(Secret.load(block).get())  # type: ignore[union-attr]
        except ValueError:
            return Failed(message=f"The secret block for {variable} does not exist.")

    def run(folder: str, *more: str, joined: str = "") -> tuple[int, str]:
        arguments = [*(flags or []), *more, f"--out={folder}", "--", file]
        # So that `down` waits for the whole command, and not only for its jobs.
        with (
            service_discovery.using(folder)
            if service_discovery.is_kept()
            else contextlib.nullcontext()
        ):
            code, printed, said = _run(arguments, held, joined)
        return code, _outcome(folder, code, printed, said)

    earlier = ""
    if dated and (unfinished := _left_unfinished(out)):
        code, outcome = run(unfinished, "--resume-only")
        if code == INTERRUPTED:
            return Failed(message=outcome)
        earlier = f"\nIt first tried to finish {unfinished}. {outcome}"
    if dated:
        out = f"{out.rstrip('/')}/{datetime.now(UTC):%Y-%m-%dT%H%M%SZ}"
    code, outcome = run(out, joined=flow_run.id or "")
    get_run_logger().info("%s", outcome + earlier)
    return (Failed if code else Completed)(message=outcome + earlier)


def _left_unfinished(out: str) -> str | None:
    """Return the latest dated folder if its sweep stopped short, as when the machine slept."""
    with contextlib.suppress(SimsweepError):
        for name in dated_in(open_folder(out))[-1:]:
            view = open_view(folder := open_folder(f"{out.rstrip('/')}/{name}"))
            if not view.live and {"paused", "pending"} & {*view.statuses()}:
                return str(folder.root)
    return None


def _outcome(out: str, code: int, printed: dict[str, Any], said: str) -> str:
    if runs := printed.get("runs"):
        counts = ", ".join(f"{number:,} {name}" for name, number in runs.items() if number)
        lines = [printed.get("error"), *(f["cause"] for f in printed["failures"][:1])]
        lines += [f"Runs: {counts}.", f"Results: {out}"]
    else:
        lines = [printed.get("error") or f"simsweep ended with exit code {code}:\n{said}"]
    return keys.redact(" ".join(filter(None, lines)))


def _is_news(record: logging.LogRecord) -> bool:
    """Prefect logs a failed state again, as an unexpected exception with its own traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], FailedRun))


def _run(
    arguments: list[str], held: dict[str, str], joined: str
) -> tuple[int, dict[str, Any], str]:
    """Return the command's exit code, its JSON, and the last line of its messages."""
    # Prefect's double underscores mark what is meant for this process alone.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT__")}
    keys.protect([])
    with (
        tempfile.TemporaryFile() as messages,
        subprocess.Popen(
            python_module("simsweep", "run", "--json", "--for-python", *arguments),
            env=proxies.without_exemption(env) | held | {JOINED_FLOW_RUN: joined},
            stdin=subprocess.PIPE,  # When it closes, however this process ends, the sweep stops.
            stdout=subprocess.PIPE,
            stderr=messages,
        ) as command,
    ):
        assert command.stdout
        printed, code = command.stdout.read(), command.wait()
        messages.seek(max(messages.seek(0, os.SEEK_END) - 2000, 0))
        said = messages.read().decode(errors="replace").strip().rpartition("\n")[2]
    for value in filter(None, held.values()):
        said = said.replace(value, "[key]")
    try:
        return code, json.loads(printed), said
    except ValueError:
        return code or 1, {}, said
