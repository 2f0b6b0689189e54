"""Special functions. Their accuracy and their edges are in tests/plax/test_special.py."""

from plax.scipy import special, stats
from tests.txpr.cases.table import calls, case

for name in "lgamma digamma bessel_i0e bessel_i1e".split():
    calls(name, "f32[2,3] 0.2 30")
calls("lgamma", "bf16[3] 0.2 9")
calls("digamma", "f16[3] -2.9 -2.1")
case("polygamma", lambda lax, x: lax.polygamma(2.0, x), "f64[4] 0.5 9")
case("zeta", lambda lax, q: lax.zeta(2.5, q), "f64[3] 0.5 9")
calls("igamma", "f32[4] 0.5 6", "f32[4] 0.5 6", like_jax=False)


def beyond_lax(name, *specs, fixed=()):
    """Leading arguments are `fixed` where their derivatives would take long to compile."""

    def function(lax, *args):
        return getattr(special, name)(*fixed, *args)

    case(name, function, *specs, like_jax=False)


beyond_lax("gamma", "f32[4] 0.2 12")
beyond_lax("betaln", "f32[4] 0.2 12", "f32[4] 4 20")
beyond_lax("erfcx", "f32[4] -1 9")
beyond_lax("ndtri", "f32[4] 0.01 0.9")
beyond_lax("expi", "f32[4] 0.5 3")
beyond_lax("expn", "f32[4] 0.5 3", fixed=[1])
beyond_lax("gammaincc", "f32[4] 0.5 6", fixed=[2.5])
beyond_lax("betainc", "f32[4] 0.1 0.9", fixed=[2.5, 1.5])
beyond_lax("betaincc", "f32[4] 0.1 0.9", fixed=[2.5, 1.5])
beyond_lax("hyp1f1", "f32[4]", fixed=[0.5, 1.5])
beyond_lax("hyp2f1", "f32[4] -0.2 0.2", fixed=[0.5, 1, 1.5])
calls("random_gamma_grad", "f32[4] 0.5 6", "f32[4] 0.5 6", like_jax=False, is_smooth=False)


def in_stats(name, *specs, fixed=()):
    """The primitives behind a distribution's function, whose shapes may be `fixed`."""
    family, key = name.split(".")

    def function(lax, *args):
        return getattr(getattr(stats, family), key)(*args, *fixed)

    case(name, function, *specs, like_jax=False)


in_stats("gamma.logpdf", "f32[4] 5 15", "f32[4] 5 15")
in_stats("beta.logpdf", "f32[4] 0.2 0.8", fixed=[9, 12])
in_stats("t.logpdf", "f32[4]", fixed=[30])
in_stats("binom.logpmf", "f32[4] 5 15", fixed=[30, 0.3])
in_stats("betabinom.logpmf", "f32[4] 5 15", fixed=[30, 2, 3])
case("poisson.logpmf", lambda lax, mu: stats.poisson.logpmf(9, mu), "f32[4] 5 15", like_jax=False)
for key in ("logcdf", "logsf"):
    in_stats(f"gamma.{key}", "f32[4] 0.5 6", fixed=[2.5])
    in_stats(f"beta.{key}", "f32[4] 0.1 0.9", fixed=[2.5, 1.5])
beyond_lax("poch", "f64[4] 0.5 12", fixed=[2.5])
