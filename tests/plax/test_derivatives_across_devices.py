"""Derivatives of a function whose stages are on different devices, outside `jit`."""

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import NamedSharding, P
from plax.sharding import Mesh, SingleDeviceSharding

DEVICES = plax.devices()
LOW, HIGH = DEVICES[:2], DEVICES[2:]
STAGES = {
    "devices": list(map(SingleDeviceSharding, LOW)),
    "automatic": [NamedSharding(Mesh(part, "x"), P("x")) for part in (LOW, HIGH)],
    "explicit": [
        NamedSharding(plax.make_mesh((2,), (name,), devices=part), P(name))
        for name, part in (("x", LOW), ("y", HIGH))
    ],
    "a device and a mesh": [SingleDeviceSharding(LOW[1]), NamedSharding(Mesh(HIGH, "x"), P("x"))],
}
A, B = np.linspace(0, 1, 4, dtype="float32"), np.linspace(1, 2, 4, dtype="float32")


def summed_slopes(f):
    return lambda a, b: plax.grad(f)(a, b).sum()


TRANSFORMS = {
    "grad": lambda f: plax.grad(f, (0, 1)),
    "vjp": lambda f: lambda a, b: plax.vjp(f, a, b)[1](1.0),
    "jvp": lambda f: lambda a, b: plax.jvp(f, (a, b), (a, b)),
    "grad of grad": lambda f: plax.grad(summed_slopes(f), (0, 1)),
    "jacrev": lambda f: plax.jacrev(lambda a, b: f(a, b) * pnp.arange(2), (0, 1)),
    "jacfwd": lambda f: plax.jacfwd(f, (0, 1)),
}


def two_stages(move):
    return lambda a, b: plax.jit(pnp.multiply)(move(pnp.sin(a) * a) ** 2, b).sum()


@pytest.mark.parametrize("stages", STAGES)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_it_has_the_derivatives_that_it_has_on_one_device(stages, transform):
    first, second = STAGES[stages]
    function = two_stages(lambda x: plax.device_put(x, second))
    found = TRANSFORMS[transform](function)(*plax.device_put((A, B), (first, second)))
    expected = TRANSFORMS[transform](two_stages(lambda x: x))(A, B)
    for ours, plain in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-5)
    if transform in ("grad", "vjp"):
        assert [x.sharding for x in found] == [first, second]


def test_to_device_moves_too():
    slopes = plax.grad(two_stages(lambda x: x.to_device(LOW[1])), (0, 1))
    assert [x.device for x in slopes(*plax.device_put((A, B), tuple(LOW)))] == LOW


def test_a_compiled_derivative_leaves_the_transfer_out():
    a = plax.device_put(A, LOW[0])

    def there_and_back(a):
        return plax.device_put(plax.device_put(a, LOW[1]) * 3, LOW[0])

    pullback = plax.device_get(plax.vjp(there_and_back, a)[1])
    assert plax.jit(lambda pullback: pullback(B))(pullback)[0].tolist() == (3 * B).tolist()
