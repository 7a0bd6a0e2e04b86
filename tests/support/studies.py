"""Surveys and judged conversations, run from Python on a fake model."""

import json
import os
import re
import zlib

import simsweep
from benchmarks.fake_model import Say


def model_at(server, **more):
    return {"model": "openai/fake", "api_base": server.url, "transport": "direct", **more}


def vignette(server, survey=None, count=40, personas=None, event=None, **changes):
    assign = {"origin": ["Mexico", "Germany"], "job": ["janitor", "doctor"]}
    group = {"policy": "llm", "personas": {"assign": assign, **(personas or {})}}
    support = {"question": "Admit them?", "scale": [1, 7], "labels": {1: "never", 7: "surely"}}
    intro = "An applicant from {{ persona.origin }} is a {{ persona.job }}."
    return {
        "agents": {"people": group | ({"count": count} if count else {})},
        "events": [
            {"at": "end", "intro": intro, "survey": survey or {"support": support}, **(event or {})}
        ],
        "models": {"default": model_at(server)},
        **changes,
    }


def answer(value):
    return Say(json.dumps({"answer": value}))


def noise(seen, size=3):
    return zlib.crc32(seen.prompt.encode()) % size


def prefers_doctors(seen):
    """Give 2 to 4 on a scale, and 2 more for a doctor. Of options, take the first one offered."""
    wanted = seen.body["response_format"]["json_schema"]["schema"]["properties"]["answer"]
    if "enum" in wanted:
        return answer(wanted["enum"][0])
    if wanted["type"] == "object":
        return answer({key: "yes" if key != "b" else "no" for key in wanted["required"]})
    if wanted["type"] == "string":
        return answer("Because.")
    return answer(2 + noise(seen) + 2 * bool(re.search(r"is a doctor", seen.prompt)))


def warmly(function, *arguments, **options):
    """Call `simsweep.run` or the like, so that all tests share one process to fork from."""
    os.environ.pop("PYTEST_CURRENT_TEST", None)
    return function(*arguments, **{"engine": "local", "workers": 1, **options})


def run(experiment, folder, **options):
    file = folder / "study.yaml"
    file.write_text(json.dumps(experiment))
    return warmly(simsweep.run, file, folder / "out", **options)


def rows(results, table):
    return results.table(table).to_pylist()
