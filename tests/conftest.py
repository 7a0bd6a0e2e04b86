import contextlib
import functools
import os

import pytest
from hypothesis import HealthCheck, settings

from benchmarks.fake_model import FakeModel
from sim_core import offline
from tests.support.command import Lab
from tests.support.inline import sweep_inline

offline.apply()
os.environ.pop("PREFECT_API_URL", None)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def simsweep_home(tmp_path_factory):
    os.environ["SIMSWEEP_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    for running in lab.started:
        running.process.kill()
        running.process.wait()


@pytest.fixture
def sweep(tmp_path):
    return functools.partial(sweep_inline, folder=tmp_path)


@pytest.fixture
def server():
    with contextlib.closing(FakeModel()) as model:
        yield model


@pytest.fixture
def quick_backoff(monkeypatch):
    monkeypatch.setattr("sim_core.llm.endpoint.FIRST_BACKOFF_S", 0.01)
