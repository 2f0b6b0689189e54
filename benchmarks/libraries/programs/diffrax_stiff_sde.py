"""Diffrax in 64 bits: an implicit solver on a stiff problem, BacksolveAdjoint, and an SDE."""

import json

import diffrax
import jax
import jax.numpy as jnp

jax.config.update("jax_enable_x64", True)
controller = diffrax.PIDController(rtol=1e-7, atol=1e-9)

stiff = diffrax.ODETerm(lambda t, y, _: jnp.array([-500 * (y[0] - jnp.cos(y[1])), y[0]]))
end = diffrax.diffeqsolve(
    stiff, diffrax.Kvaerno3(), 0.0, 1.0, 1e-3, jnp.zeros(2), stepsize_controller=controller
).ys[0]


def decayed(rate):
    term = diffrax.ODETerm(lambda t, y, rate: -rate * y)
    options = {"stepsize_controller": controller, "adjoint": diffrax.BacksolveAdjoint()}
    return diffrax.diffeqsolve(term, diffrax.Bosh3(), 0.0, 1.0, 0.1, 2.0, rate, **options).ys[0]


noise = diffrax.VirtualBrownianTree(0.0, 1.0, 1e-2, (), jax.random.key(0))
terms = diffrax.MultiTerm(
    diffrax.ODETerm(lambda t, y, _: -y), diffrax.ControlTerm(lambda t, y, _: 0.3 * y, noise)
)
noisy = diffrax.diffeqsolve(terms, diffrax.Euler(), 0.0, 1.0, 0.05, 1.0).ys[0]
print(json.dumps([float(v) for v in (*end, *jax.value_and_grad(decayed)(0.7), noisy)]))
