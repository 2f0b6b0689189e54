"""Special functions. Equation numbers are those of NIST's Digital Library (DLMF)."""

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
