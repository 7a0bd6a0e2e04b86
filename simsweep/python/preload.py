"""Importing this does once what every local sweep would otherwise begin with."""

import importlib

from sim_core.env.component import parameters_of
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
for _world in ("function", "mesa"):
    parameters_of(Registry().modules[_world])
prepare()
# Typer builds what checks an option when it first parses one.
parser().commands["run"].make_context("run", ["--engine=local", "--out=-", "-"])
