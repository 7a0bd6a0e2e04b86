"""Time a bare loop over simsweep's own module and policies: no checks, rows, digest or store."""

import json
import sys
import time
from pathlib import Path

import numpy as np

from sim_core.plugins.registry import Registry
from sim_core.policies.policy import Observations
from sim_core.resolve.compatibility import checked_builder
from sim_core.resolve.reading import resolve


def main(file: str) -> None:
    spec = resolve(Path(file)).plan.conditions[0].spec
    builder = checked_builder(spec, Registry(), {})
    world, rng = builder.world(0), np.random.default_rng(0)
    (module,), agents = world.modules, np.arange(world.n_agents)
    seats = [
        (policy, agents[rows := slice(policy.agents.start, policy.agents.stop)], rows)
        for policy in builder.new_policies(world, 0).values()
    ]
    began = time.perf_counter()
    for step in range(1, spec.steps + 1):
        fields = module.observe()
        actions = [
            np.asarray(policy.decide(Observations(step, own, rows, len(agents), fields), rng))
            for policy, own, rows in seats
        ]
        module.act(agents, np.concatenate(actions))
        module.advance()
        metrics = module.metrics()
        if module.done():
            break
    print(json.dumps({"stepping_s": time.perf_counter() - began, "steps": step, **metrics}))


if __name__ == "__main__":
    main(*sys.argv[1:])
