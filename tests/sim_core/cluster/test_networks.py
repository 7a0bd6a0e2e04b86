"""A cluster whose nodes have networks of their own."""

import os
import shutil
import sys

import pytest
from ruamel.yaml import YAML

from tests.sim_core.cluster import two_networks
from tests.support.command import ROOT, everything_in


@pytest.mark.slow
@pytest.mark.xdist_group("nodes")
def test_a_node_joins_a_head_that_has_cores_and_is_then_cut_off(lab, server, sweep, monkeypatch):
    isolate = ["unshare", "--net"] + ([] if os.geteuid() == 0 else ["--map-root-user"])
    trial = [*isolate, "--pid", "--fork", "--mount-proc", "ip", "link", "add", "type", "veth"]
    if not all(map(shutil.which, ["unshare", "nsenter", "ip"])) or lab.spawn(*trial).finish().code:
        pytest.skip("needs namespaces for networks and processes, and veth pairs")
    script = [sys.executable, "-m", two_networks.__name__, lab.folder]
    finished = lab.spawn(*isolate, *script, env={"PYTHONPATH": str(ROOT)}).finish(900)
    assert finished.code == 0, finished.err
    code, said, keys = finished.json.values()
    assert code == 0, said
    assert "Another continues from its checkpoints" in said
    # The head's jobs have the command's key, and the node keeps its own.
    assert {*keys} == {two_networks.COMMANDS_KEY, two_networks.NODES_KEY}

    monkeypatch.setenv("LAB_KEY", two_networks.COMMANDS_KEY)
    local = sweep(two_networks.game(server), out="local")
    assert everything_in(lab.out) == everything_in(local.out)
    assert len(server.seen) <= len(keys) <= len(server.seen) + 2


def test_kuberays_workers_have_the_token_where_their_init_container_finds_it():
    manifest = YAML(typ="safe").load(ROOT / "deployments/kuberay/cluster.yaml")
    (group,) = manifest["spec"]["workerGroupSpecs"]
    variables = {v["name"]: v for v in group["template"]["spec"]["containers"][0]["env"]}
    source = variables["RAY_AUTH_TOKEN"]["valueFrom"]["secretKeyRef"]
    assert source == {"name": "simsweep", "key": "RAY_AUTH_TOKEN"}
