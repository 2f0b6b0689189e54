"""Continuous distributions of one variable."""

import math
from typing import Any

from plax import lax
from plax import numpy as xp
from plax._core.array import Array
from plax.scipy._elementwise import primitive
from plax.scipy.special import betainc, betaincc, gammainc, gammaincc, log_ndtr, logit, ndtr, ndtri
from plax.scipy.stats._description import Description
from plax.scipy.stats._families import INF, continuous, mirrored
from plax.scipy.stats._normal_mass import log_density_ratio, log_scaled_mass, peak

__all__ = [
    "beta", "cauchy", "chi2", "expon", "gamma", "gennorm", "gumbel_l", "gumbel_r", "laplace",
    "logistic", "norm", "pareto", "t", "truncnorm", "uniform", "vonmises", "wrapcauchy",
]  # fmt: skip

_LOG_2, _LOG_PI, _LOG_2PI = math.log(2), math.log(math.pi), math.log(2 * math.pi)


def _log1mexp(x: Array) -> Array:
    """`log(1 - exp(x))`."""
    return xp.where(x > -_LOG_2, lax.log(-lax.expm1(x)), lax.log1p(-lax.exp(x)))


def _log1p_square(x: Array) -> Array:
    """`log(1 + x**2)`, where the square may overflow."""
    return xp.where(abs(x) > 1e9, 2 * lax.log(abs(x)), lax.log1p(x * x))


def _normal_logpdf(x: Array) -> Array:
    return -0.5 * (x * x + _LOG_2PI)


norm = continuous(
    "norm",
    Description(
        "the normal distribution",
        "f(z) = exp(-z**2 / 2) / sqrt(2 pi)",
        loc="The mean.",
        scale="The standard deviation.",
        examples={
            "logpdf": """
            >>> from plax.scipy.stats import norm
            >>> print(f"{norm.logpdf(1.0, loc=1.0, scale=2.0):.4f}")
            -1.6121
            """
        },
    ),
    is_symmetric=True,
    logpdf=_normal_logpdf,
    cdf=ndtr,
    logcdf=log_ndtr,
    ppf=ndtri,
)


def _truncnorm_logpdf(x: Array, a: Array, b: Array) -> Array:
    return log_density_ratio(x, peak(a, b)) - log_scaled_mass(a, b)


def _truncnorm_logcdf(x: Array, a: Array, b: Array) -> Array:
    whole, top = log_scaled_mass(a, b), peak(a, b)
    below, above = (
        log_density_ratio(peak(*ends), top) + (log_scaled_mass(*ends) - whole)
        for ends in ((a, x), (x, b))
    )
    return xp.where(below < above, below, lax.log1p(-lax.exp(above)))


truncnorm = continuous(
    "truncnorm",
    Description(
        "the truncated normal distribution",
        "f(z) = exp(-z**2 / 2) / sqrt(2 pi) / (ndtr(b) - ndtr(a)),  for a <= z <= b",
        {
            "a": "The lower bound, in units of `scale` from `loc`. It may be -inf.",
            "b": "The upper bound, in the same units. It is above `a`, and may be inf.",
        },
        loc="The mean before truncation.",
        scale="The standard deviation before truncation.",
    ),
    support=lambda a, b: (a, b),
    is_valid=lambda a, b: a < b,
    logpdf=_truncnorm_logpdf,
    logcdf=_truncnorm_logcdf,
    logsf=lambda x, a, b: _truncnorm_logcdf(-x, -b, -a),
)


def _from_tails(x: Array, both_tails: Array) -> Array:
    """A symmetric distribution's `cdf`, given the probability of being further out than `x`."""
    return xp.where(x < 0, 0.5 * both_tails, 1 - 0.5 * both_tails)


def _gennorm_cdf(x: Array, beta: Array, is_log: bool) -> Array:
    """The `cdf`, or its logarithm."""
    power = abs(x) ** beta
    # Where the power vanishes, the chain rule would multiply its zero slope by an infinite one.
    near = 0.5 + 0.5 * x * lax.exp(-lax.lgamma(1 + 1 / beta))
    is_near = (power < 1e-17) | xp.isnan(x)
    if not is_log:
        return xp.where(is_near, near, _from_tails(x, gammaincc(1 / beta, power)))
    log_tail = primitive("log_igammac", 1 / beta, power) - _LOG_2
    return xp.where(
        is_near, lax.log(near), xp.where(x < 0, log_tail, lax.log1p(-lax.exp(log_tail)))
    )


gennorm = continuous(
    "gennorm",
    Description(
        "the generalised normal distribution",
        "f(z) = beta / (2 gamma(1 / beta)) exp(-abs(z)**beta)",
        {"beta": "The positive exponent. 1 gives a Laplace distribution, and 2 a normal one."},
        loc="The mean.",
        scale="The factor by which the distribution is stretched.",
    ),
    is_symmetric=True,
    logpdf=lambda x, beta: -(abs(x) ** beta) - (_LOG_2 + lax.lgamma(1 + 1 / beta)),
    cdf=lambda x, beta: _gennorm_cdf(x, beta, is_log=False),
    logcdf=lambda x, beta: _gennorm_cdf(x, beta, is_log=True),
)

uniform = continuous(
    "uniform",
    Description(
        "the uniform distribution",
        "f(z) = 1,  for 0 <= z <= 1",
        loc="The lower end of the interval.",
        scale="The interval's width, and not its upper end.",
    ),
    support=lambda: (0, 1),
    logpdf=lambda x: xp.where(xp.isnan(x), x, 0),
    cdf=lambda x: x,
    sf=lambda x: 1 - x,
    ppf=lambda q: q,
    isf=lambda q: 1 - q,
)

expon = continuous(
    "expon",
    Description(
        "the exponential distribution",
        "f(z) = exp(-z),  for z >= 0",
        loc="The lower end of the support.",
        scale="The mean distance from `loc`, which is one over the rate.",
    ),
    support=lambda: (0, INF),
    logpdf=lambda x: -x,
    logsf=lambda x: -x,
    ppf=lambda q: -lax.log1p(-q),
    isf=lambda q: -lax.log(q),
)


gamma = continuous(
    "gamma",
    Description(
        "the gamma distribution",
        "f(z) = z**(a - 1) exp(-z) / gamma(a),  for z >= 0",
        {"a": "The positive shape. The mean is `loc + a * scale`."},
        loc="The lower end of the support.",
        scale="One over the rate.",
    ),
    support=lambda a: (0, INF),
    logpdf=lambda x, a: primitive("log_gamma_density", a, x),
    cdf=lambda x, a: gammainc(a, x),
    sf=lambda x, a: gammaincc(a, x),
    logcdf=lambda x, a: primitive("log_igamma", a, x),
    logsf=lambda x, a: primitive("log_igammac", a, x),
)

chi2 = continuous(
    "chi2",
    Description(
        "the chi-squared distribution",
        "f(z) = z**(df / 2 - 1) exp(-z / 2) / (2**(df / 2) gamma(df / 2)),  for z >= 0",
        {"df": "The degrees of freedom, positive and not necessarily whole."},
        loc="The lower end of the support.",
        scale="The factor by which the distribution is stretched.",
    ),
    support=lambda df: (0, INF),
    logpdf=lambda x, df: primitive("log_gamma_density", df / 2, x / 2) - _LOG_2,
    cdf=lambda x, df: gammainc(df / 2, x / 2),
    sf=lambda x, df: gammaincc(df / 2, x / 2),
    logcdf=lambda x, df: primitive("log_igamma", df / 2, x / 2),
    logsf=lambda x, df: primitive("log_igammac", df / 2, x / 2),
)

beta = continuous(
    "beta",
    Description(
        "the beta distribution",
        "f(z) = z**(a - 1) (1 - z)**(b - 1) / beta(a, b),  for 0 <= z <= 1",
        {
            "a": "The positive shape that draws the mass towards the upper end.",
            "b": "The positive shape that draws the mass towards the lower end.",
        },
        loc="The lower end of the support.",
        scale="The width of the support.",
    ),
    support=lambda a, b: (0, 1),
    logpdf=lambda x, a, b: primitive("log_beta_density", a, b, x),
    cdf=lambda x, a, b: betainc(a, b, x),
    sf=lambda x, a, b: betaincc(a, b, x),
    logcdf=lambda x, a, b: primitive("log_betainc", a, b, x),
    logsf=lambda x, a, b: primitive("log_betaincc", a, b, x),
)


def _t_logpdf(x: Array, df: Array) -> Array:
    return xp.where(df == INF, _normal_logpdf(x), primitive("log_t_density", df, x))


t = continuous(
    "t",
    Description(
        "Student's t distribution",
        "f(z) = (1 + z**2 / df)**(-(df + 1) / 2) / (sqrt(df) beta(1 / 2, df / 2))",
        {"df": "The positive degrees of freedom. Infinity gives the normal distribution."},
        loc="The median.",
        scale="The factor by which the distribution is stretched.",
    ),
    logpdf=_t_logpdf,
)

laplace = continuous(
    "laplace",
    Description(
        "the Laplace distribution",
        "f(z) = exp(-abs(z)) / 2",
        loc="The mean.",
        scale="The mean distance from `loc`.",
    ),
    is_symmetric=True,
    logpdf=lambda x: -abs(x) - _LOG_2,
    cdf=lambda x: _from_tails(x, lax.exp(-abs(x))),
    logcdf=lambda x: xp.where(x < 0, x - _LOG_2, lax.log1p(-0.5 * lax.exp(-x))),
    ppf=lambda q: xp.where(q > 0.5, -lax.log(2 - 2 * q), lax.log(2 * q)),
)

logistic = continuous(
    "logistic",
    Description(
        "the logistic distribution",
        "f(z) = exp(-z) / (1 + exp(-z))**2",
        loc="The mean.",
        scale="The standard deviation times `sqrt(3) / pi`.",
    ),
    is_symmetric=True,
    probability="x",
    logpdf=lambda x: -abs(x) - 2 * lax.log1p(lax.exp(-abs(x))),
    cdf=lax.logistic,
    logcdf=lambda x: -xp.logaddexp(-x, 0),
    ppf=logit,
)


def _cauchy_ppf(q: Array) -> Array:
    tails = xp.where(q < 0.5, -1 / lax.tan(math.pi * q), 1 / lax.tan(math.pi * (1 - q)))
    return xp.where(abs(q - 0.5) < 0.25, lax.tan(math.pi * (q - 0.5)), tails)


def _cauchy_logcdf(x: Array) -> Array:
    # Far out, the slope of the tail itself underflows.
    size = xp.where(x < 0, -x, x)
    tail = xp.arctan2(1, size) / math.pi
    log_tail = xp.where(size > 1e9, -lax.log(size) - _LOG_PI, lax.log(tail))
    return xp.where(x < 0, log_tail, lax.log1p(-tail))


cauchy = continuous(
    "cauchy",
    Description(
        "the Cauchy distribution",
        "f(z) = 1 / (pi (1 + z**2))",
        loc="The median.",
        scale="The distance from the median to each quartile.",
    ),
    is_symmetric=True,
    logpdf=lambda x: -_log1p_square(x) - _LOG_PI,
    cdf=lambda x: xp.arctan2(1, -x) / math.pi,
    logcdf=_cauchy_logcdf,
    ppf=_cauchy_ppf,
)

pareto = continuous(
    "pareto",
    Description(
        "the Pareto distribution",
        "f(z) = b / z**(b + 1),  for z >= 1",
        {"b": "The positive tail index. The lower it is, the heavier the tail."},
        loc="A shift: the support starts at `loc + scale`.",
        scale="The least value, before that shift.",
    ),
    support=lambda b: (1, INF),
    logpdf=lambda x, b: lax.log(b) - (b + 1) * lax.log(x),
    logsf=lambda x, b: -b * lax.log(x),
    ppf=lambda q, b: lax.exp(-lax.log1p(-q) / b),
    isf=lambda q, b: lax.exp(-lax.log(q) / b),
)

_GUMBEL: dict[str, Any] = {
    "logpdf": lambda x: xp.where(x == -INF, x, -x - lax.exp(-x)),
    "logcdf": lambda x: -lax.exp(-x),
    "logsf": lambda x: xp.where(x > 40, -x, _log1mexp(-lax.exp(-xp.maximum(x, -7)))),
    "ppf": lambda p: -lax.log(-lax.log(p)),
    "isf": lambda p: -lax.log(-lax.log1p(-p)),
}
gumbel_r = continuous(
    "gumbel_r",
    Description(
        "the Gumbel distribution of a maximum",
        "f(z) = exp(-z - exp(-z))",
        loc="The mode.",
        scale="The standard deviation times `sqrt(6) / pi`.",
    ),
    probability="p",
    **_GUMBEL,
)

_MIRRORED_GUMBEL: dict[str, Any] = mirrored(_GUMBEL)
gumbel_l = continuous(
    "gumbel_l",
    Description(
        "the Gumbel distribution of a minimum",
        "f(z) = exp(z - exp(z))",
        loc="The mode.",
        scale="The standard deviation times `sqrt(6) / pi`.",
    ),
    probability="p",
    **_MIRRORED_GUMBEL,
)


def _vonmises_logpdf(x: Array, kappa: Array) -> Array:
    # At 0 the scaled Bessel function has a kink, and its slope from above is wanted.
    log_i0e = xp.where(kappa == 0, kappa * (kappa / 4 - 1), lax.log(lax.bessel_i0e(kappa)))
    return -2 * kappa * lax.sin(x / 2) ** 2 - (log_i0e + _LOG_2PI)


vonmises = continuous(
    "vonmises",
    Description(
        "the von Mises distribution",
        "f(z) = exp(kappa cos(z)) / (2 pi i0(kappa))",
        {"kappa": "The concentration, from 0 up. At 0 all angles are equally likely."},
        loc="The mean angle, in radians.",
        scale="The period divided by `2 pi`.",
        note="It repeats along the whole line, and integrates to 1 over each period.",
    ),
    is_valid=lambda kappa: kappa >= 0,
    logpdf=_vonmises_logpdf,
)

wrapcauchy = continuous(
    "wrapcauchy",
    Description(
        "the wrapped Cauchy distribution",
        "f(z) = (1 - c**2) / (2 pi (1 + c**2 - 2 c cos(z))),  for 0 <= z <= 2 pi",
        {"c": "The concentration at the two ends, strictly between 0 and 1."},
        loc="The lower end of the support.",
        scale="The width of the support divided by `2 pi`.",
    ),
    support=lambda c: (0, 2 * math.pi),
    is_valid=lambda c: (c > 0) & (c < 1),
    logpdf=lambda x, c: (
        lax.log((1 - c) * (1 + c) / ((1 - c) ** 2 + 4 * c * lax.sin(x / 2) ** 2)) - _LOG_2PI
    ),
)
