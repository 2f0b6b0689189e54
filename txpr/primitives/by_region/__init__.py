"""Reducing, scattering and sorting by any function of scalars, which is a region."""

from txpr.primitives.by_region import reduce, scatter, sort  # noqa: F401
