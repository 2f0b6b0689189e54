"""Seeded random programs on a mesh, which must give what they give on one device.

A program is a few steps from `tests.random_steps`, each on some earlier value. Its arguments, some
values on the way and some results are sharded at random. The elements are small integers, so the
order of a sum changes nothing, and no comparison is close.
"""

import math

import numpy as np

import plax
import plax.numpy as pnp
from plax import NamedSharding, P, lax
from plax.sharding import AxisType
from tests.random_steps import STEPS, Draw
from tests.support import assert_same

MESHES = [(4,), (4,), (4,), (2, 2), (2, 2), (2, 2), (2,), (3,), (1, 4), (2, 4), (3, 2), (2, 2, 2)]
SIZES = [1, 2, 3, 4, 4, 4, 5, 6, 7, 8, 8, 8, 12, 12, 16, 32]
MAX_ELEMENTS = 3000


def random_mesh(rng):
    shapes = [shape for shape in MESHES if math.prod(shape) <= plax.device_count()]
    shape = shapes[rng.integers(len(shapes))]
    devices = np.array(plax.devices()[: math.prod(shape)])
    if rng.random() < 0.2:
        devices = rng.permutation(devices)
    types = rng.spawn(1)[0].choice([AxisType.Auto, AxisType.Explicit], len(shape))
    return plax.sharding.Mesh(devices.reshape(shape), tuple("xyz"[: len(shape)]), tuple(types))


def random_sharding(rng, mesh, array, may_be_open=False):
    """Most mesh axes go to some dimension that they divide. Others may be unreduced."""
    shape, may_be_marked = array.shape, array.dtype.kind in "fi"
    left, dims = list(shape), [() for _ in shape]
    for name in map(str, rng.permutation(mesh.axis_names)):
        fitting = [i for i, size in enumerate(left) if size % mesh.shape[name] == 0]
        if fitting and rng.random() < 0.8:
            dim = rng.choice(fitting)
            left[dim] //= mesh.shape[name]
            dims[dim] += (name,)
    is_open = may_be_open and rng.random() < 0.2
    marks, draw = {"unreduced": set(), "reduced": set()}, rng.spawn(1)[0]
    for name in mesh.explicit_axes:
        if may_be_marked and not any(name in x for x in dims) and draw.random() < 0.7:
            marks[draw.choice(list(marks))].add(name)
    entries = (x or (P.UNCONSTRAINED if is_open else None) for x in dims)
    return NamedSharding(mesh, P(*entries, **marks))


class RandomProgram:
    def __init__(self, seed, steps=STEPS, max_length=4):
        self._seed, self._steps, self._max_length = seed, steps, max_length
        self._has_gradient = seed % 2 == 1
        draw = Draw(seed)
        self._values(draw, lambda x: x)
        self.arguments = draw.arguments
        self.step_names = draw.step_names

    def _values(self, draw, constrain):
        """The values that no later step reads."""
        shape = [draw.choice(SIZES) for _ in range(draw.choice([1, 1, 2, 2, 2, 3, 3, 4]))]
        while math.prod(shape) > MAX_ELEMENTS // 4:
            shape[np.argmax(shape)] //= 2
        values, read = [draw.floats(shape)], set()
        for _ in range(draw.between(1, self._max_length)):
            source = len(values) - 1 if draw.chance(0.7) else draw.between(0, len(values) - 1)
            step = draw.choice(self._steps)
            y = step(draw, constrain(values[source]))
            draw.step_names.append(step.__name__)
            if 0 < y.size <= MAX_ELEMENTS:
                values.append(pnp.atleast_1d(y))
                read.add(source)
        return [constrain(x) for i, x in enumerate(values) if i not in read]

    def function(self, constrain=lambda x: x):
        """It gives the values, and for an odd seed their pullback to the float arguments."""
        floats = [i for i, x in enumerate(self.arguments) if x.dtype.kind == "f"]

        def program(*arguments):
            def values(*chosen):
                given = dict(enumerate(arguments)) | dict(zip(floats, chosen, strict=True))
                return self._values(Draw(self._seed, given.values()), constrain)

            primals = [arguments[i] for i in floats]
            if not self._has_gradient:
                return values(*primals)
            ys, pullback = plax.vjp(values, *primals)
            weights = [np.arange(y.size, dtype=y.dtype).reshape(y.shape) % 5 - 1 for y in ys]
            return [*ys, *pullback([w + (y > 0) for w, y in zip(weights, ys, strict=True)])]

        return program

    def expected(self):
        """By the NumPy rules, which is how arrays as small as these are computed eagerly."""
        return self.function()(*map(pnp.asarray, self.arguments))

    def on_a_mesh(self, results):
        """The jitted function, for `results` of these shapes, and its sharded arguments."""
        rng = np.random.default_rng([self._seed, 1])
        mesh = random_mesh(rng)

        def constrain(x):
            if rng.random() < 0.7:
                return x
            return lax.with_sharding_constraint(x, random_sharding(rng, mesh, x, True))

        ins = [random_sharding(rng, mesh, x) for x in self.arguments]
        outs = [random_sharding(rng, mesh, y) if rng.random() < 0.5 else None for y in results]
        jitted = plax.jit(self.function(constrain), out_shardings=outs)
        return jitted, plax.device_put(self.arguments, ins)


def _assert_close(got, want):
    for x, y in zip(got, want, strict=True):
        scale = np.abs(np.nan_to_num(np.asarray(y), posinf=0, neginf=0)).max(initial=1)
        assert_same(np.asarray(x) / scale, np.asarray(y) / scale)


def check_on_a_mesh(program):
    want = program.expected()
    jitted, arguments = program.on_a_mesh(want)
    _assert_close(jitted(*arguments), want)
