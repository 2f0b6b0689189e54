"""Random arguments, from the middle of a function's range to both ends of the dtype's."""

import math

import numpy as np


class Draw:
    """Each method gives one number, which the dtype holds exactly."""

    def __init__(self, rng, dtype):
        self.rng, self.dtype = rng, np.dtype(dtype)
        limits = np.finfo(dtype)
        self.decades, self.digits = int(math.log10(limits.max)) - 2, limits.precision

    def rounded(self, x):
        return float(self.dtype.type(x))

    def one_of(self, *choices):
        return self.rounded(choices[self.rng.integers(len(choices))])

    def between(self, low, high):
        return self.rounded(self.rng.uniform(low, high))

    def whole(self, low, high):
        return float(self.rng.integers(low, high + 1))

    def size(self, low=-math.inf, high=math.inf):
        """Between two powers of ten."""
        exponent = self.rng.uniform(max(low, -self.decades), min(high, self.decades))
        return self.rounded(10**exponent)

    def signed(self, x):
        return self.one_of(x, -x)

    def beside(self, *points):
        point = self.one_of(*points)
        return self.rounded(point + (abs(point) or 1) * self.signed(self.size(-self.digits, -0.5)))

    def positive(self, high=math.inf):
        typical = self.size(-2, min(high, 2)), self.size(-7, min(high, 7))
        return self.one_of(*typical, self.size(high=high), self.between(0, 12), self.whole(1, 9))

    def real(self, high=math.inf):
        return self.signed(self.positive(high))

    def shape(self, high=7):
        """A parameter of a distribution."""
        return self.one_of(
            self.size(-1, 2), self.size(-8, high), self.size(1, high), self.whole(1, 9)
        )

    def count(self, high=7):
        return self.one_of(self.whole(0, 20), math.floor(self.size(0, high)))

    def probability(self):
        small = self.size(1 - self.digits, 0)
        return self.one_of(
            self.between(0, 1), small, 1 - small, self.size(high=0), self.beside(0.5)
        )

    def about(self, mean, deviation, low=-math.inf, high=math.inf):
        """A point in the bulk of a distribution or in a tail, or else its mean."""
        x = self.rounded(mean + deviation * self.signed(self.size(-1, 2)))
        return x if low < x < high else self.rounded(mean)

    def complex(self, high=3):
        return complex(self.real(high), self.real(high))
