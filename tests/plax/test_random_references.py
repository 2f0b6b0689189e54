"""Random reads and writes under nests of transforms, against the same program on plain values.

A step takes a machine, a scalar and some variables, and gives a scalar. `References` runs it with
references and transforms, and `Values` with immutable arrays and Python's own control flow.
"""

import functools
import os
import random

import numpy as np
import pytest

import plax
from plax import lax
from plax import numpy as xp
from tests.support import assert_same

SEEDS = int(os.environ.get("PLAX_TEST_SEEDS", "10"))
KEYS = [..., 1, -1, slice(1, 3), slice(None, None, -2), np.array([2, 0]), "computed"]


class Variable:
    """What a reference means, written with `.at[]`."""

    def __init__(self, value):
        self.value = value

    def __getitem__(self, key):
        return self.value[key]

    def set(self, x, key):
        self.value = self.value.at[key].set(x)

    def addupdate(self, x, key):
        self.value = self.value.at[key].add(x)


class Values:
    new = Variable

    def call(self, transform, is_passed, block, x, variables):
        return block(x, variables)

    def cond(self, is_passed, blocks, x, variables):
        return blocks[0 if x > 0.3 else 1](x, variables)

    def loop(self, kind, block, x, variables):
        for _ in range(2):
            x = block(x, variables)
        return x

    def scan_along(self, block, x, rows):
        done = [Variable(row) for row in rows[...]]
        for row in done:
            x = block(x, row)
        rows.set(xp.stack([row[...] for row in done]), ...)
        return x

    def vmap_along(self, block, xs, rows):
        done = [Variable(row) for row in rows[...]]
        ys = xp.stack(list(map(block, xs, done)))
        rows.set(xp.stack([row[...] for row in done]), ...)
        return ys

    def grad(self, block, x, variables):
        def pure(x):
            own = [Variable(v[...]) for v in variables]
            return block(x, own), [v[...] for v in own]

        slope, last = plax.grad(pure, has_aux=True)(x)
        for variable, value in zip(variables, last, strict=True):
            variable.set(value, ...)
        return slope


class References:
    new = staticmethod(plax.new_ref)

    def call(self, transform, is_passed, block, x, refs):
        if is_passed:
            return transform(block)(x, refs)
        return transform(lambda x: block(x, refs))(x)

    def cond(self, is_passed, blocks, x, refs):
        if is_passed:
            return lax.cond(x > 0.3, *blocks, x, refs)
        return lax.cond(x > 0.3, lambda: blocks[0](x, refs), lambda: blocks[1](x, refs))

    def loop(self, kind, block, x, refs):
        if kind == "scan":
            return lax.scan(lambda x, _: (block(x, refs), None), x, length=2)[0]
        count = plax.new_ref(0)

        def goes_on(_):
            return count.swap(count[...] + 1) < 2

        return lax.while_loop(goes_on, lambda x: block(x, refs), x)

    def scan_along(self, block, x, rows):
        return lax.scan(lambda x, row: (block(x, row), None), x, rows)[0]

    def vmap_along(self, block, xs, rows):
        return plax.vmap(block)(xs, rows)

    def grad(self, block, x, refs):
        return plax.grad(lambda x: block(x, refs))(x)


def random_access(rng, count, writable):
    """Only the last `writable` of the `count` variables may be written."""
    kind, chosen = rng.choice(["read", "set", "addupdate"]), rng.choice(KEYS)
    target = rng.randrange(0 if kind == "read" else count - writable, count)

    def access(machine, x, variables):
        key = xp.where(x > 0.1, 3, 0) if isinstance(chosen, str) else chosen
        before = variables[target][key]
        if kind != "read":
            getattr(variables[target], kind)(xp.cos(x), key)
        return xp.sin(x + 0.5 * before.sum())

    return access


def random_block(rng, depth, count, writable, is_reversed):
    steps = [
        random_step(rng, depth, count, writable, is_reversed) for _ in range(rng.randint(1, 2))
    ]

    def block(machine, x, variables):
        for step in steps:
            x = step(machine, x, variables)
        return x

    return block


def random_step(rng, depth, count, writable, is_reversed):
    kinds = ["jit", "checkpoint", "cond", "scan", "local", "scan_along", "vmap_along", "grad"]
    kind, is_passed = rng.choice(kinds + ([] if is_reversed else ["while"])), rng.random() < 0.5
    if depth == 0 or rng.random() < 0.35:
        return random_access(rng, count, writable)
    if kind in ("local", "scan_along", "vmap_along"):
        count, writable = count + 1, 1 if kind == "vmap_along" else writable + 1
    inner = [
        random_block(rng, depth - 1, count, writable, is_reversed or kind == "grad")
        for _ in range(2)
    ]

    def step(machine, x, variables):
        block, other = (functools.partial(f, machine) for f in inner)
        if kind in ("jit", "checkpoint"):
            return machine.call(getattr(plax, kind), is_passed, block, x, variables)
        if kind == "cond":
            return machine.cond(is_passed, (block, other), x, variables)
        if kind in ("scan", "while"):
            return machine.loop(kind, block, x, variables)
        if kind == "grad":
            return xp.tanh(machine.grad(block, x, variables))

        def with_own(x, own):
            return block(x, [*variables, own])

        own = machine.new(x * (xp.arange(4) if kind == "local" else xp.arange(8).reshape(2, 4)) / 8)
        if kind == "local":
            x = with_own(x, own)
        elif kind == "scan_along":
            x = machine.scan_along(with_own, x, own)
        else:
            x = machine.vmap_along(with_own, xp.stack([x, -x]), own).sum()
        return xp.sin(x + own[...].mean())

    return step


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_program(seed):
    rng = random.Random(seed)
    is_reversed, is_compiled = rng.random() < 0.6, rng.random() < 0.5
    block = random_block(rng, 3, 2, 2, is_reversed)

    def outcome(machine, transform):
        variables = [machine.new(xp.arange(4, dtype="float64") / (i + 3)) for i in range(2)]

        def run(x):
            body = functools.partial(block, machine)
            return machine.grad(body, x, variables) if is_reversed else body(x, variables)

        run = transform(run)
        results = [run(xp.asarray(x, "float64")) for x in (0.7, -0.4)]
        return results, [variable[...] for variable in variables]

    compiled = plax.jit if is_compiled else lambda f: f
    assert_same(outcome(References(), compiled), outcome(Values(), lambda f: f))
