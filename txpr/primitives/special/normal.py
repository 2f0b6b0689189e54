"""The tails of the normal distribution, and its quantiles."""

import functools
import math

import numpy as np

from txpr.compose import select
from txpr.primitives.special.rules import special
from txpr.primitives.special.series import (
    INF,
    absolute,
    by_width,
    cases,
    exp,
    log,
    polynomial,
    sqrt,
)
from txpr.values import Value


@functools.cache
def weideman(count: int) -> tuple[float, list[float]]:
    """The scale and the coefficients of J. A. C. Weideman's rational series for `erfcx` (1994)."""
    scale = math.sqrt(count / math.sqrt(2))
    angles = np.arange(1 - 2 * count, 2 * count) * (math.pi / (2 * count))
    squares = (scale * np.tan(angles / 2)) ** 2
    samples = [math.exp(-square) * (scale**2 + square) for square in squares.tolist()]
    cosines = np.cos(np.outer(np.arange(1, count + 1), angles))
    return scale, [math.fsum(row * samples) / (4 * count) for row in cosines]


@special(lambda scipy, x: scipy.erfcx(x))
def erfcx(x: Value) -> Value:
    # Not through erfc, whose product with the exponential has derivatives that cancel.
    scale, terms = weideman(by_width(x, 20, 40))
    size = select(x < 0, -x, x)
    inverse = 1 / (scale + size)
    series = polynomial(terms, 2 * scale * inverse - 1)
    positive = inverse * (2 * series * inverse + 1 / math.sqrt(math.pi))
    return select(x < 0, 2 * exp(x * x) - positive, positive)


# Numerators and denominators of Wichura's algorithm AS 241.
# fmt: off
_CENTRE = (
    (3.3871328727963666, 133.14166789178438, 1971.5909503065514, 13731.693765509461,
     45921.953931549871, 67265.770927008701, 33430.575583588128, 2509.0809287301227),
    (1.0, 42.313330701600911, 687.18700749205791, 5394.1960214247511,
     21213.794301586596, 39307.895800092711, 28729.085735721943, 5226.4952788528546),
)
_NEAR = (
    (1.4234371107496836, 4.6303378461565453, 5.7694972214606914, 3.6478483247632046,
     1.2704582524523684, 0.24178072517745061, 0.022723844989269185, 7.7454501427834141e-4),
    (1.0, 2.0531916266377588, 1.6763848301838038, 0.68976733498510000,
     0.14810397642748007, 0.015198666563616457, 5.4759380849953449e-4, 1.0507500716444168e-9),
)
_FAR = (
    (6.6579046435011038, 5.4637849111641144, 1.7848265399172913, 0.29656057182850489,
     0.026532189526576123, 0.0012426609473880784, 2.7115555687434876e-5, 2.0103343992922881e-7),
    (1.0, 0.59983220655588794, 0.13692988092273581, 0.014875361290850615,
     7.8686913114561326e-4, 1.8463183175100547e-5, 1.4215117583164459e-7, 2.0442631033899398e-15),
)
# fmt: on


def _rational(pair: tuple[tuple[float, ...], tuple[float, ...]], x: Value) -> Value:
    return polynomial(pair[0], x) / polynomial(pair[1], x)


@special(
    lambda scipy, p: scipy.ndtri(p), p=lambda out, p: math.sqrt(2 * math.pi) * exp(0.5 * out * out)
)
def ndtri(p: Value) -> Value:
    offset = p - 0.5
    depth = sqrt(-log(select(offset < 0, p, 1 - p)))
    size = cases(
        (depth.equals(INF), INF),
        (depth > 5, _rational(_FAR, depth - 5)),
        otherwise=_rational(_NEAR, depth - 1.6),
    )
    centre = offset * _rational(_CENTRE, 0.425**2 - offset * offset)
    return cases((absolute(offset) <= 0.425, centre), (offset < 0, -size), otherwise=size)
