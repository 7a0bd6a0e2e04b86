"""The store's tests run twice: on a folder, and on a real S3 server.

They look at files, and damage them, in a local folder. On S3 that folder is a mirror, which is
uploaded before each sweep or query and downloaded after it.
"""

import copy
import itertools
import json
from pathlib import Path

import pytest

from sim_core.analysis.query import query_rows
from sim_core.resolve.reading import resolve
from sim_core.store.disk import Folder
from sim_core.store.layout import open_folder
from tests.s3.seaweed import files_in
from tests.support.inline import sweep_plan
from tests.support.simulated_disk import SimulatedDisk


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def kind(request):
    return request.param


@pytest.fixture
def folder(kind, request, tmp_path):
    return open_folder(request.getfixturevalue("s3").new_out() if kind == "s3" else tmp_path / "f")


@pytest.fixture
def new_folder(folder):
    numbers = itertools.count()

    def new():
        if not folder.is_remote:
            return Folder(Path("/out"), SimulatedDisk())
        other = copy.copy(folder)
        other.root = folder.root / str(next(numbers))
        other._bucket = folder._bucket  # A client takes long to make.
        return other

    return new


@pytest.fixture
def mirrored(folder, request):
    def use(path, action):
        if not folder.is_remote:
            return action(Folder(path))
        server = request.getfixturevalue("s3")
        server.upload(files_in(path), folder.root)
        try:
            return action(folder)
        finally:
            server.download(folder.root, path)

    return use


@pytest.fixture
def sweep(mirrored, tmp_path):
    def run(experiment, out="out", **options):
        (file := tmp_path / "experiment.yaml").write_text(json.dumps(experiment))
        plan, path = resolve(file).plan, tmp_path / out
        return mirrored(path, lambda folder: sweep_plan(plan, folder, **options))._replace(out=path)

    return run


@pytest.fixture
def query(mirrored):
    def ask(folder, sql):
        with query_rows(folder, sql) as rows:
            return rows.read_all()

    return lambda path, sql: mirrored(path, lambda folder: ask(folder, sql))
