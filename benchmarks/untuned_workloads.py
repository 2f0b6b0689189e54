"""Eight programs on which no rewrite has been tuned: the estimate of what a new program gains.

They have the form of `workloads.py`. Do not profile one in order to write or adjust a rewrite, and
do not change or drop one because plax is slow on it. One that has been tuned on moves to another
file, and a program of another kind takes its place.
"""

import itertools
import runpy
from pathlib import Path

import numpy as np

_SHARED = runpy.run_path(str(Path(__file__).with_name("workloads.py")))
initialiser, cross_entropy, adam = (_SHARED[x] for x in ("initialiser", "cross_entropy", "adam"))


def dense_layers(normal, *widths):
    return [(normal(m, n), normal(n)) for m, n in itertools.pairwise(widths)]


def forward(layers, activation, x):
    for w, b in layers[:-1]:
        x = activation(x @ w + b)
    w, b = layers[-1]
    return x @ w + b


def actor_critic(px, xp, lax):
    """Reinforcement learning: roll out pendulums, estimate advantages, and update both networks."""
    normal, _ = initialiser()
    envs, horizon, gamma, lam, sigma = 128, 64, 0.99, 0.95, 0.5
    params = {
        "actor": dense_layers(normal, 3, 64, 64, 1),
        "critic": dense_layers(normal, 3, 64, 64, 1),
    }

    def observe(angle, speed):
        return xp.stack([xp.cos(angle), xp.sin(angle), speed / 8], axis=-1)

    def rollout(actor, start, key):
        def act(state, key):
            angle, speed = state
            seen = observe(angle, speed)
            action = forward(actor, xp.tanh, seen)[:, 0] + sigma * px.random.normal(key, (envs,))
            torque = xp.clip(action, -2, 2)
            reward = xp.cos(angle) - 0.01 * speed**2 - 0.001 * torque**2
            speed = xp.clip(speed + 0.05 * (15 * xp.sin(angle) + 3 * torque), -8, 8)
            return (angle + 0.05 * speed, speed), (seen, action, reward)

        return lax.scan(act, start, px.random.split(key, horizon))

    def advantages(rewards, values, last_value):
        def back(carry, step):
            (advantage, next_value), (reward, value) = carry, step
            advantage = reward + gamma * next_value - value + gamma * lam * advantage
            return (advantage, value), advantage

        return lax.scan(back, (xp.zeros(envs), last_value), (rewards, values), reverse=True)[1]

    def loss_and_grad(params, batch):
        start, seed = batch
        end, (seen, actions, rewards) = rollout(params["actor"], start, px.random.key(seed))
        values = forward(params["critic"], xp.tanh, seen)[..., 0]
        gains = advantages(rewards, values, forward(params["critic"], xp.tanh, observe(*end))[:, 0])
        returns, gains = gains + values, (gains - gains.mean()) / (gains.std() + 1e-8)

        def loss(params):
            means = forward(params["actor"], xp.tanh, seen)[..., 0]
            log_probs = -0.5 * ((actions - means) / sigma) ** 2
            errors = forward(params["critic"], xp.tanh, seen)[..., 0] - returns
            return -xp.mean(log_probs * gains) + 0.5 * xp.mean(errors**2)

        return px.value_and_grad(loss)(params)

    batch = ((np.pi + normal(envs) * 8, normal(envs) * 5), np.int32(11))
    return *adam(px, xp, loss_and_grad, params, rate=3e-4), batch


def experts(px, xp, lax):
    """A mixture of experts: each token goes to its best two, as far as their capacity allows."""
    normal, integers = initialiser()
    tokens, width, hidden, count, capacity, classes = 512, 128, 256, 8, 160, 50
    params = {
        "router": normal(width, count),
        "up": np.stack([normal(width, hidden) for _ in range(count)]),
        "down": np.stack([normal(hidden, width) for _ in range(count)]),
        "head": normal(width, classes),
    }

    def loss(params, batch):
        x, labels = batch
        probs = px.nn.softmax(x @ params["router"])
        gates, chosen = lax.top_k(probs, 2)
        assigned = px.nn.one_hot(chosen, count, dtype=np.int32)
        queued = xp.cumsum(assigned.reshape(-1, count), axis=0).reshape(assigned.shape)
        slots = px.nn.one_hot(xp.sum(queued * assigned, axis=-1) - 1, capacity)
        dispatch = xp.einsum("tke,tkc->tec", assigned.astype(x.dtype), slots)
        combine = xp.einsum("tke,tkc->tec", assigned * gates[..., None], slots)
        h = xp.einsum("tec,tw->ecw", dispatch, x)
        h = px.nn.silu(xp.einsum("ecw,ewh->ech", h, params["up"]))
        h = xp.einsum("ech,ehw->ecw", h, params["down"])
        x = x + xp.einsum("tec,ecw->tw", combine, h)
        imbalance = count * xp.sum(probs.mean(0) * assigned[:, 0].mean(0))
        return cross_entropy(px, xp, x @ params["head"], labels) + 0.01 * imbalance

    batch = (normal(tokens, width) * 22, integers(classes, tokens))
    return *adam(px, xp, px.value_and_grad(loss), params), batch


def state_space(px, xp, lax):
    """Gated linear recurrences over long sequences, computed by a parallel scan."""
    normal, integers = initialiser()
    count, length, width, classes = 8, 256, 64, 10
    params = {
        "layers": [{"in": normal(width, 3 * width), "out": normal(width, width)} for _ in range(2)],
        "head": normal(width, classes),
    }

    def compose(earlier, later):
        return earlier[0] * later[0], later[0] * earlier[1] + later[1]

    def loss(params, batch):
        x, labels = batch
        for layer in params["layers"]:
            normed = x * lax.rsqrt(xp.mean(x**2, axis=-1, keepdims=True) + 1e-6)
            forget, value, gate = xp.split(normed @ layer["in"], 3, axis=-1)
            decay = px.nn.sigmoid(forget + 2)
            _, h = lax.associative_scan(compose, (decay, (1 - decay) * value), axis=1)
            x = x + (h * px.nn.silu(gate)) @ layer["out"]
        return cross_entropy(px, xp, x.mean(axis=1) @ params["head"], labels)

    batch = (normal(count, length, width) * 45, integers(classes, count))
    return *adam(px, xp, px.value_and_grad(loss), params), batch


def normalizing_flow(px, xp, lax):
    """Fit a density by a stack of affine coupling layers, each of which changes one half."""
    normal, _ = initialiser()
    count, half, hidden = 1024, 12, 96
    params = [
        {"inner": normal(half, hidden), "bias": normal(hidden), "outer": normal(hidden, 2 * half)}
        for _ in range(6)
    ]

    def loss(params, x):
        kept, changed = x[:, :half], x[:, half:]
        log_det = 0
        for layer in params:
            features = px.nn.elu(kept @ layer["inner"] + layer["bias"])
            log_scale, shift = xp.split(features @ layer["outer"], 2, axis=1)
            log_scale = xp.tanh(log_scale)
            kept, changed = changed * xp.exp(log_scale) + shift, kept
            log_det = log_det + log_scale.sum(axis=1)
        return xp.mean(xp.sum(kept**2 + changed**2, axis=1) / 2 - log_det)

    return *adam(px, xp, px.value_and_grad(loss), params, rate=1e-3), normal(count, 2 * half) * 30


def hamiltonian(px, xp, lax):
    """Hamiltonian Monte Carlo for a Bayesian logistic regression, with many chains at once."""
    normal, integers = initialiser()
    chains, rows, features, leaps, epsilon = 32, 2000, 50, 16, 0.01

    def step(state, batch):
        x, y = batch

        def potential(q):
            logits = x @ q
            return xp.sum(xp.logaddexp(0, logits) - y * logits) + q @ q / 2

        def leapfrog(_, point):
            q, p, slope = point
            p = p - epsilon / 2 * slope
            q = q + epsilon * p
            slope = px.grad(potential)(q)
            return q, p - epsilon / 2 * slope, slope

        def transition(q, key):
            momentum_key, accept_key = px.random.split(key)
            p = px.random.normal(momentum_key, q.shape)
            before, slope = px.value_and_grad(potential)(q)
            proposal, final_p, _ = lax.fori_loop(0, leaps, leapfrog, (q, p, slope))
            after = potential(proposal)
            log_ratio = before + p @ p / 2 - after - final_p @ final_p / 2
            accept = xp.log(px.random.uniform(accept_key)) < log_ratio
            return xp.where(accept, proposal, q), xp.where(accept, after, before)

        positions, count = state
        keys = px.random.split(px.random.fold_in(px.random.key(0), count), chains)
        positions, potentials = px.vmap(transition)(positions, keys)
        return (positions, count + 1), potentials.mean()

    batch = (normal(rows, features) * 45, integers(2, rows).astype(np.float32))
    return step, (normal(chains, features) / 2, np.int32(0)), batch


def radiance_field(px, xp, lax):
    """Volume rendering: a network gives colour and density along rays, which are composited."""
    normal, _ = initialiser()
    rays, samples, octaves, near, far = 256, 32, 6, 2.0, 6.0
    params = dense_layers(normal, 3 + 6 * octaves, 96, 96, 96, 4)

    def encode(points):
        angles = (points[..., None] * 2.0 ** xp.arange(octaves)).reshape(rays, samples, -1)
        return xp.concatenate([points, xp.sin(angles), xp.cos(angles)], axis=-1)

    def loss(params, batch):
        origins, directions, colours, seed = batch
        directions = directions / xp.linalg.norm(directions, axis=-1, keepdims=True)
        jitter = px.random.uniform(px.random.key(seed), (rays, samples))
        depths = near + (xp.arange(samples) + jitter) * (far - near) / samples
        points = origins[:, None] + depths[..., None] * directions[:, None]
        raw = forward(params, px.nn.relu, encode(points))
        rgb, density = px.nn.sigmoid(raw[..., :3]), px.nn.softplus(raw[..., 3])
        gaps = xp.concatenate([xp.diff(depths), far - depths[:, -1:]], axis=-1)
        alpha = 1 - xp.exp(-density * gaps)
        clear = xp.concatenate([xp.ones((rays, 1)), 1 - alpha[:, :-1] + 1e-10], axis=-1)
        weights = alpha * xp.cumprod(clear, axis=-1)
        return xp.mean((xp.sum(weights[..., None] * rgb, axis=1) - colours) ** 2)

    batch = (normal(rays, 3) * 4, normal(rays, 3), 0.5 + normal(rays, 3) * 2, np.int32(2))
    return *adam(px, xp, px.value_and_grad(loss), params, rate=5e-4), batch


def meta_learning(px, xp, lax):
    """MAML: the gradient through a few steps of gradient descent on each of many small tasks."""
    normal, _ = initialiser()
    tasks, shots = 64, 20
    params = dense_layers(normal, 1, 64, 64, 1)

    def error(params, x, y):
        return xp.mean((forward(params, px.nn.relu, x) - y) ** 2)

    def adapted_error(params, x, y):
        for _ in range(3):
            grads = px.grad(error)(params, x[:shots], y[:shots])
            params = px.tree.map(lambda p, g: p - 0.005 * g, params, grads)
        return error(params, x[shots:], y[shots:])

    def loss(params, batch):
        return px.vmap(adapted_error, in_axes=(None, 0, 0))(params, *batch).mean()

    x = normal(tasks, 2 * shots, 1) * 60
    y = (2 + normal(tasks) * 5)[:, None, None] * np.sin(x + normal(tasks)[:, None, None] * 10)
    return *adam(px, xp, px.value_and_grad(loss), params), (x, y)


def fourier_operator(px, xp, lax):
    """A Fourier neural operator: layers that mix the channels of a field's lowest frequencies."""
    normal, _ = initialiser()
    count, size, width, modes = 8, 32, 24, 8

    def layer():
        real, imag = (normal(2, modes, modes, width, width) * 10 for _ in range(2))
        return {"real": real, "imag": imag, "pointwise": normal(width, width)}

    params = {
        "lift": normal(3, width),
        "layers": [layer() for _ in range(3)],
        "project": dense_layers(normal, width, 64, 1),
    }

    def spectral(x, weights):
        spectrum = xp.fft.rfft2(x, axes=(1, 2))
        mixed = xp.zeros_like(spectrum)
        for rows, w in zip((slice(modes), slice(-modes, None)), weights, strict=True):
            corner = xp.einsum("bxyi,xyio->bxyo", spectrum[:, rows, :modes], w)
            mixed = mixed.at[:, rows, :modes].set(corner)
        return xp.fft.irfft2(mixed, s=(size, size), axes=(1, 2))

    def loss(params, batch):
        x, target = batch
        x = x @ params["lift"]
        for p in params["layers"]:
            x = px.nn.gelu(spectral(x, p["real"] + 1j * p["imag"]) + x @ p["pointwise"])
        return xp.mean((forward(params["project"], px.nn.gelu, x) - target) ** 2)

    batch = (normal(count, size, size, 3) * 90, normal(count, size, size, 1) * 90)
    return *adam(px, xp, px.value_and_grad(loss), params), batch


WORKLOADS = {
    f.__name__: f
    for f in (
        actor_critic,
        experts,
        state_space,
        normalizing_flow,
        hamiltonian,
        radiance_field,
        meta_learning,
        fourier_operator,
    )
}
