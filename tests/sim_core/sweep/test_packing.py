"""How runs are divided into packs."""

import json

import pytest

from sim_core.resolve.reading import resolve
from sim_core.store.disk import Folder
from sim_core.sweep.coordinator import own
from sim_core.sweep.options import Options
from tests.support.experiments import rule_game


@pytest.mark.parametrize(
    ("replicates", "warm", "sizes"),
    [(16, False, [16, 16]), (32, True, [16, 16, 8, 8, 5, 5, 2, 2, 1, 1]), (4, True, [4, 4])],
)
def test_only_warm_workers_with_many_runs_get_ever_smaller_packs(replicates, warm, sizes, tmp_path):
    (file := tmp_path / "e.json").write_text(json.dumps(rule_game(replicates=replicates)))
    with own(Folder(tmp_path / "out"), resolve(file).plan, Options(workers=2), print) as sweep:
        packs = sweep.packs(warm=warm)
    assert [len(pack.runs) for pack in packs] == sizes
    assert len({run.run_id for pack in packs for run in pack.runs}) == 2 * replicates
