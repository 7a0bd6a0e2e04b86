"""Importing this does once what every local sweep would otherwise begin with."""

import importlib

from sim_core.experiment.schema import Experiment, Operation
from sim_core.plugins.registry import Registry
from sim_core.report.page import prepare
from simsweep.cli import parser

for _module in (
    *("simsweep.cli.running", "sim_core.job.worker", "sim_core.job.runner"),
    *("sim_core.launcher.launcher", "sim_core.launcher.processes", "sim_core.report.writing"),
    *("dask.delayed", "dask.threaded", "scipy.special", "psutil", "encodings.idna"),
):
    importlib.import_module(_module)
for _schema in (Experiment, Operation):
    _schema.model_rebuild()
Registry()
prepare()
parser()
