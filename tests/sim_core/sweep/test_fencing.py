import json

import pytest

from sim_core.errors import Fenced
from sim_core.resolve.reading import resolve
from sim_core.store.disk import Folder
from sim_core.store.layout import journal_log
from sim_core.store.records import Progress
from sim_core.store.writer import CommitWriter
from sim_core.sweep.coordinator import own
from sim_core.sweep.options import Options
from tests.support.experiments import rule_game


@pytest.mark.parametrize("by", ["its own owner", "the next owner"])
def test_a_job_presumed_dead_can_commit_nothing_when_it_wakes(by, sweep, tmp_path):
    (file := tmp_path / "e.json").write_text(json.dumps(rule_game()))
    folder, plan = Folder(tmp_path / "out"), resolve(file).plan
    with own(folder, plan, Options(), print) as owner:
        attempt = owner.begin(list(plan.runs()), watched=False)
        if by == "its own owner":
            owner.end(attempt)
    digests = sweep(rule_game()).digests

    run = next(plan.runs())
    stale = Progress(run.run_id, run.history, "done", 0, 5, digest="stale")
    with pytest.raises(Fenced):
        CommitWriter(folder, attempt.name).commit([stale], {}, {})
    with pytest.raises(Fenced):
        journal_log(folder, attempt.name).append([{"history": run.history}])
    assert sweep(rule_game()).digests == digests
