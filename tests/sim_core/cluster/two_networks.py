"""Runs a sweep on a head that a node joins and is cut off from: `python -m ... FOLDER`.

The caller gives this a network namespace of its own. The node gets another, and one veth pair
joins the two, so nothing has a route to anywhere else.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from benchmarks.fake_model import FakeModel, by_prompt
from sim_core import offline
from sim_core.child_process import Tethered
from sim_core.cluster.embedded import short_temp_root
from sim_core.cluster.jobs_api import Cluster
from tests.support.command import SIMSWEEP, Lab, wait_until
from tests.support.experiments import model_game

HEAD, NODE = "192.0.2.1", "192.0.2.2"
TOKEN = "3f" * 32
COMMANDS_KEY, NODES_KEY = "sk-command-41c7e09b2d58", "sk-node-8a3d6f10c97e"
RAY = str(Path(sys.executable).with_name("ray"))


def game(server):
    return model_game(server, steps=100, replicates=2, model={"api_key_env": "LAB_KEY"})


def ip(line, within=()):
    subprocess.run([*within, "ip", *line.split()], check=True)


def second_network(stack):
    """Return the start of a command that runs in the node's network."""
    holder = stack.enter_context(
        subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
    )
    theirs = Path(f"/proc/{holder.pid}/ns/net")
    wait_until(lambda: theirs.readlink() != Path("/proc/self/ns/net").readlink())
    there = ["nsenter", f"--net={theirs}"]
    ip(f"link add name to-node type veth peer name to-head netns {holder.pid}")
    for within, link, address in (((), "to-node", HEAD), (there, "to-head", NODE)):
        ip(f"address add {address}/24 dev {link}", within)
        ip(f"link set dev {link} up", within)
        ip("link set dev lo up", within)
    return there


def main(lab, stack):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    there = second_network(stack)
    home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=short_temp_root())))
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    auth = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": TOKEN}
    env = os.environ | offline.SETTINGS | auth | {"HOME": str(home)}
    env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"

    def start_ray(*flags, within=(), **more):
        line = [*within, RAY, "start", "--block", "--num-cpus=1", "--disable-usage-stats", *flags]
        line.append("--object-store-memory=100000000")
        stack.callback(Tethered(line, env=env | more, output=2, cwd=home).close)

    start_ray("--head", f"--node-ip-address={HEAD}", f"--temp-dir={home}", "--port=6379")
    cluster = Cluster("127.0.0.1:8265", TOKEN)
    wait_until(lambda: (home / "ray_current_cluster").exists() and cluster.answers(), 180)

    everywhere = socket.create_server(("", 0))
    with mock.patch("socket.create_server", return_value=everywhere):
        server = FakeModel(lambda seen: by_prompt(seen, delay=0 if is_cut else 1))
    stack.callback(server.close)
    is_cut, server.url = False, server.url.replace("127.0.0.1", HEAD)
    lab.write(game(server))
    flags = ["--out=out", "--workers=2", "--json", f"--ray-address={cluster.address}"]
    settings = auth | {"LAB_KEY": COMMANDS_KEY, "SIMSWEEP_SILENCE_S": "10"}
    running = lab.spawn(SIMSWEEP, "run", lab.file, *flags, env=settings)
    stack.callback(running.process.kill)
    running.until(lambda: server.seen, 300)

    # A job that can see the head's processes attaches to the head, wherever it was started.
    apart = [*there, "unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    start_ray(
        f"--address={HEAD}:6379", f"--node-ip-address={NODE}", within=apart, LAB_KEY=NODES_KEY
    )
    running.until(lambda: sum(NODES_KEY in seen.key for seen in server.seen) > 6, 300)
    ip("link set dev to-head down", there)
    is_cut = True
    finished = running.finish(400)
    keys = [seen.key.removeprefix("Bearer ") for seen in server.seen]
    print(json.dumps({"code": finished.code, "said": finished.err, "keys": keys}))


if __name__ == "__main__":
    with contextlib.ExitStack() as held:
        main(Lab(Path(sys.argv[1])), held)
