import contextlib
import json

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import simsweep
from sim_core.errors import InputError
from sim_core.experiment.networks import read_network

CLUB = {(0, 1), (0, 2), (1, 2), (2, 3)}
NAMED = "Ada Bo\nAda Cy\nBo Cy\nCy Di\n"


def both_ways(links):
    return {*links, *(link[::-1] for link in links)}


@pytest.fixture
def load(sweep, tmp_path):
    """Return who hears whom in a file's network, and the notices."""

    def load(name, text=None, group=None, keys=None, **params):
        if text is not None:
            (tmp_path / name).write_text(text)
        world = {"network": {"edges": name, **params}}
        agents = {"all": {"count": 4, "policy": "idle", **(group or {})}}
        swept = sweep({"steps": 1, "environment": world, "agents": agents, **(keys or {})})
        links = {(row["source"], row["target"]) for row in swept.rows("network_edges")}
        return links, " ".join(simsweep.check(tmp_path / "experiment.yaml")["notices"])

    return load


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        ("# A club\n# FromNodeId\tToNodeId\n0\t1\n0\t2\n1\t2\n2\t3\n", ""),
        ("% sym\n0  1\n 0 2 # old friends\n\n1\t2\n2 3 \n", ""),
        ("0,1\n0,2\n1,2\n2,3\n", ""),
        ("Our club\n\nFrom;To\n0;1\n0;2\n1;2\n2;3\n", ""),
        ("giver taker\n0 1\n0 2\n1 2\n2 3\n", "giver is the source"),
        (",a,b\n0,0.0,1.0\n1,0.0,2.0\n2,1.0,2.0\n3,2.0,3.0\n", "b the target"),
        ("Source,Target,Type,Weight\n0,1,Undirected,2\n0,2,,1\n1,2,,1\n2,3,,5\n", "type, weight"),
        ("source,target,weight\n0,1,1\n0,2,1\n0,3,0\n1,2,1\n2,3,1\n", "weight 0"),
        ("0 1 0.5\n0 2 1\n1 2 2\n2 3 1\n", "column 3"),
        ("0 1 {}\n0 2 {'weight': 2, 'a': 1}\n1 2 {}\n2 3 {}\n", "attributes"),
        ("source,target\n1,2\n1,3\n2,3\n3,4\n", "counts from 1"),
        ("30 99\n10 20\n10 30\n20 30\n", "by their numbers"),
        (NAMED, "as they first appear"),
        ("person,friend\n" + NAMED.replace(" ", ","), "person is the source"),
        (
            json.dumps([{"from": one, "to": other} for one, other in CLUB]),
            "",
        ),
    ],
    ids=range(15),
)
def test_an_edge_list_is_the_same_however_it_was_saved(text, notice, load):
    links, notices = load("links.txt", text)
    assert links == both_ways(CLUB)
    assert notice in notices and bool(notice) == bool(notices)


@pytest.mark.parametrize("kind", ["gml", "graphml", "gexf", "net", "adjlist"])
def test_a_graph_file_keeps_its_lone_nodes_and_its_direction(kind, load, tmp_path):
    write = getattr(nx, f"write_{kind.replace('net', 'pajek')}")
    graph = nx.DiGraph()
    graph.add_nodes_from(["lone", "Bo", "Cy", "Di"])
    graph.add_edges_from([("Bo", "Cy"), ("Di", "Cy")], weight=2.0)
    write(graph.to_undirected(), tmp_path / f"g.{kind}")
    assert load(f"g.{kind}")[0] == both_ways({(1, 2), (3, 2)})
    if kind != "adjlist":
        write(graph, tmp_path / f"g.{kind}")
        assert load(f"g.{kind}")[0] == {(1, 2), (3, 2)}
        assert load(f"g.{kind}", directed=False)[0] == both_ways({(1, 2), (3, 2)})


def test_gephi_says_which_links_are_directed(load):
    text = "Target,Source,Type\n1,0,Directed\n3,2,Undirected\n"
    assert load("e.csv", text)[0] == {(0, 1), (2, 3), (3, 2)}


def test_named_nodes_are_the_personas_of_those_names(load, tmp_path):
    (tmp_path / "p.csv").write_text("name,id\nDi,14\nCy,13\nBo,12\nAda,11\n")
    group, backwards = {"personas": "p.csv"}, both_ways({(3 - a, 3 - b) for a, b in CLUB})
    assert load("e.txt", NAMED, group)[0] == backwards
    assert load("e.txt", "11 12\n11 13\n12 13\n13 14\n", group)[0] == backwards
    assert load("e.txt", NAMED, nodes=["Di", "Cy", "Bo", "Ada"])[0] == backwards
    with pytest.raises(InputError, match=r"e.txt:4: edges names 'Dii', .* Did you mean 'Di'"):
        load("e.txt", NAMED.replace("Di", "Dii"), group)
    with pytest.raises(InputError, match="sampled personas"):
        load("e.txt", NAMED, {"personas": {"file": "p.csv", "sample": True}})


def test_a_numbering_that_is_in_doubt_is_said_and_can_be_given(load):
    links, notices = load("e.txt", "1 2\n2 3\n")
    assert links == both_ways({(1, 2), (2, 3)}) and "nodes: from_1" in notices
    assert load("e.txt", nodes="from_1") == (both_ways({(0, 1), (1, 2)}), "")
    assert load("e.txt", nodes="from_0") == (links, "")
    with pytest.raises(InputError, match="in two ways"):
        load("e.txt", keys={"sweep": {"grid": {"agents.all.count": [3, 4]}}})


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("e.txt", "# Club\n0 1\n2\n1 3\n", "e.txt:3: .* is no link"),
        ("e.txt", "0\n0 1\n1 3\n", "e.txt:1: .* is no link"),
        ("e.txt", "0 1\n1 2 3\n", "e.txt:2: .* is no link"),
        ("e.csv", "source,target\n0,1\n1,2\n2,9\n", "e.csv:4: edges names '9'.* nodes: in_order"),
        ("e.csv", "source,target\n0,1\n1,2\n2,x\n", "e.csv:4: edges names 'x'"),
        ("e.txt", NAMED + "Di Ed\n", "e.txt:5: edges names 'Ed', but the file has 5 nodes"),
        ("e.csv", "Ada,Bo\nCy,Di\n", "e.csv:1: .* header or a link"),
        ("e.txt", "0 1 1\n1 0 0\n1 0 0\n", "adjacency matrix"),
        ("e.csv", ",a,b\na,0,1\nb,1,0\n", "adjacency matrix"),
        ("e.csv", "source,target\n", "no links"),
        ("e.gml", "graph [\n node [ id 0 ]\n node [ id ? ]\n]", "e.gml:3: .* as GML"),
        ("e.graphml", "<graphml>\n<graph>\n</graphml>", "e.graphml:3: .* as GraphML"),
    ],
    ids=range(12),
)
def test_a_network_that_could_be_misread_is_refused_with_its_line(name, text, message, load):
    with pytest.raises(InputError, match=message):
        load(name, text)


@given(st.text('01ab ,;\t\n#"{}', max_size=30), st.sampled_from(["txt", "gml", "net", "adjlist"]))
def test_any_text_gives_links_or_a_message(text, suffix):
    with contextlib.suppress(InputError):
        links, _ = read_network(text.encode(), f"f.{suffix}", None)
        assert links.table.rows and all(len(row) >= 2 for row in links.table.rows)


@pytest.mark.parametrize("header", ["id,person_a,person_b", "wave,i,j"])
def test_a_column_before_the_nodes_is_no_node(header, load):
    rows = "".join(f"{n},{a},{b}\n" for n, (a, b) in enumerate(sorted(CLUB)))
    assert load("links.csv", f"{header}\n{rows}")[0] == both_ways(CLUB)
    with pytest.raises(InputError, match=r"links\.csv:1: name the two columns"):
        load("links.csv", f"year,giver,taker\n{rows}")


def test_a_link_of_weight_0_as_networkx_writes_it_is_left_out(load):
    text = "0 1 {'weight': 0}\n1 2 {'weight': 0.5}\n2 3 {}\n"
    assert load("links.txt", text)[0] == both_ways({(1, 2), (2, 3)})


def test_the_table_of_agents_has_their_nodes(load, tmp_path):
    load("links.txt", NAMED)
    named = simsweep.query(tmp_path / "out", "select network_node from agents order by agent")
    assert named["network_node"].to_pylist() == ["Ada", "Bo", "Cy", "Di"]
