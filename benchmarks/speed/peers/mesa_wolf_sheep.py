"""Time the steps of Mesa's bundled wolf-sheep example, unchanged, with 10,000 animals at first."""

import argparse
import json
import time

from mesa.examples.advanced.wolf_sheep.agents import Sheep, Wolf
from mesa.examples.advanced.wolf_sheep.model import WolfSheep, WolfSheepScenario


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("side", "sheep", "wolves", "steps"):
        parser.add_argument(f"--{name}", type=int, required=True)
    given = parser.parse_args()
    scenario = WolfSheepScenario(
        width=given.side,
        height=given.side,
        initial_sheep=given.sheep,
        initial_wolves=given.wolves,
        sheep_reproduce=0.08,
        wolf_reproduce=0.03,
        wolf_gain_from_food=8,
        grass_regrowth_time=10,
        rng=0,
    )
    model, agent_steps = WolfSheep(scenario), 0
    began = time.perf_counter()
    for _ in range(given.steps):
        agent_steps += sum(len(model.agents_by_type[kind]) for kind in (Sheep, Wolf))
        model.step()
    print(json.dumps({"agent_steps": agent_steps, "stepping_s": time.perf_counter() - began}))


if __name__ == "__main__":
    main()
