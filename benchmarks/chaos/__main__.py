"""Prints one JSON line per engine, and exits 1 if anything was lost, repeated or changed."""

import argparse
import json
import sys

from benchmarks.chaos.killing import torment

parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
parser.add_argument("--local", type=int, default=200, help="kills with the local engine")
parser.add_argument("--ray", type=int, default=24, help="kills with Prefect and Ray")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

harmed = False
for engine, kills in (("local", arguments.local), ("ray", arguments.ray)):
    if kills:
        report = torment(engine, kills, arguments.seed)
        print(json.dumps({"engine": engine, **report.as_json()}), flush=True)
        harmed |= any(report.harm.values())
sys.exit(harmed)
