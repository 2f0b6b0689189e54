"""Diffrax: a neural ODE trained through Tsit5 with adaptive steps, under vmap."""

import json

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import optax

times = jnp.linspace(0.0, 2.0, 6)
starts = jnp.array([[1.0, 0.0], [0.0, -0.5], [0.3, 0.8]])
rotated = (starts[:, :1] + 1j * starts[:, 1:]) * jnp.exp(1j * times)
targets = jnp.stack([rotated.real, rotated.imag], -1)


def path(field, start):
    return diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, field: field(y)),
        diffrax.Tsit5(),
        t0=0.0,
        t1=2.0,
        dt0=0.1,
        y0=start,
        args=field,
        saveat=diffrax.SaveAt(ts=times),
        stepsize_controller=diffrax.PIDController(rtol=1e-5, atol=1e-6),
        max_steps=64,
    ).ys


@eqx.filter_jit
def step(field, state):
    def loss(field):
        return ((jax.vmap(lambda y: path(field, y))(starts) - targets) ** 2).mean()

    value, grads = eqx.filter_value_and_grad(loss)(field)
    updates, state = optimiser.update(grads, state)
    return eqx.apply_updates(field, updates), state, value


field = eqx.nn.MLP(2, 2, 16, 1, activation=jnp.tanh, key=jax.random.key(0))
optimiser = optax.sgd(0.05)
state, out = optimiser.init(eqx.filter(field, eqx.is_array)), []
for _ in range(5):
    field, state, value = step(field, state)
    out.append(float(value))
print(json.dumps(out))
