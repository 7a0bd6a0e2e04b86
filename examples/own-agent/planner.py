from typing import Any

from simsweep import ModelPolicy, Outcome, Text


class Planner(ModelPolicy):
    """Thinks aloud, acts, and keeps a lesson from each step."""

    def setup(self) -> None:
        self.lesson = dict.fromkeys(self.agents, "none yet")

    async def choose(self, agent: int, seen: dict[str, Any]) -> Any:
        rules, lesson = self.world.rules(), self.lesson[agent]
        wish = f"{rules} Your lesson so far: {lesson}. Make a plan."
        plan = await self.generate(agent, wish, answer=Text(300), purpose="plan")
        return await self.generate(agent, f"{rules} Your plan: {plan}")

    async def reflect(self, agent: int, outcome: Outcome) -> None:
        wish = f"{outcome} What is the lesson?"
        self.lesson[agent] = await self.generate(agent, wish, answer=Text(300), purpose="reflect")
