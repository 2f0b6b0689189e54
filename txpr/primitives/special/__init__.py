"""Special functions."""

from txpr.primitives.special import (  # noqa: F401
    bessel,
    densities,
    gamma,
    hypergeometric,
    incomplete_beta,
    incomplete_gamma,
    integrals,
    log_gamma,
    normal,
    zeta,
)
