"""Each function of `special` and `stats`, with its definition in mpmath and where to try it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp

import plax
import plax.numpy as pnp
from plax.scipy import special, stats
from tests.plax.whole_range import exact
from tests.plax.whole_range.points import Draw


class Row(NamedTuple):
    function: Callable
    definition: Callable
    # Draw -> the arguments
    point: Callable
    # The positions of arguments by which no derivative is taken.
    fixed: tuple[int, ...] = ()
    # Errors are relative to the result plus this, a function of the arguments. It is for the roots
    # of what oscillates, and for the logarithm of a density, whose roots are of no note.
    floor: Callable = lambda *args: 0
    may_give_up: bool = False


ROWS = {}


def add(name, definition, point, function=None, **options):
    ROWS[name] = Row(function or getattr(special, name), definition, point, **options)


def each(*draws):
    return lambda d: [draw(d) for draw in draws]


def off_poles(d, *roots, high=math.inf):
    x = d.one_of(d.real(high), d.real(2), d.beside(*roots, -1, -2, -7))
    return -x + 1 if x <= 0 and x == math.floor(x) else x


def log_gamma(x):
    return mp.re(mp.loggamma(x))


def log_beta(a, b):
    return log_gamma(a) + log_gamma(b) - log_gamma(a + b)


def log_choose(n, k):
    return log_gamma(n + 1) - log_gamma(k + 1) - log_gamma(n - k + 1)


def gamma_point(d):
    a = d.shape()
    return a, d.one_of(d.positive(), *[d.about(a, a**0.5, 0)] * 2)


def beta_point(d):
    a, b = d.shape(6), d.shape(6)
    x = d.about(a / (a + b), (a * b / (a + b + 1)) ** 0.5 / (a + b), 0, 1)
    return a, b, d.one_of(d.probability(), x if x < 1 else 0.5)


def close_pair(d):
    p = d.positive()
    return p, d.one_of(d.positive(), d.beside(p))


def parameter(d):
    """Of a hypergeometric function."""
    return d.one_of(d.between(-5, 5), d.between(-30, 30), d.whole(-20, 20), d.real(2.3))


def divisor(d):
    c = parameter(d)
    return 1 - c if c == math.floor(c) <= 0 else c


def gauss_point(d):
    x = d.one_of(d.between(-1, 1), d.probability(), -d.size(-2, 6))
    return parameter(d), parameter(d), divisor(d), x


REAL, POSITIVE, PROBABILITY = each(Draw.real), each(Draw.positive), each(Draw.probability)

add("gammaln", log_gamma, each(lambda d: off_poles(d, 1, 2, -2.4570247, -2.7476826, -3.1435809)))
add("loggamma", log_gamma, each(lambda d: d.one_of(d.positive(), d.beside(1, 2))))
add("gamma", mp.gamma, each(lambda d: off_poles(d, 34, -30, 170, high=3)))
add("gammasgn", lambda x: mp.sign(mp.gamma(x)), each(off_poles))
add("factorial", mp.factorial, each(lambda d: d.positive(3)))
add(
    "digamma",
    lambda x: mp.digamma(1 - x) - mp.pi / mp.tan(mp.pi * x) if x < 0 else mp.digamma(x),
    each(lambda d: off_poles(d, 1.4616321, -0.504083, -1.5734985)),
    floor=lambda x: 0.1 * (x < -2),
)
add(
    "polygamma",
    lambda n, x: (-1) ** (n + 1) * mp.factorial(n) * exact.zeta(n + 1, x),
    each(lambda d: d.one_of(d.whole(1, 4), d.whole(1, 60)), off_poles),
    fixed=(0,),
    floor=lambda n, x: mp.factorial(n) * 2**n * (x < 0) / 10,
)
add("zeta", exact.zeta, each(lambda d: 1 + d.size(-5, 2), Draw.positive))
add(
    "multigammaln",
    lambda a: 1.5 * mp.log(mp.pi) + sum(log_gamma(a - k / 2) for k in range(3)),
    each(lambda d: 1 + d.size(-5)),
    lambda a: special.multigammaln(a, 3),
)
add(
    "betaln",
    log_beta,
    each(*[lambda d: d.one_of(d.positive(), d.beside(1))] * 2),
    floor=lambda a, b: 0.1,
)
# Beside a pole, the slope by a tiny second shape is a difference of two poles, good to ten digits.
add("beta", mp.beta, each(lambda d: d.one_of(d.positive(), -d.between(0, 9)), Draw.positive))
add("poch", mp.rf, each(lambda d: off_poles(d, 1), lambda d: d.real(2) * 1.1))
add("comb", mp.binomial, lambda d: ((k := d.count(2)) + 1 + d.count(9), k + 1))
add("gammainc", lambda *x: exact.gamma_tails(*x)[0], gamma_point)
add("gammaincc", lambda *x: exact.gamma_tails(*x)[1], gamma_point)
add("betainc", lambda *x: exact.beta_tails(*x)[0], beta_point)
add("betaincc", lambda *x: exact.beta_tails(*x)[1], beta_point)

add("erf", lambda x: mp.erf(x) if abs(x) < 99 else mp.sign(x), REAL)
add("erfc", exact.erfc, REAL)
add("erfcx", exact.erfcx, REAL)
add("erfinv", mp.erfinv, each(lambda d: d.signed(d.probability())))
add("ndtr", exact.ndtr, REAL)
add("log_ndtr", lambda x: exact.log_tail(exact.ndtr(x), exact.ndtr(-x)), REAL)
add("ndtri", exact.ndtri, PROBABILITY)
add("dawsn", lambda x: x * mp.hyp1f1(1, 1.5, -x * x), REAL)
add("owens_t", exact.owens_t, each(Draw.real, Draw.real))
add("fresnel sine", mp.fresnels, each(lambda d: d.real(9)), lambda x: special.fresnel(x)[0])
add("fresnel cosine", mp.fresnelc, each(lambda d: d.real(9)), lambda x: special.fresnel(x)[1])
add("sici sine", mp.si, REAL, lambda x: special.sici(x)[0])
add("sici cosine", mp.ci, POSITIVE, lambda x: special.sici(x)[1], floor=lambda x: 0.1 / (1 + x))
add("exp1", mp.e1, POSITIVE)
add("expi", mp.ei, each(lambda d: d.one_of(d.real(), d.beside(0.37250741))))
add("expn", exact.expn, each(Draw.count, Draw.positive), fixed=(0,))
add("spence", exact.spence, each(lambda d: d.one_of(d.positive(), d.beside(1))))

for order in (0, 1):
    add(f"i{order}", lambda x, n=order: mp.besseli(n, x), each(lambda d: d.real(3)))
    add(f"i{order}e", lambda x, n=order: mp.besseli(n, x) * mp.exp(-abs(x)), REAL)
for order in (0, 3, 70):
    add(
        f"bessel_jn of order {order}",
        lambda x, n=order: mp.besselj(n, abs(x)) * mp.sign(x) ** n,
        each(lambda d: d.one_of(d.real(), d.between(0, 100))),
        lambda x, n=order: special.bessel_jn(x, v=n)[n],
        floor=lambda x, n=order: 0.1 * (abs(x) > n) / mp.sqrt(1 + abs(x)),
    )
add(
    "hyp1f1",
    lambda *x: mp.hyp1f1(*x, zeroprec=3000),
    each(parameter, divisor, lambda d: d.one_of(d.between(-60, 60), d.real(4))),
    may_give_up=True,
)
add("hyp2f1", lambda *x: mp.hyp2f1(*x, zeroprec=3000), gauss_point, may_give_up=True)

add("expit", lambda x: 1 / (1 + mp.exp(-x)), REAL)
add("logit", lambda p: mp.log(p / (1 - p)), PROBABILITY)
add("entr", lambda x: -x * mp.log(x), each(lambda d: d.one_of(d.positive(), d.beside(1))))
add("xlogy", lambda x, y: x * mp.log(y), each(Draw.real, Draw.positive))
add(
    "xlog1py",
    lambda x, y: x * mp.log1p(y),
    each(Draw.real, lambda d: d.one_of(d.positive(), -d.probability())),
)
add("rel_entr", lambda p, q: p * mp.log(p / q), close_pair)
add("kl_div", lambda p, q: p * mp.log(p / q) - p + q, close_pair)
add("boxcox", lambda x, k: mp.powm1(x, k) / k, each(Draw.positive, lambda d: d.real(2)))
add(
    "boxcox1p", lambda x, k: mp.expm1(k * mp.log1p(x)) / k, each(Draw.positive, lambda d: d.real(2))
)

add("complex gamma", mp.gamma, each(lambda d: d.complex(2)), special.gamma)
add("complex loggamma", mp.loggamma, each(lambda d: d.complex(30)), special.loggamma)
add("complex erfcx", exact.erfcx, each(Draw.complex), special.erfcx)
add("wofz", lambda z: exact.erfcx(-1j * z), each(Draw.complex))


def family(name, point, log_density, tails=None, quantile=None, fixed=()):
    """`tails` gives the lower and the upper, and `quantile` takes both."""
    module = getattr(stats, name)
    density = "pmf" if fixed else "pdf"
    definitions = {
        f"log{density}": log_density,
        density: lambda *x: exact.exp(log_density(*x)),
        "cdf": lambda *x: tails(*x)[0],
        "sf": lambda *x: tails(*x)[1],
        "logcdf": lambda *x: exact.log_tail(*tails(*x)),
        "logsf": lambda *x: exact.log_tail(*tails(*x)[::-1]),
        "ppf": lambda q, *shapes: quantile(q, 1 - q, *shapes),
        "isf": lambda q, *shapes: quantile(1 - q, q, *shapes),
    }
    for key in sorted({*module.__all__} & {*definitions}):
        row = Row(getattr(module, key), definitions[key], point, fixed)
        if key in ("ppf", "isf"):
            row = row._replace(point=lambda d: (d.probability(), *point(d)[1:]))
        if key == f"log{density}" or (name.startswith("gumbel") and key in ("ppf", "isf")):
            row = row._replace(floor=lambda *args: 1)
        ROWS[f"{name}.{key}"] = row


def symmetric(x, far_tail):
    return (far_tail, 1 - far_tail) if x < 0 else (1 - far_tail, far_tail)


def from_log_sf(logarithm):
    return -mp.expm1(logarithm), exact.exp(logarithm)


def log_normal(x):
    return -(x * x + mp.log(2 * mp.pi)) / 2


def log_gamma_density(x, a):
    return (a - 1) * mp.log(x) - x - log_gamma(a)


def log_trials(k, j, p):
    return k * mp.log(p) + j * mp.log1p(-p)


def interval_point(d):
    a = d.real(4)
    b = d.rounded(a + d.one_of(d.size(-2, 2), (abs(a) + 1e-9) * d.size(2 - d.digits, 0)))
    reach = d.one_of(b - a, min(b - a, 1 / abs(a))) * d.between(0.1, 0.9)
    x = d.one_of(a + reach, b - reach)
    return (x, a, b) if a < x < b else interval_point(d)


def power_point(d):
    beta = d.size(-1.5, 2)
    return d.signed(d.one_of(d.size(-9, 1), d.size(-1, 3) ** min(1 / beta, 9))), beta


def binomial_point(d):
    n, p = d.count() + 1, d.probability()
    return d.one_of(d.whole(0, n), round(d.about(n * p, (n * p * (1 - p)) ** 0.5, 0, n))), n, p


def beta_binomial_point(d):
    n, a, b = d.count() + 1, d.shape(), d.shape()
    k = d.about(n * a / (a + b), (n * a * b) ** 0.5 / (a + b), 0, n)
    return d.one_of(d.whole(0, n), round(k)), n, a, b


def failures_point(d):
    n, p = d.shape(), d.one_of(d.between(0, 1), d.size(-5, 0), 1 - d.size(-5, 0))
    return d.one_of(d.count(), round(d.about(n * (1 - p) / p, (n * (1 - p)) ** 0.5 / p, 0))), n, p


def poisson_point(d):
    k = d.count()
    return k, d.one_of(d.positive(), d.about(k + 1, (k + 1) ** 0.5, 0))


family(
    "norm",
    REAL,
    log_normal,
    lambda x: (exact.ndtr(x), exact.ndtr(-x)),
    lambda p, q: exact.ndtri(p) if p < q else -exact.ndtri(q),
)
family(
    "truncnorm",
    interval_point,
    lambda x, a, b: log_normal(x) - mp.log(exact.normal_mass(a, b)),
    lambda x, a, b: [
        exact.normal_mass(*ends) / exact.normal_mass(a, b) for ends in ((a, x), (x, b))
    ],
)
family(
    "gennorm",
    power_point,
    lambda x, beta: -(abs(x) ** beta) - mp.log(2) - log_gamma(1 + 1 / beta),
    lambda x, beta: symmetric(x, exact.gamma_tails(1 / beta, abs(x) ** beta)[1] / 2),
)
family("uniform", PROBABILITY, lambda x: 0 * x, lambda x: (x, 1 - x), lambda p, q: p)
family("expon", POSITIVE, lambda x: -x, lambda x: from_log_sf(-x), lambda p, q: -mp.log(q))
family(
    "gamma", lambda d: gamma_point(d)[::-1], log_gamma_density, lambda x, a: exact.gamma_tails(a, x)
)
family(
    "chi2",
    lambda d: [2 * x for x in gamma_point(d)[::-1]],
    lambda x, df: log_gamma_density(x / 2, df / 2) - mp.log(2),
    lambda x, df: exact.gamma_tails(df / 2, x / 2),
)
family(
    "beta",
    lambda d: ((point := beta_point(d))[2], *point[:2]),
    lambda x, a, b: log_trials(a - 1, b - 1, x) - log_beta(a, b),
    lambda x, a, b: exact.beta_tails(a, b, x),
)
family(
    "t",
    each(Draw.real, lambda d: d.shape(20)),
    lambda x, df: (
        -(df + 1) / 2 * mp.log1p(x * x / df) - mp.log(df) / 2 - log_beta(df / 2, mp.mpf(0.5))
    ),
)
family(
    "laplace",
    REAL,
    lambda x: -abs(x) - mp.log(2),
    lambda x: symmetric(x, mp.exp(-abs(x)) / 2),
    lambda p, q: mp.log(2 * p) if p < q else -mp.log(2 * q),
)
family(
    "logistic",
    REAL,
    lambda x: -2 * mp.log(2 * mp.cosh(x / 2)),
    lambda x: symmetric(x, 1 / (1 + mp.exp(abs(x)))),
    lambda p, q: mp.log(p / q),
)
family(
    "cauchy",
    REAL,
    lambda x: -mp.log(mp.pi * (1 + x * x)),
    lambda x: symmetric(x, mp.atan(1 / abs(x)) / mp.pi),
    lambda p, q: -mp.cospi(p) / mp.sinpi(p),
)
family(
    "pareto",
    each(lambda d: 1 + d.one_of(d.size(-5, 1), d.size(0)), Draw.shape),
    lambda x, b: mp.log(b) - (b + 1) * mp.log(x),
    lambda x, b: from_log_sf(-b * mp.log(x)),
    lambda p, q, b: q ** (-1 / b),
)
family(
    "gumbel_r",
    each(lambda d: d.real(2.8)),
    lambda x: -x - mp.exp(-x),
    lambda x: from_log_sf(-mp.exp(-x))[::-1],
    lambda p, q: -mp.log(-mp.log(p)),
)
family(
    "gumbel_l",
    each(lambda d: d.real(2.8)),
    lambda x: x - mp.exp(x),
    lambda x: from_log_sf(-mp.exp(x)),
    lambda p, q: mp.log(-mp.log(q)),
)
family(
    "vonmises",
    each(lambda d: d.real(1), lambda d: d.shape(12)),
    lambda x, kappa: kappa * mp.cos(x) - mp.log(2 * mp.pi * mp.besseli(0, kappa)),
)
family(
    "wrapcauchy",
    each(lambda d: 6.28 * d.probability(), Draw.probability),
    lambda x, c: mp.log((1 - c * c) / (1 + c * c - 2 * c * mp.cos(x)) / (2 * mp.pi)),
)

family(
    "bernoulli",
    each(lambda d: d.whole(0, 1), Draw.probability),
    lambda k, p: log_trials(k, 1 - k, p),
    lambda k, p: (mp.mpf(1), mp.mpf(0)) if k else (1 - p, p),
    fixed=(0,),
)
del ROWS["bernoulli.ppf"]
family(
    "binom",
    binomial_point,
    lambda k, n, p: log_choose(n, k) + log_trials(k, n - k, p),
    fixed=(0, 1),
)
family(
    "betabinom",
    beta_binomial_point,
    lambda k, n, a, b: log_choose(n, k) + log_beta(k + a, n - k + b) - log_beta(a, b),
    fixed=(0, 1),
)
family(
    "nbinom",
    failures_point,
    lambda k, n, p: log_choose(k + n - 1, k) + log_trials(n, k, p),
    fixed=(0,),
)
family(
    "geom",
    each(lambda d: 1 + d.count(), Draw.probability),
    lambda k, p: log_trials(1, k - 1, p),
    lambda k, p: from_log_sf(k * mp.log1p(-p)),
    fixed=(0,),
)
family(
    "poisson",
    poisson_point,
    lambda k, mu: log_gamma_density(mu, k + 1),
    lambda k, mu: exact.gamma_tails(k + 1, mu)[::-1],
    fixed=(0,),
)


def poisson_entropy(mu):
    logs = [log_gamma_density(mu, mp.mpf(k + 1)) for k in range(int(2 * mu) + 90)]
    return -sum(x * mp.exp(x) for x in logs)


def simplex_point(d):
    """Shares that sum to 1 exactly, and three counts or shapes that they nearly fit."""
    shares = [(a := d.whole(1, 500) / 1024), (b := d.whole(1, 500) / 1024), 1 - a - b]
    total = d.size(0, 6.5)
    return *shares[:2], *(1 + round(d.about(total * p, (total * p) ** 0.5, 0, 4e6)) for p in shares)


def simplex_floor(p, q, *counts):
    """An error in the last place of a share moves the result by about the root of the total."""
    return 1 + mp.sqrt(sum(counts)) / 20


def log_multinomial(p, q, *counts):
    terms = (
        k * mp.log(x) - log_gamma(k + 1) for k, x in zip(counts, (p, q, 1 - p - q), strict=True)
    )
    return log_gamma(sum(counts) + 1) + sum(terms)


def multinomial(p, q, *counts):
    return stats.multinomial.logpmf(
        pnp.stack(counts, -1), sum(counts), pnp.stack([p, q, 1 - p - q], -1)
    )


def dirichlet(p, q, *shapes):
    return plax.vmap(stats.dirichlet.logpdf)(pnp.stack([p, q], -1), pnp.stack(shapes, -1))


add("poisson.entropy", poisson_entropy, each(lambda d: d.positive(2.2)), stats.poisson.entropy)
add(
    "multinomial.logpmf",
    log_multinomial,
    simplex_point,
    multinomial,
    fixed=(2, 3, 4),
    floor=simplex_floor,
)
add(
    "dirichlet.logpdf",
    lambda p, q, *a: (
        log_multinomial(p, q, *(x - 1 for x in a)) + mp.log((sum(a) - 1) * (sum(a) - 2))
    ),
    simplex_point,
    dirichlet,
    fixed=(0, 1),
    floor=simplex_floor,
)
