"""Special functions. Equation numbers are those of NIST's Digital Library (DLMF)."""

from txpr.primitives.special import bessel, gamma, incomplete, normal, zeta  # noqa: F401
