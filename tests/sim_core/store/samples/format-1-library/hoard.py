import random
import zlib
from collections import Counter, OrderedDict, defaultdict, deque

import numpy as np

from simsweep import Integer, Module


class Hoard(Module):
    def action_type(self):
        return Integer(0, 3)

    def setup(self):
        self.own = random.Random(1)
        self.alias = self.draws = []
        self.things = [None, True, 0.5, "é", b"\x00", (1, 2), range(3), deque([1], maxlen=2)]
        self.things += [Counter("aab"), OrderedDict(b=1, a=2), defaultdict(list, {(1, 2): [3]})]
        self.arrays = [np.int8(3), np.asfortranarray([[1, 2], [3, 4]]), np.array(["a", "bc"])]

    def act(self, agents, actions):
        self.draws += [self.own.random(), self.rng.random(), random.random(), np.random.rand()]

    def metrics(self):
        arrays = [(array.dtype.str, array.tobytes("A")) for array in self.arrays]
        return {"state": zlib.crc32(repr([self.alias, self.things, arrays]).encode())}
