import contextlib

import httpx
import pytest

from flows.server import EmbeddedPrefect
from sim_core.cluster.embedded import EmbeddedRay


class Stack:
    """One Prefect and one Ray, which commands use as they would a user's own."""

    def __init__(self, prefect, ray):
        self.ray = ray
        self.home = prefect.home
        self.flags = ["--ray-address", ray.address]
        self.env = {**prefect.settings, "RAY_AUTH_TOKEN": ray.token}

    def start(self, lab, *flags, env=None, **options):
        return lab.start(*self.flags, *flags, engine="ray", env=self.env | (env or {}), **options)

    def read(self, what, **filters):
        auth = tuple(self.env["PREFECT_API_AUTH_STRING"].split(":"))
        url = f"{self.env['PREFECT_API_URL']}/{what}/filter"
        return httpx.post(url, json=filters, auth=auth).raise_for_status().json()

    def flow_runs(self, lab):
        runs = self.read("flow_runs", sort="START_TIME_ASC")
        return [run for run in runs if run["parameters"]["out"] == str(lab.out)]

    def of_flow_run(self, what, run):
        return self.read(what, flow_runs={"id": {"any_": [run["id"]]}})


@pytest.fixture(scope="module")
def stack():
    with (
        contextlib.closing(EmbeddedPrefect()) as prefect,
        contextlib.closing(EmbeddedRay(2)) as ray,
    ):
        prefect.wait_until_up(lambda: False)
        ray.wait_until_up(lambda: False)
        yield Stack(prefect, ray)
