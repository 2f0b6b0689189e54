"""What mpmath lacks, or is too slow at for large parameters. All work at its current precision."""

import functools
import itertools

import mpmath as mp
import scipy.special


def _remembered(function):
    cached = functools.lru_cache(maxsize=4096)(lambda precision, *args: function(*args))
    return lambda *args: cached(mp.mp.prec, *args)


def _continued_fraction(first, levels):
    """`first + a / (b + ...)` over the pairs in `levels`, by Lentz's method."""
    value, c, d = first, first, 0
    for a, b in levels:
        c, d = b + a / c, 1 / (b + a * d)
        value *= c * d
        if abs(c * d - 1) < 1000 * mp.eps:
            break
    return value


def exp(x):
    """An exponent with thousands of digits would take for ever."""
    return mp.exp(max(min(x, mp.mpf("1e400")), mp.mpf("-1e400")))


@_remembered
def gamma_tails(a, x):
    if x < a + 30:
        with mp.extraprec(100):
            weight = mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1))
            lower = weight * mp.hyp1f1(1, a + 1, x, maxterms=10**6)
            return lower, 1 - lower
    levels = ((k * (a - k), x - a + 2 * k + 1) for k in itertools.count(1))
    upper = mp.exp(a * mp.log(x) - x - mp.loggamma(a)) / _continued_fraction(x - a + 1, levels)
    return 1 - upper, upper


@_remembered
def beta_tails(a, b, x):
    def lower(a, b, x):
        def levels():
            for k in itertools.count():
                yield -(a + k) * (a + b + k) * x / ((a + 2 * k) * (a + 2 * k + 1)), 1
                yield (k + 1) * (b - k - 1) * x / ((a + 2 * k + 1) * (a + 2 * k + 2)), 1

        return x**a * (1 - x) ** b / (a * mp.beta(a, b) * _continued_fraction(mp.mpf(1), levels()))

    if x < (a + 1) / (a + b + 2):
        return (tail := lower(a, b, x)), 1 - tail
    return 1 - (tail := lower(b, a, 1 - x)), tail


def erfcx(x):
    if abs(x) < 1e6:
        return mp.exp(x * x) * mp.erfc(x)
    series = sum(mp.rf(0.5, k) * (-x * x) ** -k for k in range(9)) / (x * mp.sqrt(mp.pi))
    return series + (2 * mp.exp(x * x) if mp.re(x) < 0 else 0)


def erfc(x):
    return erfcx(x) * mp.exp(-x * x) if x > 0 else 2 - erfcx(-x) * mp.exp(-x * x)


def ndtr(x):
    return erfc(-x / mp.sqrt(2)) / 2


def normal_mass(a, b):
    if max(abs(a), abs(b)) < 1:
        return (mp.erf(b / mp.sqrt(2)) - mp.erf(a / mp.sqrt(2))) / 2
    return ndtr(-a) - ndtr(-b) if a > 0 else ndtr(b) - ndtr(a)


def ndtri(p):
    """Newton's method, which doubles SciPy's digits at each step."""
    if p > 0.5:
        return -ndtri(1 - p)
    with mp.workprec(200 if p < 0.1 else mp.mp.prec):
        x = mp.mpf(scipy.special.ndtri(float(p)))
        for _ in range(3):
            x -= (ndtr(x) - p) / mp.npdf(x)
        return x


def log_tail(tail, other):
    return mp.log(tail) if tail < other else mp.log1p(-other)


def owens_t(h, a):
    """Owen's series up to a slope of 1, rearranged so that no terms cancel."""
    h, side, a = abs(h), mp.sign(a), abs(a)
    if h * a > 40 or h > 40:
        return side * ndtr(-h) / 2 * (h <= 40)
    if a > 1:
        with mp.extraprec(50):
            near, far = ndtr(-h), ndtr(-h * a)
            return side * ((near + far) / 2 - near * far - owens_t(h * a, 1 / a))
    ratio, mean = a * a / (1 + a * a), h * h * (1 + a * a) / 2
    total, factor, mass, masses = 0, a / (1 + a * a), mp.exp(-mean), 0
    for k in itertools.count(1):
        masses += mass
        total += factor * masses
        if factor * masses < mp.eps * total:
            break
        factor, mass = factor * ratio * 2 * k / (2 * k + 1), mass * mean / k
    return side * total / (2 * mp.pi)


def zeta(s, q):
    """mpmath's error is small only absolutely."""
    if q < 0:
        steps = mp.ceil(-q)
        return zeta(s, q + steps) + (-1) ** int(s) * (zeta(s, 1 - q - steps) - zeta(s, 1 - q))
    with mp.workprec(250 + max(0, mp.mag(q))):
        end = q + 60
        terms = (mp.bernoulli(k) / mp.factorial(k) * mp.rf(s, k - 1) for k in range(2, 50, 2))
        rest = sum(term / end ** (2 * k + 1) for k, term in enumerate(terms))
        return sum((q + k) ** -s for k in range(60)) + end**-s * (end / (s - 1) + 0.5 + rest)


def expn(n, x):
    if x > 20 or n > 1000:
        levels = ((-k * (n + k - 1), x + n + 2 * k) for k in itertools.count(1))
        return mp.exp(-x) / _continued_fraction(x + n, levels)
    value = mp.e1(x) if n else mp.exp(-x) / x
    for k in range(1, int(n)):
        value = (mp.exp(-x) - x * value) / k
    return value


def spence(x):
    """The dilogarithm's series is quick only near zero."""
    if x > 1.5:
        return -spence(1 / x) - mp.log(x) ** 2 / 2
    if x < 0.5:
        return mp.pi**2 / 6 - mp.log(x) * mp.log1p(-x) - mp.polylog(2, x)
    return mp.polylog(2, 1 - x)
