"""Learn the vector field of a spiral, by differentiating through an adaptive ODE solver.

The solver takes as many steps as each trajectory needs, in a `while_loop`. Giving that loop
`max_steps` is all that reverse mode asks for.
"""

import plax
import plax.numpy as np
from plax import lax, optim, random

TIMES = np.linspace(0, 2, 9)
TOLERANCE = 1e-3


def solve(field, y, duration):
    """Integrate `dy/dt = field(y)` for `duration`, by the Bogacki-Shampine method of order 3(2)."""

    def attempt(state):
        remaining, y, h = state
        h = np.minimum(h, remaining)
        k1 = field(y)
        k2 = field(y + h / 2 * k1)
        k3 = field(y + 3 * h / 4 * k2)
        y_next = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        error = h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * field(y_next)) / 72
        # The choice of steps is no part of the solution, so no derivative follows it.
        error_ratio = lax.stop_gradient(np.linalg.norm(error) / TOLERANCE)
        h_next = h * np.clip(0.9 * error_ratio ** (-1 / 3), 0.2, 5)
        return lax.cond(
            error_ratio <= 1,
            lambda: (remaining - h, y_next, h_next),
            lambda: (remaining, y, h_next),
        )

    return lax.while_loop(lambda state: state[0] > 0, attempt, (duration, y, 0.1), max_steps=12)[1]


def trajectory(field, start):
    def advance(y, duration):
        y = solve(field, y, duration)
        return y, y

    return lax.scan(advance, start, np.diff(TIMES))[1]


def spiral(y):
    return np.array([[-0.2, 1.5], [-1.5, -0.2]]) @ y


def network(weights, y):
    return np.tanh(y @ weights["in"]) @ weights["out"]


def loss(weights, starts, observed):
    predicted = plax.vmap(lambda start: trajectory(lambda y: network(weights, y), start))(starts)
    return np.mean((predicted - observed) ** 2)


def main():
    keys = random.split(random.key(0), 3)
    starts = random.normal(keys[0], (16, 2))
    observed = plax.vmap(lambda start: trajectory(spiral, start))(starts)
    weights = {
        "in": random.normal(keys[1], (2, 32)) / 3,
        "out": random.normal(keys[2], (32, 2)) / 30,
    }
    optimizer = optim.adam(0.02)

    @plax.jit
    def step(weights, state):
        value, gradients = plax.value_and_grad(loss)(weights, starts, observed)
        updates, state = optimizer.update(gradients, state, weights)
        return optim.apply_updates(weights, updates), state, value

    state = optimizer.init(weights)
    for count in range(301):
        weights, state, value = step(weights, state)
        if count % 50 == 0:
            print(f"step {count:3}: mean squared error {value:.5f}")


if __name__ == "__main__":
    main()
