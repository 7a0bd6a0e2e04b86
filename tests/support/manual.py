"""Follows a page of the manual as a reader would.

A block is saved as a file if the paragraph before it ends in "`NAME`:". Other `sh` and `python`
blocks are run, and `text` and `jinja` blocks are only shown.
"""

import os
import re
import signal
import sys
from pathlib import Path
from typing import NamedTuple

import httpx

from benchmarks.fake_model import by_schema, with_odds
from tests.support.command import ROOT

LOCAL_SERVER = "http://127.0.0.1:8080/v1"
_BLOCK = re.compile(r"(?:`(\w+\.(?:yaml|py))`:\n\n)?^```(\w*)\n(.*?)^```", re.S | re.M)
_ON_THE_DEFAULT_ENGINE = re.compile(
    r"^simsweep (run|plan|audit) (?!.*--(engine|ray-address))", re.M
)


class Block(NamedTuple):
    name: str
    language: str
    code: str


def blocks_of(page):
    return [Block(*found) for found in _BLOCK.findall((ROOT / page).read_text())]


def files_of(page):
    return {block.name: block.code for block in blocks_of(page) if block.name}


def as_any_page_needs(seen):
    return with_odds(seen, {"C": 0.5, "D": 0.5}) if seen.body.get("logprobs") else by_schema(seen)


def follow(page, lab, replaced=None, env=None):
    """Run a page's blocks in order, and then any experiment that none of them ran.

    `replaced` maps what the page says to what stands for it here, such as a server's address.
    Whatever names no cluster runs on the local engine.
    """
    env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", **(env or {})}
    blocks = blocks_of(page)
    unused = [
        Block("", "sh", f"simsweep run {block.name}")
        for block in blocks
        if block.language == "yaml" and not any(f"run {block.name}" in b.code for b in blocks)
    ]
    for name, language, code in (*blocks, *unused):
        for said, meant in (replaced or {}).items():
            code = code.replace(said, meant)
        if name:
            (lab.folder / name).write_text(code)
            continue
        if code.startswith("simsweep view "):
            _look_and_leave(lab.spawn(*code.split(), env=env))
            continue
        if language == "sh":
            line = ["bash", "-ec", _ON_THE_DEFAULT_ENGINE.sub(r"\g<0>--engine local ", code)]
        elif language == "python":
            script = lab.folder / "snippet.py"
            script.write_text(
                re.sub(r"(simsweep\.run\((?!.*engine).*)\)", r'\1, engine="local")', code)
            )
            line = [sys.executable, script]
        else:
            assert language in ("text", "jinja"), f"This block is neither saved nor run:\n{code}"
            continue
        finished = lab.spawn(*line, env=env).finish()
        assert finished.code == 0, f"{code}\n{finished.err}"


def _look_and_leave(view):
    view.until(lambda: "token=" in view.printed)
    address = re.search(r"http://\S+", view.printed)[0]
    assert httpx.get(address, follow_redirects=True, trust_env=False, timeout=60).status_code == 200
    view.process.send_signal(signal.SIGINT)
    assert view.finish().code == 0
