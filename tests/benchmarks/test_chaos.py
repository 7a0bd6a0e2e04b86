import contextlib

import pyarrow.parquet as pq
import pytest

from benchmarks.chaos import audit
from benchmarks.chaos.killing import torment
from benchmarks.fake_model import FakeModel, Seen

NO_HARM = {"journaled_replies_requested_again": 0, "rows_lost": 0, "rows_duplicated": 0}


@pytest.mark.slow
@pytest.mark.parametrize(("engine", "kills"), [("local", 16), ("ray", 4)])
def test_kills_at_random_moments_do_no_harm(engine, kills):
    report = torment(engine, kills, seed=1)
    assert (report.kills.total(), dict(report.harm)) == (kills, NO_HARM)


@pytest.mark.slow
def test_the_audit_sees_each_kind_of_harm(lab):
    with contextlib.closing(FakeModel(audit.never_the_same)) as model:
        lab.file = audit.write_experiment(lab.folder, model.url, 1, "direct")
        lab.run()
    (metrics,) = lab.out.glob("tables/metrics/*")
    metrics.with_name("again.parquet").write_bytes(metrics.read_bytes())
    (agents,) = lab.out.glob("tables/agents/*")
    pq.write_table(pq.read_table(agents).slice(0, 0), agents)
    repeated = Seen(len(model.seen), 0, model.seen[0].body, None)

    harm, _ = audit.audit(lab.folder, 1, [*model.seen, repeated])
    assert harm == {"journaled_replies_requested_again": 1, "rows_lost": 42, "rows_duplicated": 12}
