"""What learners have learnt: kept in the table `policies`, and read from there by `start_from`."""

import base64
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from sim_core.actions import ActionType, Choice
from sim_core.env.component import parameters_of, table_parameters
from sim_core.env.rows import Sink
from sim_core.env.toolbox import as_json
from sim_core.errors import InputError, RunFailed, brief, suggest
from sim_core.experiment.events import Section, Words
from sim_core.experiment.forks import CONTROL
from sim_core.experiment.mistakes import ConfigError, validate
from sim_core.experiment.paths import split_path, with_value
from sim_core.experiment.spec import Run, Spec, Table, fingerprint
from sim_core.policies.policy import Policy
from sim_core.resolve.components import swap_key
from sim_core.store.disk import Folder
from sim_core.store.layout import open_folder
from sim_core.store.opening import open_view
from sim_core.store.state import NotData, decode_state, encode_state
from sim_core.store.view import View

MAX_BYTES = 256_000_000


class TrainedSource(Section):
    """Which of an earlier sweep's trained policies to take. `group` defaults to one's own."""

    out: Words
    """The output folder of the training."""
    group: Words | None = None
    """The group that was trained. By default, the one of the same name."""
    condition: Words | None = None
    """The condition's label, if that sweep has several."""
    arm: Words | None = None
    """The arm, if that sweep has a fork."""
    replicate: Annotated[int, Field(ge=0)] | None = None
    """The replicate. By default, each run takes the one of its own number, or the only one."""


class Trained(NamedTuple):
    """What a `start_from` names: the `states` by replicate, and how they were trained.

    `params` are the policy's at the end, and `tables` those that they name. `seeds` has the seed
    of the training, and of any that it started from.
    """

    states: Table
    params: dict[str, Any]
    tables: dict[str, Table]
    seeds: list[int]


def keep(policy: Policy, sink: Sink, notice: Callable[[str], None]) -> None:
    """Add what a policy has learnt to the table `policies`."""
    try:
        state = encode_state(policy.get_learned())
        if len(state) > MAX_BYTES:
            raise NotData(f"more than the limit of {MAX_BYTES:,} bytes")
    except NotData as error:
        notice(f"What {policy.name} has learnt is not kept, as it holds {error}.")
    else:
        kind = policy.action_type
        labels = as_json(kind.labels) if isinstance(kind, Choice) else None
        sink.log("policies", group=policy.group, policy=policy.name, state=state, labels=labels)


def read_trained(source: TrainedSource, group: str, policy: type[Policy], base: Path) -> Trained:
    """Return what a group's `policy` learnt in an earlier sweep. Raises `InputError`."""
    folder = open_folder(
        source.out if "://" in source.out else base / Path(source.out).expanduser()
    )
    return trained_in(folder, open_view(folder), source, group, policy)


def trained_in(
    folder: Folder, view: View, source: TrainedSource, group: str, policy: type[Policy]
) -> Trained:
    """Do as `read_trained` does, in a folder that is open."""
    import pyarrow.dataset as ds

    from sim_core.store.datasets import dataset

    runs, group = chosen_runs(view, source), source.group or group
    with tempfile.TemporaryDirectory(prefix="simsweep-") as scratch:
        wanted = ds.field("run_id").isin([run.run_id for run in runs])
        found = dataset(folder, view, "policies", Path(scratch)).to_table(filter=wanted)
    groups = set(found["group"].to_pylist())
    if group not in groups:
        hint = f"Give `group`. {suggest(group, sorted(groups))}" if groups else "Nobody learnt."
        raise InputError(f"{source.out} holds no trained policy of a group {brief(group)}. {hint}")
    rows = found.filter(ds.field("group") == group).sort_by("step")
    if rows.nbytes > MAX_BYTES:
        raise InputError(
            f"the trained policies take more than the limit of {MAX_BYTES:,} bytes. "
            "Choose one with `replicate`."
        )
    last = {row["run_id"]: row for row in rows.to_pylist() if row["policy"] == policy.name}
    if len(last) < len(runs):
        raise InputError(f"in {source.out}, the group {brief(group)} trained no {policy.name}.")
    kept = [last[run.run_id] for run in runs]
    spec = runs[0].condition.spec
    try:
        params = _parameters(spec, group, policy, max(row["step"] for row in kept))
    except ConfigError as mistake:
        raise InputError(f"its training does not fit {policy.name}: {mistake.message}") from None
    data, earlier = view.given.plan.data, params.pop("start_from", None)
    before = data[earlier].records()[0] if earlier else {}
    seeds = [*json.loads(before.get("seeds", "[]")), spec.seed]
    cells = [
        [base64.b64encode(row["state"]).decode(), row["labels"] or "[]", as_json(seeds)]
        for row in kept
    ]
    tables = {key: data[key] for name in table_parameters(policy) if (key := params.get(name))}
    return Trained(Table(["state", "labels", "seeds"], cells), params, tables, seeds)


def key_of(states: Table) -> str:
    """Return the key of trained states, which follows from what was learnt alone."""
    return fingerprint([row[:2] for row in states.rows])


def fresh_seed(seed: int, trained_on: list[int]) -> int:
    """Return `seed`, or if a learner was trained on its draws, one that follows from it."""
    while seed in trained_on:
        seed = int(fingerprint(["after training", seed])[:8], 16)
    return seed


def state_for(trained: Table, replicate: int, action_type: ActionType) -> dict[str, Any]:
    """Return what a replicate starts from: the replicate of its own number, or the only one."""
    if replicate >= len(trained.rows) > 1:
        raise RunFailed(too_few(trained))
    row = trained.rows[replicate if len(trained.rows) > 1 else 0]
    if isinstance(action_type, Choice):
        _check_order(json.loads(row[1]), list(action_type.labels))
    state: dict[str, Any] = decode_state(base64.b64decode(row[0]))
    return state


def too_few(trained: Table) -> str:
    """Say that there are more replicates than were trained."""
    return (
        f"Only {len(trained.rows)} replicates were trained, and each replicate starts from its "
        "own. Train more, or give `replicate` to start all from one."
    )


def _parameters(spec: Spec, group: str, policy: type[Policy], last: int) -> dict[str, Any]:
    """Return the parameters that a group's `policy` had when it was kept, in step `last`."""
    schema, swap = parameters_of(policy), swap_key(group)
    (part,) = (one.policy for one in spec.groups if one.name == group)
    changes = [(swap, {"type": part.name, **part.params})]
    changes += [c for e in spec.events if e["at"] <= last for c in e.get("set", {}).items()]
    params: dict[str, Any] = {}
    in_use = False
    for text, value in changes:
        if text == swap and (in_use := value["type"] == policy.name):
            params = {key: given for key, given in value.items() if key in schema.model_fields}
        elif in_use and text.startswith(f"{swap}."):
            whole = validate(schema, params, (policy.name,), "parameter").model_dump(mode="json")
            path = split_path(text.removeprefix(f"{swap}."), whole)
            params[str(path[0])] = with_value(whole, path, value)[path[0]]
    return {key: value for key, value in params.items() if key != "train"}


def _check_order(learnt: list[str], labels: list[str]) -> None:
    """A policy knows its actions by position, so labels may be renamed but not moved."""
    places = {label: place for place, label in enumerate(learnt)}
    for place, label in enumerate(labels):
        if places.get(label, place) != place:
            raise RunFailed(
                f"The trained policy knows {brief(label)} as action {places[label] + 1}, which "
                f"here is action {place + 1}. List the actions in the order of its training."
            )


def chosen_runs(view: View, source: TrainedSource) -> list[Run]:
    """Return the done runs that `source` names. Raises `InputError`."""
    runs = view.runs
    for key, wanted in (("condition", source.condition), ("arm", source.arm)):
        names = [r.condition.arm or CONTROL if key == "arm" else r.condition.label for r in runs]
        known = list(dict.fromkeys(names))
        if wanted is None and len(known) > 1:
            raise InputError(
                f"{source.out} has {len(known)} {key}s. Give one, as {key}: {known[0]!r}"
            )
        if wanted is not None and wanted not in known:
            raise InputError(f"{source.out} has no {key} {brief(wanted)}. {suggest(wanted, known)}")
        runs = [run for run, name in zip(runs, names, strict=True) if wanted in (None, name)]
    if source.replicate is not None:
        if source.replicate >= len(runs):
            raise InputError(f"{source.out} has only the replicates 0 to {len(runs) - 1}.")
        runs = [runs[source.replicate]]
    for run in runs:
        if (status := view.status(run)) != "done":
            raise InputError(f"replicate {run.replicate} of {source.out} is {status}, not done.")
    return runs
