"""Time `grad(jit(f))` beside `jit(grad(f))`, taking turns: python benchmarks/grad_of_jit.py."""

import time

import numpy as np

import plax
import plax.numpy as pnp

SECONDS = 3


def loss(weights, x):
    for w in weights:
        x = pnp.tanh(x @ w)
    return (x * x).mean()


def main():
    jitted = plax.jit(loss)
    ways = {
        "jit(grad(f))": plax.jit(plax.grad(loss)),
        "grad(jit(f))": plax.grad(jitted),
        "grad(jit(f)), made at each call": lambda *args: plax.grad(jitted)(*args),
    }
    for width in (8, 128, 512):
        args = plax.device_put(([np.eye(width)] * 3, np.ones((128, width))))
        times = {name: [] for name in ways}
        for function in ways.values():
            plax.block_until_ready(function(*args))
        end = time.perf_counter() + SECONDS
        while time.perf_counter() < end:
            for name, function in ways.items():
                began = time.perf_counter()
                plax.block_until_ready(function(*args))
                times[name].append(time.perf_counter() - began)
        medians = {name: np.median(seconds) for name, seconds in times.items()}
        for name, median in medians.items():
            ratio = median / medians["jit(grad(f))"]
            print(f"width {width:3}  {name:32} {median * 1e6:8.1f} us  {ratio:.2f}x")


if __name__ == "__main__":
    main()
