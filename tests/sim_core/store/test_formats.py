"""Each sample is a folder as one format version wrote it: one run done, one paused in mid-step.

A sample is never rewritten. A new format version adds its own.
"""

import json
import shutil
from pathlib import Path

import pytest

from benchmarks.fake_model import Say
from sim_core.store.frames import FORMAT
from simsweep import Results

SAMPLES = Path(__file__).with_name("samples")


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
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
