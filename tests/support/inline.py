"""Runs a sweep with its jobs in threads: the real owner, store and loop, with no start-up cost."""

import contextlib
import functools
import json
import threading
from pathlib import Path
from typing import NamedTuple

from sim_core.analysis.findings import Findings
from sim_core.analysis.status import Summary, summarise
from sim_core.job.runner import run_job
from sim_core.resolve.reading import resolve
from sim_core.rounds.review import OutcomeReview
from sim_core.store.disk import Folder
from sim_core.store.opening import open_view
from sim_core.sweep.coordinator import own
from sim_core.sweep.options import Options
from sim_core.sweep.permit_scheduler import Halt
from sim_core.sweep.supervision import JobDied, attempt_pack
from simsweep.cli.pages import summary_page
from tests.support.command import digests_in, read_rows


class Swept(NamedTuple):
    out: Path
    summary: Summary
    halt: Halt | None
    notices: list[str]

    def rows(self, table):
        return read_rows(self.out, table)

    def column(self, table, name):
        return [row[name] for row in self.rows(table)]

    @property
    def run(self):
        (only,) = self.rows("runs")
        return only

    @property
    def page(self):
        view = open_view(folder := Folder(self.out))
        return summary_page(summarise(folder, view), view, Findings(folder, view))

    @property
    def digests(self):
        return digests_in(self.out)


class ThreadJob:
    def __init__(self, folder, attempt, errors):
        def work():
            try:
                run_job(folder, attempt, on_orphaned=lambda: None)
            except BaseException as error:
                errors.append(error)

        self._thread = threading.Thread(target=work, daemon=True)
        self._thread.start()
        self.is_alive = self._thread.is_alive
        self.is_queued = lambda: False
        self.finish = self._thread.join

    def kill(self):
        self._thread.join(10)
        return "its thread ended"


def sweep_plan(plan, folder, *, with_outcomes=False, **options):
    notices, errors = [], []
    options = Options(**{"workers": 1, **options})
    review = functools.partial(OutcomeReview, notice=notices.append, rule=None)
    with own(folder, plan, options, notices.append, review if with_outcomes else None) as sweep:
        while True:
            for pack in sweep.packs():
                with contextlib.suppress(JobDied):
                    attempt_pack(sweep, pack, lambda attempt: ThreadJob(folder, attempt, errors))
                if errors:
                    raise errors[0]
            if not sweep.rounds.advance():
                break
        sweep.compact()
    return Swept(folder.root, summarise(folder, sweep.view), sweep.halt, notices)


def sweep_inline(experiment, folder, out="out", plugin=None, **options):
    if plugin:
        (folder / "plugin.py").write_text(plugin)
        experiment = {**experiment, "plugins": ["plugin.py"]}
    file = folder / "experiment.yaml"
    file.write_text(experiment if isinstance(experiment, str) else json.dumps(experiment))
    return sweep_plan(resolve(file).plan, Folder(folder / out), **options)
