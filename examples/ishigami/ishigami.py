import math

from simsweep import Module


class Ishigami(Module):
    """A function of three inputs whose Sobol indices are known exactly."""

    x1: float = 0.0
    x2: float = 0.0
    x3: float = 0.0
    a: float = 7.0
    b: float = 0.1
    descriptions = {
        "x1": "An input that acts alone, and together with x3",
        "x2": "An input that acts only alone",
        "x3": "An input that acts only together with x1",
        "a": "The weight of x2",
        "b": "The weight of x3",
        "y": "The function's value, sin(x1) + a sin²(x2) + b x3⁴ sin(x1)",
    }

    def metrics(self) -> dict[str, float]:
        first, second = math.sin(self.x1), math.sin(self.x2)
        return {"y": first + self.a * second**2 + self.b * self.x3**4 * first}
