"""Counts the requests to a bucket of a sweep that finds all its replies in the journal there."""

import contextlib
import os
import sys

from benchmarks.fake_bucket import FakeBucket
from benchmarks.speed.commands import Commands, mock_model, model_stats
from benchmarks.speed.works import Reading, Readings, model_game

REPLIES = 10_000


def bucket(commands: Commands) -> Readings:
    with contextlib.closing(FakeBucket()) as server, mock_model(0) as url:
        settings = {
            "AWS_ENDPOINT_URL": server.url,
            **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "made-up"),
            **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull),
        }
        game = model_game(url, "auto", REPLIES // 20)
        commands.sweep(game, "local", out="s3://lab/out", env=settings)
        server.seen.clear()
        edited = game | {"record": {"decisions": False}}
        again = commands.sweep(edited, "local", out="s3://lab/out", env=settings).printed
        calls = model_stats(url)["calls"]
    if (calls, again["model_calls"], again["runs"]["reused"]) != (REPLIES, REPLIES, 0):
        sys.exit("The second sweep was not computed from the replies of the first.")
    reads = sum(method == "GET" and "/journal/" in path for method, path in server.seen)
    work = "Reusing 10,000 replies from a bucket"
    yield Reading(work, "requests for replies", reads, "The limit", 100, at_most=1)
    yield Reading(work, "requests in all", len(server.seen), "Replies", REPLIES)
