"""Tries every node of a cluster before any run starts, with all that a job will need of it."""

import contextlib
import json
import os
import re
import socket
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from msgspec import Struct

from sim_core.cluster.jobs_api import Cluster
from sim_core.cluster.lifeline import reach
from sim_core.cluster.release import EXPECTED, mismatch, release
from sim_core.errors import InputError, SimsweepError, StoreUnwritable
from sim_core.experiment.schema import Model
from sim_core.experiment.spec import Plugins
from sim_core.llm import keys
from sim_core.plugins.files import unlisted_files
from sim_core.plugins.registry import registry_with
from sim_core.store.disk import SCRATCH, Folder
from sim_core.store.frames import load, save
from sim_core.sweep.coordinator import SweepCoordinator

NODES_S = 120.0
MOST_FINDINGS = 5

_VERDICT = "simsweep found: "


class _Needs(Struct, frozen=True):
    host: str
    port: int
    plugins: Plugins
    key_variables: list[str]
    unlisted_files: list[str]
    numpy: str


def inspect_nodes(cluster: Cluster, sweep: SweepCoordinator, cancelled: Callable[[], bool]) -> None:
    """Raise `InputError` if a node could not carry out a job of `sweep`. It takes one Ray job.

    From then on the cluster's jobs get the store's settings from `sweep`, and check their node's
    versions, for the sake of nodes that join later.
    """
    cluster.attach(sweep)
    name = f"{SCRATCH}/needs-{uuid.uuid4().hex}"
    save(sweep.folder, name, _needs(sweep), private=True)
    cluster.environment[EXPECTED] = json.dumps(release())
    job = cluster.submit("inspect", "inspect", str(sweep.folder.root), name)
    try:
        deadline = time.monotonic() + 2 * NODES_S
        while not job.wait(0.2) and time.monotonic() < deadline:
            if cancelled():
                return
    finally:
        said = job.kill()
        with contextlib.suppress(StoreUnwritable):
            sweep.folder.delete(name)
    if job.details["status"] == "SUCCEEDED":
        return
    if verdict := re.search(rf"{_VERDICT}(.*)", said):
        problems, warnings = json.loads(verdict[1])
    else:
        last_line = said.rpartition("\n")[2]
        problems, warnings = (
            [f"Its head cannot run simsweep {version('simsweep')}: {last_line}"],
            [],
        )
    for warning in warnings:
        sweep.notice(warning)
    if problems:
        head = f"The cluster at {cluster.address} cannot run this sweep. No run was started."
        raise InputError(keys.redact("\n".join([head, *problems])))


def verdict_on(problem: str) -> str:
    """Return the last words of a job whose own node has `problem`."""
    return _verdict({problem: [socket.gethostname()]}, {})


def examine_all(folder: Folder, name: str) -> str | None:
    """In a Ray job: try every node, and return the job's last words if there is any finding."""
    import ray

    task: Any = ray.remote(num_cpus=0, max_retries=0)(_examine)
    asked = {}
    for node in ray.nodes():  # type: ignore[no-untyped-call]
        has_cores = bool(node["Resources"].get("CPU"))
        if node["Alive"] and (has_cores or "node:__internal_head__" in node["Resources"]):
            there = task.options(label_selector={"ray.io/node-id": node["NodeID"]})
            asked[there.remote(folder, name, has_cores)] = node
    ray.wait(list(asked), num_returns=len(asked), timeout=NODES_S)
    alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]}  # type: ignore[no-untyped-call]
    problems: dict[str, list[str]] = defaultdict(list)
    warnings: dict[str, list[str]] = defaultdict(list)
    for answer, node in asked.items():
        if node["NodeID"] in alive:
            try:
                problem, notes = ray.get(answer, timeout=1)
            except ray.exceptions.GetTimeoutError:
                problem, notes = f"it did not answer within {NODES_S:g} s.", []
            except ray.exceptions.RayError as error:
                last_line = str(error).strip().rpartition("\n")[2]
                problem, notes = f"it cannot run simsweep: {last_line}", []
            if problem:
                problems[problem].append(node["NodeManagerHostname"])
            for note in notes:
                warnings[note].append(node["NodeManagerHostname"])
    return _verdict(problems, warnings) if problems or warnings else None


def _needs(sweep: SweepCoordinator) -> _Needs:
    models = (model for c in sweep.plan.conditions for model in c.spec.models.values())
    named = {variable for model in models for variable in Model(**model).variables}
    host, plugins = sweep.options.host, sweep.plan.plugins
    variables = [] if sweep.options.lends_secrets else sorted(named)
    unlisted = unlisted_files(plugins)
    return _Needs(host, sweep.server.port, plugins, variables, unlisted, version("numpy"))


def _examine(folder: Folder, name: str, has_cores: bool) -> tuple[str | None, list[str]]:
    """Return what keeps this node from its part in the sweep, and what the user should know."""
    if problem := mismatch():
        return problem, []
    try:
        needs = load(folder, name, _Needs)
        folder.replace(trial := f"{name}-{uuid.uuid4().hex}", b"")
        folder.delete(trial)
    except OSError as error:
        return (
            f"it cannot see {folder.root} ({error.strerror or 'it finds other contents there'}). "
            "Give an --out that all nodes share as one user: s3://BUCKET/PREFIX, or a folder on a "
            "shared file system."
        ), []
    except SimsweepError as error:
        return f"it cannot use {folder.root}. {error}", []
    if not has_cores:
        return None, []
    try:
        reach(needs.host, needs.port).close()
        with registry_with(needs.plugins):
            pass
    except (ConnectionError, InputError) as error:
        return keys.redact(str(error)), []
    for variable in needs.key_variables:
        if not os.environ.get(variable, "").strip():
            shown = variable if variable.isupper() else "that api_key_env names"
            return f"the variable {shown} is not set there, and keys do not cross a network.", []
    notes = [
        f"it lacks {file}, which a plug-in names. To send it along, list it under `plugins`."
        for file in needs.unlisted_files
        if not Path(needs.plugins.folder, file).exists()
    ]
    if (numpy := version("numpy")) != needs.numpy:
        notes.append(f"it has NumPy {numpy}, not {needs.numpy}, so its digests may differ.")
    return None, notes


def _verdict(*findings: dict[str, list[str]]) -> str:
    def sentence(finding: str, hosts: list[str]) -> str:
        others = f" and {len(hosts) - 1} more" if len(hosts) > 1 else ""
        # Ray keeps only the end of what a job prints.
        short = finding if len(finding) < 1000 else f"{finding[:300]} [...] {finding[-600:]}"
        return f"Node {hosts[0]}{others}: {short}"

    lists = [[sentence(*item) for item in found.items()][:MOST_FINDINGS] for found in findings]
    return _VERDICT + json.dumps(lists)
