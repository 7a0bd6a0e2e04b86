"""`simsweep deploy`, `schedules`, `trigger` and `undeploy`.

Prefect reads its settings when first imported, so each imports it only after `connect`.
"""

import contextlib
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from flows import service_discovery
from flows.cron import check
from flows.service_discovery import Services
from flows.services import connect
from sim_core.cluster.jobs_api import Cluster
from sim_core.errors import InputError, brief
from sim_core.experiment.schema import Model
from sim_core.llm import keys
from sim_core.store import layout
from sim_core.store.address import address_in
from simsweep.cli.folders import default_out, refuse_unrelated
from simsweep.cli.output import Result, say
from simsweep.cli.pages import grid

LONGEST_NAME = 100

_NOT_IN_NAMES = re.compile(r"[^\w.-]+")
_FOR_A_BUCKET = {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE", "AWS_ENDPOINT_URL"}
_PASSWORD_IN_ADDRESS = re.compile(r"(://|^--ray-address=)[^/\s]*@")


class Work(NamedTuple):
    """What each tick is to do. `options` are flags of `run`, by name."""

    file: Path
    out: str | None
    dated: bool
    sets: list[str]
    sweeps: list[str]
    secrets: list[str]
    options: Mapping[str, object]


def deploy(work: Work, name: str | None, cron: str, timezone: str) -> Result:
    """Check all that can be checked today, and make the schedule."""
    check(cron, timezone)
    from sim_core.resolve.reading import resolve

    plan, notices = resolve(work.file, work.sets, work.sweeps)
    distinct = {repr(given): given for c in plan.conditions for given in c.spec.models.values()}
    models = [Model(**given) for given in distinct.values()]
    parameters, name = _parameters(work, models), _name(name, plan.name)
    if work.out is None and not work.dated:
        refuse_unrelated(layout.open_folder(parameters["out"]), work.file, plan)
    services = connect()
    from flows import schedules

    for other in schedules.listed() if work.out is None else ():
        if other["out"] == parameters["out"] and other["file"] != parameters["file"]:
            raise InputError(
                f"The schedule {other['name']} already writes to {other['out']}. Give an --out."
            )
    made = schedules.deploy(name, " ".join(cron.split()), timezone, parameters)
    for notice in (*notices, *_missing_variables(models, parameters, services)):
        say(notice)
    _mind_the_worker(services)
    if address := work.options.get("ray-address"):
        _mind_the_cluster(str(address))
    does = "starts a dated folder in" if work.dated else "runs or resumes"
    page = (
        f"{'Replaced' if made['replaced'] else 'Made'} the schedule {name}: {made['cron']} "
        f"({timezone}), next at {_time(made['next'])}.\nEach tick {does} {made['out']}\n\n"
        f"Try it now: simsweep trigger {shlex.quote(name)} --wait"
    )
    return Result(lambda: made, lambda: page)


def listed() -> Result:
    """Return every schedule."""
    connect()
    from flows import schedules

    found = schedules.listed()
    return Result(lambda: found, lambda: _listing(found))


def _listing(found: list[dict[str, Any]]) -> str:
    rows = [
        [
            *(s["name"], f"{s['cron']} ({s['timezone']})" if s["cron"] else ""),
            _time(s["next"]) if s["next"] else "paused" if s["cron"] else "",
            s["last"]["state"] if s["last"] else "none yet",
            f"{s['out']}{'/DATE' * s['dated']}",
        ]
        for s in found
    ]
    troubles = [
        f"\n\n{s['name']}: {s['last']['message']}"
        for s in found
        if s["last"] and s["last"]["state"] in ("failed", "crashed")
    ]
    page = grid(["name", "cron", "next", "last", "out"], rows) + "".join(troubles)
    return page if found else "There are no schedules."


def trigger(name: str, wait: bool) -> Result:
    """Ask for a tick. If it is waited for, the exit code says whether it completed."""
    services = connect()
    from flows import schedules

    _mind_the_worker(services)
    tick = schedules.trigger(name, wait)
    page = f"A tick of {name} is on its way. `simsweep schedules` shows how it does."
    if wait:
        page = f"The tick of {name} {'was ' * (tick['state'] == 'cancelled')}{tick['state']}. "
        page += tick["message"] or ""
    return Result(lambda: tick, lambda: page, int(wait and tick["state"] != "completed"))


def undeploy(name: str) -> Result:
    """Remove a schedule."""
    connect()
    from flows import schedules

    removed = schedules.undeploy(name)
    page = f"Removed the schedule {name}. Its results stay in {removed['out']}"
    if removed["last"] and removed["last"]["state"] == "running":
        page += "\nA tick is running, and goes on. Prefect's UI can cancel it."
    return Result(lambda: removed, lambda: page)


def _parameters(work: Work, models: list[Model]) -> dict[str, Any]:
    flags = [f"--set={text}" for text in work.sets] + [f"--sweep={text}" for text in work.sweeps]
    flags += [f"--{name}={value}" for name, value in work.options.items() if value is not None]
    keys.protect(models)
    for flag in (*flags, f"--out={work.out}"):
        if _PASSWORD_IN_ADDRESS.search(flag) or keys.redact(flag).count("[key]") > flag.count(
            "[key]"
        ):
            raise InputError(
                f"{flag.partition('=')[0]} holds a key or password, and Prefect shows a "
                "schedule's flags to all its users. Use the worker's environment, or --secret."
            )
    secrets: dict[str, str] = {}
    for given in work.secrets:
        variable, _, block = given.partition("=")
        if not (re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable) and re.fullmatch(r"[a-z0-9-]+", block)):
            raise InputError(
                "--secret takes a variable and the name of a Prefect secret block, never the key "
                "itself. For example: --secret OPENAI_API_KEY=openai-key"
            )
        if secrets.setdefault(variable, block) != block:
            raise InputError(f"--secret {variable} is given twice.")
    file = str(work.file.absolute())
    return {
        "file": file,
        "out": _out(work),
        "dated": work.dated,
        "flags": flags,
        "secrets": secrets,
    }


def _out(work: Work) -> str:
    default = f"{default_out(work.file)}{'-dated' * work.dated}"
    folder = layout.open_folder(default if work.out is None else work.out)
    try:
        if layout.holds_store(folder) and work.dated:
            raise InputError(
                f"{folder.root} holds one sweep's results, so dated folders cannot go inside it. "
                "Choose another --out."
            )
    except layout.ForeignFolder:
        if not work.dated:
            raise
    return str(folder.root)


def _name(given: str | None, experiment: str) -> str:
    if given is None:
        return _NOT_IN_NAMES.sub("-", experiment)[:LONGEST_NAME].strip(".-") or "experiment"
    if not re.fullmatch(r"\w[\w.-]*", given) or len(given) > LONGEST_NAME:
        raise InputError(
            f"--name {brief(given)}: a name has up to {LONGEST_NAME} letters and digits, with "
            "dots, dashes and underscores between."
        )
    return given


def _missing_variables(
    models: list[Model], parameters: dict[str, Any], services: Services | None
) -> list[str]:
    if not services:
        return []
    needed = {name for model in models for name in model.variables}
    needed |= {name for name in keys.variables_of(models) if name.endswith("KEY")}
    if address_in(parameters["out"]):
        needed |= os.environ.keys() & _FOR_A_BUCKET
    if any(flag.startswith("--ray-address=") for flag in parameters["flags"]):
        needed |= os.environ.keys() & {"RAY_AUTH_TOKEN"}
    lacking = sorted(needed - {*parameters["secrets"], *services.variables})
    shown = ", ".join(name if name.isupper() else "the variable in api_key_env" for name in lacking)
    advice = "Set that and run `simsweep down` and `up`, or use --secret."
    return [f"The worker lacks {shown}, so ticks will fail. {advice}"] if lacking else []


def _mind_the_worker(services: Services | None) -> None:
    from flows import schedules

    if not services and not schedules.has_worker():
        say(
            "No worker is online, so ticks will wait. Start one where the file is: "
            f"prefect worker start --pool {service_discovery.POOL}"
        )


def _mind_the_cluster(address: str) -> None:
    """Only warn: the cluster need not be up until a tick, and the worker may have its token."""
    try:
        with contextlib.closing(Cluster(address)) as cluster:
            cluster.check()
    except InputError as error:
        say(f"{error} Unless the worker reaches it, ticks will fail.")


def _time(moment: str) -> str:
    return moment[:16].replace("T", " ")
