import contextlib
import json

import pytest

from sim_core.resolve.reading import resolve
from sim_core.store.disk import Folder
from sim_core.sweep.coordinator import own
from sim_core.sweep.options import Options
from sim_core.sweep.supervision import FRUITLESS_ATTEMPTS, JobDied, attempt_pack
from tests.support.experiments import rule_game


class NeverStarts:
    def __init__(self, queued):
        self.is_queued = lambda: queued
        self.is_alive = lambda: False
        self.kill = lambda: "Ray gave it up"


@pytest.mark.parametrize("queued", [True, False])
def test_a_job_that_never_starts_fails_no_run(queued, tmp_path, monkeypatch):
    monkeypatch.setattr("sim_core.sweep.supervision.POLL_S", 0.001)
    (file := tmp_path / "e.json").write_text(json.dumps(rule_game()))
    with own(Folder(tmp_path / "out"), resolve(file).plan, Options(workers=1), print) as sweep:
        (pack,) = sweep.packs()
        for _ in range(FRUITLESS_ATTEMPTS):
            with contextlib.suppress(JobDied):
                attempt_pack(sweep, pack, lambda attempt: NeverStarts(queued))
        assert sweep.tally().failed == 0
        if queued:  # For a core, it waits as long as it takes.
            assert sweep.halt is None
        else:
            assert sweep.halt.kind == "broken"
            assert "6 jobs in a row did not start: Ray gave it up." in sweep.halt.message
