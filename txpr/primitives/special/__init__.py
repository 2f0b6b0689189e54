"""Special functions."""

from txpr.primitives.special import (  # noqa: F401
    bessel,
    gamma,
    hypergeometric,
    incomplete_beta,
    incomplete_gamma,
    integrals,
    normal,
    zeta,
)
