"""A notebook's definitions must do in their file what they did in the notebook."""

import linecache
import random
import sys
from types import ModuleType

import numpy as np
import pytest

from sim_core.errors import InputError
from simsweep.python.source_file import SourceFile

DOUBLED = """
import functools
def doubled(inner):
    @functools.wraps(inner)
    def wrapper():
        return 2 * inner()
    return wrapper
"""
BARE = DOUBLED.replace("    @functools.wraps(inner)\n", "")
CELLS = {
    "decorator": DOUBLED + "@doubled\ndef model(): return 1",
    "decorator without wraps": BARE + "@doubled\n@doubled\ndef model(): return 1",
    "helpers of such a decorator": BARE
    + "@doubled\ndef a(): return 1\n@doubled\ndef b(): return 5\ndef model(): return a(), b()",
    "wrapped by a call": DOUBLED + "def plain(): return 1\nmodel = doubled(plain)",
    "wrapped again by a call": DOUBLED + "@doubled\ndef a(): return 1\nmodel = doubled(a)",
    "vectorized": """
import functools, numpy as np
def sign(x): return 1 if x > 0 else -1
signs, cached = np.vectorize(sign), functools.cache(sign)
def model(): return signs([1, -1]).tolist(), cached(3)
""",
    "global streams": """
from random import gauss, random
from numpy.random import normal
from scipy.stats import norm
def model(): return random(), gauss(0, 1), normal(), norm.rvs()
""",
    "environment": "from os import environ\ndef model(): return environ['PATH']",
    "postponed annotations": """
from __future__ import annotations
class Agent:
    def meet(self, other: Agent, world: World, unknown: Frame) -> Child:
        return 3
class Child(Agent): pass
class World:
    first: Agent
def model(): return Child().meet(1, 2, 3)
""",
    "subclasses that their base names": """
class Base:
    def kinds(self): return [kind.__name__ for kind in KINDS], Cub.__name__
class Wolf(Base): pass
class Cub(Wolf): pass
KINDS = [Wolf, Cub]
def model(): return Wolf().kinds()
""",
    "nested class": """
import enum
class Outer:
    class State(enum.Enum):
        ILL = 1
START = Outer.State.ILL
def model(): return START is Outer.State.ILL
""",
    "classes from calls": """
import collections, enum
Point = collections.namedtuple("Point", "x y", defaults=[4])
State = enum.IntEnum("State", "S I R")
START = Point(State.I)
def model(): return repr(START), Point(1).y, State.R + 1, START.x is State.I
""",
    "default from a loop": "model = [lambda k=k, *, j=k + 1: (k, j) for k in (1, 2)][0]",
    "attribute set later": """
import numpy as np
class Town:
    weights = None
    def total(self): return 0 if self.weights is None else self.weights.sum()
Town.weights = np.ones(3)
def model(): return Town().total()
""",
    "two closures": """
def adding(k):
    def add(x): return x + k
    return add
one, two = adding(1), adding(2)
def model(): return one(0), two(0)
""",
    "wrapped under its own name": DOUBLED + "def model(): return 1\nmodel = doubled(model)",
    "decorated inside a function": BARE
    + "def make():\n    @doubled\n    def f(): return 1\n    return f\nmodel = make()",
    "library decorators": """
import contextlib, dataclasses, functools
@functools.cache
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
@contextlib.contextmanager
def given(): yield fib(80)
@dataclasses.dataclass(slots=True)
class Box:
    size: int = 2
def model():
    with given() as n: return n, Box().size
""",
    "alias of a recursive function": """
def fact(n): return n * fact(n - 1) if n else 1
a = fact
def model(): return a(4)
""",
    "default of a method": """
n = 1
class Town:
    def size(self, n=n): return n
n = 2
def model(): return Town().size()
""",
    "recursion": """
def even(n): return n == 0 or odd(n - 1)
def odd(n): return n != 0 and even(n - 1)
def model(): return even(4)
""",
}


@pytest.mark.parametrize("case", CELLS)
def test_a_definition_gives_in_its_file_what_it_gave_in_its_cell(case, monkeypatch):
    def executed(text, name):
        monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
        monkeypatch.setitem(linecache.cache, "cell", (0, None, text.splitlines(True), "cell"))
        exec(compile(text, "cell", "exec"), vars(module))
        return module

    def seeded(function):
        random.seed(1)
        np.random.seed(1)
        return function()

    model, file = executed(CELLS[case], "__main__").model, SourceFile()
    name, wanted = file.add(model), seeded(model)
    assert seeded(getattr(executed(file.text, "travelled"), name)) == wanted, file.text


def test_a_value_that_was_set_in_a_helper_module_travels(tmp_path, monkeypatch):
    (tmp_path / "town_settings.py").write_text("RATE = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    settings = __import__("town_settings")
    del sys.modules["town_settings"]
    settings.RATE = 5
    name, travelled = (file := SourceFile()).add(lambda: settings.RATE), {}
    exec(file.text, travelled)
    assert sys.modules.pop("town_settings") is not settings
    assert travelled[name]() == 5


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (DOUBLED + "@doubled\ndef model(): return 1\nmodel = doubled(model)", "more wrappers"),
        (
            "from dataclasses import dataclass\nN = 2\n@dataclass\nclass Town:\n    n: int = N\n"
            "N = 3\ndef model(): return Town().n",
            "N has changed",
        ),
    ],
)
def test_a_definition_that_its_source_no_longer_gives_is_refused(cell, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", module := ModuleType("__main__"))
    monkeypatch.setitem(linecache.cache, "cell", (0, None, cell.splitlines(True), "cell"))
    exec(compile(cell, "cell", "exec"), vars(module))
    with pytest.raises(InputError, match=message):
        SourceFile().add(module.model)
