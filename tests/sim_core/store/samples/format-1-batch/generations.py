from simsweep import Module


class Generations(Module):
    """After each step, the oldest agent makes way for a child of the other."""

    def advance(self) -> None:
        self.spawn("traders", 1, parents=[self.now.step])
        self.remove([self.now.step - 1])

    def metrics(self) -> dict[str, float]:
        return {"newest": self.now.step + 1}
