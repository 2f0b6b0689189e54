"""Special functions."""

from plax.scipy import special
from tests.txpr.cases.table import calls, case

for name in "lgamma digamma bessel_i0e bessel_i1e".split():
    calls(name, "f32[2,3] 0.2 30")
    calls(name, "f64[3] -2.9 -2.1")
calls("lgamma", "bf16[3] 0.2 9")
calls("digamma", "f16[3] 0.2 9")
case("polygamma", lambda lax, x: lax.polygamma(2.0, x), "f64[4] 0.5 9")
calls("zeta", "f32[3] 1.5 5", "f32[3] 0.5 9", like_jax=False)
for name in "igamma igammac".split():
    calls(name, "f32[4] 0.5 6", "f32[4] 0.5 6")
for name in "igamma_grad_a random_gamma_grad".split():
    # Their second derivatives are third derivatives of a loop, which take long to compile.
    calls(name, "f32[4] 0.5 6", "f32[4] 0.5 6", is_smooth=False)


def beyond_lax(name, *specs, **flags):
    case(name, lambda lax, *args: getattr(special, name)(*args), *specs, like_jax=False, **flags)


beyond_lax("gamma", "f32[4] 0.2 12")
beyond_lax("betaln", "f32[4] 0.2 12", "f32[4] 4 20")
beyond_lax("erfcx", "f32[4] -1 9")
beyond_lax("ndtri", "f32[4] 0.01 0.9")
