"""Starts `simsweep view` as a user would, and asks it."""

import contextlib
import http.client
import json
import subprocess
from typing import NamedTuple
from urllib.parse import parse_qs, urlencode, urlsplit

from tests.support.command import SIMSWEEP


class Answer(NamedTuple):
    status: int
    text: str
    headers: http.client.HTTPMessage


class Viewer:
    def __init__(self, url, process):
        self.url, self.process, self.port = url, process, urlsplit(url).port
        (self.token,) = parse_qs(urlsplit(url).query)["token"]

    def ask(self, path, method="GET", headers=None, **values):
        query = {name: v for name, v in {"token": self.token, **values}.items() if v is not None}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, f"{path}?{urlencode(query)}", headers=headers or {})
            response = connection.getresponse()
            return Answer(response.status, response.read().decode(), response.headers)

    def rows(self, table, **query):
        """Return all rows of a table that a query brings, each with its run's id."""
        rows, start = [], {}
        while start is not None:
            answer = json.loads(self.ask("/transcripts", **query, **start).text)
            for sample in answer["samples"]:
                columns, (run,) = sample["tables"].get(table, {}), sample["runs"]
                for cells in zip(*columns.values(), strict=True):
                    rows.append(dict(zip(columns, cells, strict=True)) | {"run_id": run["id"]})
            start = answer["next"]
        return rows


@contextlib.contextmanager
def viewing(out):
    with subprocess.Popen([SIMSWEEP, "view", out, "--json"], stdout=subprocess.PIPE) as process:
        try:
            yield Viewer(json.loads(process.stdout.readline())["url"], process)
        finally:
            process.terminate()
