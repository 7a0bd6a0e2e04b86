"""A social network that decides who hears whom."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from sim_core.actions import Array
from sim_core.env.earshot import FEW, HasEarshot
from sim_core.env.module import Module
from sim_core.env.naming import NamesAgents
from sim_core.env.pictures import MAX_LABELS, Graph
from sim_core.env.tools import AgentId, Caller, tool
from sim_core.errors import brief
from sim_core.experiment.spec import Column, Table

NUMBERINGS = ("from_0", "from_1", "in_order")


class Network(Module, NamesAgents, HasEarshot):
    """Agents are linked in a network, and hear only those whom they are linked to."""

    fixed_population = True
    concurrent = True
    undoes_itself = True
    fixed = ("kind", "degree", "rewire", "edges", "nodes", "directed")
    tables = {
        "edges": {
            "source": Annotated[int, "Who is heard"],
            "target": Annotated[int, "Who hears"],
            "linked": Annotated[
                bool, "Whether the link was made or cut. Step 0 has the first ones"
            ],
        }
    }

    kind: Literal["small_world", "ring", "random", "scale_free", "complete"] = "small_world"
    degree: Annotated[int, Field(ge=2, multiple_of=2)] = 4
    rewire: Annotated[float, Field(ge=0, le=1)] = 0.1
    edges: Table | None = None
    nodes: Literal["from_1", "in_order"] | list[str] | None = None
    directed: bool = False

    descriptions = {
        "kind": "How the links are made",
        "degree": "The mean number of links that an agent starts with",
        "rewire": "The chance that a link of a small world leads to a random agent",
        "edges": "A file of links, in place of `kind`",
        "nodes": "Which node of the file each agent is",
        "directed": "Whether a link's target hears its source, but not the reverse",
        "mean_degree": "The mean number of agents that an agent hears",
    }

    def check(self) -> None:
        if self.edges is None:
            if self.directed:
                raise ValueError("only a network from `edges` can be directed")
            if self.nodes is not None:
                raise ValueError("only a network from `edges` has nodes to match")
        elif (self.kind, self.degree, self.rewire) != (
            Network.kind,
            Network.degree,
            Network.rewire,
        ):
            raise ValueError("with `edges`, kind, degree and rewire have no use")
        elif isinstance(self.nodes, list):
            if len(self.nodes) > self.n_agents:
                raise ValueError(f"nodes has {len(self.nodes)} names for {self.n_agents} agents")
            for name, times in Counter(filter(None, self.nodes)).most_common(1):
                if times > 1:
                    raise ValueError(f"{times} agents would be the node {brief(name)}")

    def setup(self) -> None:
        pairs = self._generated() if self.edges is None else self._listed(self.edges)
        self.links = np.zeros(0, np.int64)  # Sorted, each as source * n_agents + target.
        self._relink(pairs, linked=True)

    def hears(self, listeners: Array, speakers: Array) -> Array:
        wanted = speakers * self.n_agents + listeners
        found: Array = np.searchsorted(self.links, wanted, "right") > np.searchsorted(
            self.links, wanted
        )
        return found

    def earshot(self, agent: int, *, speaking: bool) -> Array | None:
        if self.directed and not speaking:
            return None
        near = self._heard_by(agent)
        return near if len(near) <= FEW else None

    @tool(readonly=True)
    def neighbours(self, agent: Caller) -> list[int]:
        """Return the agents who hear you."""
        found: list[int] = self._heard_by(agent).tolist()
        return found

    @tool(experimenter=True)
    def link(self, source: AgentId, target: AgentId) -> None:
        """Let target hear source, and the reverse unless the network is directed."""
        self._relink(np.array([[source, target]]), linked=True)

    @tool(experimenter=True)
    def unlink(self, source: AgentId, target: AgentId) -> None:
        """Undo a link."""
        self._relink(np.array([[source, target]]), linked=False)

    def names_column(self) -> Column | None:
        column = Column("network_node", "str", "The agent's node in the network's file")
        return None if self.nodes is None else column

    def agent_names(self) -> list[str]:
        assert self.edges is not None
        nodes = {agent: node for node, agent in self._agents(self.edges).items()}
        return [nodes.get(agent, "") for agent in range(self.n_agents)]

    def metrics(self) -> Mapping[str, Any]:
        return {"mean_degree": len(self.links) / self.n_agents}

    def picture(self) -> Graph:
        nodes = np.repeat(np.arange(len(self.groups)), list(map(len, self.groups.values())))
        labels = dict(enumerate(list(self.groups)[:MAX_LABELS]))
        links = np.column_stack(np.divmod(self.links, self.n_agents))
        return Graph(nodes, labels, links, self.directed)

    def describe(self, agent: int, seen: Mapping[str, Any]) -> str:
        near = self.neighbours(agent)
        listed = ", ".join(map(str, near[:30])) + (
            f" and {len(near) - 30} more" if near[30:] else ""
        )
        return f"You are heard by agents {listed}." if near else "Nobody hears you."

    def _heard_by(self, agent: int) -> Array:
        first, last = np.searchsorted(self.links, np.array([agent, agent + 1]) * self.n_agents)
        return self.links[first:last] % self.n_agents

    def _relink(self, pairs: Array, *, linked: bool) -> None:
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        pairs = pairs if self.directed else np.concatenate([pairs, pairs[:, ::-1]])
        given = np.unique(pairs[:, 0] * self.n_agents + pairs[:, 1])
        changed = given[np.isin(given, self.links) != linked]
        self.on_undo(setattr, self, "links", self.links)
        self.links = np.setxor1d(self.links, changed)
        source, target = np.divmod(changed, self.n_agents)
        self.record("edges", source=source, target=target, linked=linked)

    def _generated(self) -> Array:
        import networkx as nx

        n, seed = self.n_agents, int(self.rng.integers(2**32))
        if self.kind == "complete" or self.degree >= n - 1:
            graph = nx.complete_graph(n)
        elif self.kind == "random":
            graph = nx.gnm_random_graph(n, n * self.degree // 2, seed)
        elif self.kind == "scale_free":
            graph = nx.barabasi_albert_graph(n, self.degree // 2, seed)
        else:
            graph = nx.watts_strogatz_graph(
                n, self.degree, self.rewire * (self.kind != "ring"), seed
            )
        return np.array(graph.edges, np.int64).reshape(-1, 2)

    def _agents(self, edges: Table) -> dict[str, int]:
        return agents_of_nodes(nodes_in(edges), self.nodes or "from_0", self.n_agents)

    def _listed(self, edges: Table) -> Array:
        agents = self._agents(edges)
        pairs = [[agents[row["source"]], agents[row["target"]]] for row in edges.records()]
        return np.array(pairs, np.int64)


def is_number(node: str) -> bool:
    """Return whether a node's name is a whole number."""
    return node.isdecimal() and len(node) < 100


def nodes_in(edges: Table) -> list[str]:
    """Return the nodes of a table of links, as they first appear."""
    return list(dict.fromkeys(node for row in edges.rows for node in row[:2]))


def agents_of_nodes(nodes: list[str], how: str | list[str], count: int) -> dict[str, int]:
    """Return the agent of each node that has one. `how` is a numbering, or each agent's node."""
    if how == "in_order":
        how = sorted(nodes, key=int) if all(map(is_number, nodes)) else nodes
    if isinstance(how, list):
        return {node: agent for agent, node in enumerate(how[:count])}
    agents = {node: int(node) - (how == "from_1") for node in nodes if is_number(node)}
    return {node: agent for node, agent in agents.items() if 0 <= agent < count}
