"""Each sample is a folder as one format version wrote it, with runs done and runs paused.

A sample is never rewritten. A new format version adds its own, with `tests.support.samples`.
A checkpoint holds the attributes of worlds and policies, so their names are part of the format.
"""

import contextlib
import json
import shutil
from pathlib import Path

import pytest

import simsweep
from benchmarks.fake_model import Say
from sim_core.env.pictures import decode_picture
from sim_core.publishing.replay import replay
from sim_core.store.disk import Folder
from sim_core.store.frames import FORMAT
from sim_core.store.opening import open_view
from sim_core.store.records import RELEASE
from sim_core.store.state import decode_state
from simsweep import Results
from tests.support.command import read_rows
from tests.support.fake_batches import Batch, FakeBatches
from tests.support.inline import sweep_plan
from tests.support.samples import plan_of, row_counts

SAMPLES = Path(__file__).with_name("samples")


@pytest.fixture(params=range(1, FORMAT + 1))
def version(request):
    return request.param


@pytest.fixture
def unpack(version, tmp_path):
    def unpack(kind):
        sample = SAMPLES / f"format-{version}-{kind}"
        shutil.unpack_archive(sample / "out.zip", tmp_path / kind)
        return sample, tmp_path / kind

    return unpack


def test_a_stored_folder_opens_whole_and_resumes(version, server, sweep, tmp_path):
    sample = SAMPLES / f"format-{version}"
    expected = json.loads((sample / "expected.json").read_text())
    results = Results(shutil.copytree(sample / "out", tmp_path / "out"))
    assert {name: len(results.table(name)) for name in expected["rows"]} == expected["rows"]

    server.behaviour = lambda seen: Say(json.dumps({"action": seen.step + seen.agent}))
    experiment = json.loads((sample / "experiment.json").read_text())
    experiment["models"]["main"]["api_base"] = server.url
    del experiment["budget"]
    swept = sweep(experiment)
    assert (swept.digests, swept.notices) == (expected["digests"], [])
    assert [(seen.step, seen.agent) for seen in server.seen] == [(3, 1)]


@pytest.mark.parametrize(("kind", "paused"), [("library", 12), ("fork", 1), ("design", 0)])
def test_stored_runs_go_on_from_their_checkpoints_to_the_same_digests(kind, paused, unpack, server):
    sample, out = unpack(kind)
    expected = json.loads((sample / "expected.json").read_text())
    assert row_counts(out).items() >= expected["rows"].items()
    catalog = open_view(Folder(out)).catalog
    # A run with a model is computed anew from its replies, in case a corrected fault touched it.
    stops = {
        run_id: 0 if state.progress.usage else state.progress.step
        for run_id, state in catalog.states.items()
        if state.progress.status == "paused" and state.progress.step
    }

    swept = sweep_plan(plan_of(sample, server), Folder(out))
    starts = {progress.run_id: progress.start for progress in reversed(catalog.refresh())}
    assert (starts, len(starts)) == (stops, paused)
    assert swept.digests.items() >= expected["digests"].items()
    assert (len(server.seen), swept.notices) == (expected["calls_left"], [])
    assert row_counts(out).items() >= expected["rows_when_done"].items()


def test_a_stored_batch_is_collected_and_nothing_is_paid_again(unpack, monkeypatch):
    sample, out = unpack("batch")
    expected = json.loads((sample / "expected.json").read_text())
    assert row_counts(out).items() >= expected["rows"].items()
    first = read_rows(out, "runs")[0]
    assert (first["youngest"], first["spoken"], first["fair"] in (0, 1)) == (4, 6, True)
    lives = [row for row in read_rows(out, "agents") if row["run_id"] == first["run_id"]]
    assert [row["born"] for row in lives] == [0, 0, 1, 2, 3]

    with contextlib.closing(FakeBatches()) as server:
        monkeypatch.setenv("SAMPLE_SERVER", server.url)
        waiting = Batch(**expected["at_the_provider"])
        server.batches[waiting.id] = waiting
        swept = sweep_plan(plan_of(sample, server), Folder(out), with_outcomes=True)
    assert (swept.halt, swept.notices, swept.digests) == (None, [], expected["digests"])
    assert (sum(server.sizes[1:]), server.seen) == (expected["calls_left"], [])
    assert row_counts(out).items() >= expected["rows_when_done"].items()
    assert swept.summary.spent.calls == expected["rows_when_done"]["calls"]


def test_a_stored_trained_policy_is_started_from(unpack, sweep):
    _, out = unpack("fork")
    source = {"out": "fork", "arm": "boost", "replicate": 0}
    sql = "select state from policies join runs using (run_id) where arm='boost' and replicate=0"
    stored = decode_state(Results(out).query(sql)["state"][0].as_py())["values"]
    frozen = {"type": "q_learning", "train": False, "start_from": source}
    agents = {"others": {"count": 2, "policy": "random"}, "learner": {"policy": frozen}}
    swept = sweep({"steps": 1, "environment": {"public_goods": {"endowment": 4}}, "agents": agents})
    (state,) = swept.column("policies", "state")
    assert stored.any()
    assert decode_state(state)["values"].tolist() == stored.tolist()


def test_stored_pictures_are_read(unpack):
    rows = Results(unpack("library")[1]).table("pictures").to_pylist()
    pictures = {row["module"]: decode_picture(row["picture"]) for row in rows}
    assert list(map(len, pictures["schelling"].rows)) == [4] * 4
    assert (pictures["network"].size, len(pictures["network"].links)) == (5, 5)


def test_a_stored_design_gives_its_sobol_indices(unpack):
    with pytest.warns(UserWarning):
        (found,) = Results(unpack("design")[1]).sensitivity("mean_payoff")
    assert (found["parameter"], found["st"]) == ("multiplier", pytest.approx(1, abs=0.3))


def test_runs_that_a_corrected_fault_touched_are_named_and_redone(unpack, server):
    sample, out = unpack("faults")
    found = replay(str(out := out / "faults")).as_json()
    assert found["runs"]["differing"] == 2
    assert "0.1.0" in " ".join(found["notes"])

    plan = plan_of(sample, server)
    server.behaviour = lambda seen: Say('{"action": 5}')
    assert "8 runs came from simsweep 0.1.0" in sweep_plan(plan, Folder(out)).page
    assert server.seen == []
    redone = sweep_plan(plan, Folder(out), redo_older=True)
    assert redone.column("decisions", "action") == ["5"] * 24
    assert {seen.step for seen in server.seen} == {2, 3}
    assert len(server.seen) == 12
    assert "0.1.0" not in redone.page
    assert replay(str(out)).identical


@pytest.mark.parametrize(
    ("folder", "change", "calls"),
    [("seed", "options={seed: 1}", 3), ("secret", "headers_env={Helicone-Auth: HOME}", 0)],
)
def test_a_seed_or_a_secret_in_stored_options_costs_what_it_must(
    folder, change, calls, unpack, server
):
    sample, out = unpack("faults")
    assert replay(str(out / folder)).identical
    plan = plan_of(
        sample, server, "agents.subjects.policy.system=Be sound.", f"models.default.{change}"
    )
    server.behaviour = lambda seen: Say('{"action": 5}')
    assert sweep_plan(plan, Folder(out / folder), redo_older=True).summary.runs["done"] == 2
    assert len(server.seen) == calls


def test_records_name_this_release():
    assert simsweep.__version__ == RELEASE
