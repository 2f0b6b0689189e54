"""The methods of ufuncs, against NumPy's."""

import functools
import pydoc

import jax
import numpy as np
import pytest

import plax
import plax.numpy as pnp
from tests.derivatives import check_derivatives
from tests.support import assert_same, generator, sample

SPECS = {
    **dict.fromkeys("add subtract multiply maximum logaddexp logaddexp2".split(), "f32[5,3]"),
    **dict.fromkeys("bitwise_and bitwise_or bitwise_xor".split(), "u8[5,3] 0 256"),
    **dict.fromkeys("logical_and logical_or logical_xor".split(), "bool[5,3]"),
    "minimum": "c64[5,3]",
}
MASK = np.arange(15).reshape(5, 3) % 4 > 0
PLACES = np.array([0, 3, 0, -1])


def methods(function, x, at):
    typed = {"dtype": x.dtype}
    return [
        function.reduce(x, **typed),
        function.reduce(x, -1, keepdims=True, initial=1, where=MASK, **typed),
        function.reduce(x[:0], initial=1, **typed),
        function.accumulate(x, **typed),
        function.accumulate(x[:, :0], 1, **typed),
        function.reduceat(x, np.array([0, 3, 1, 1]), **typed),
        function.outer(x[0], x),
        at(function, x, PLACES, x[1]),
    ]


def numpy_at(function, x, *args):
    x = x.copy()
    function.at(x, *args)
    return x


def plax_at(function, *args):
    return function.at(*args, inplace=False)


@pytest.mark.parametrize("name", SPECS)
def test_methods_are_numpys(name):
    x = sample(SPECS[name], generator(name))
    ours = functools.partial(methods, getattr(pnp, name), at=plax_at)
    assert_same(plax.jit(ours)(x), methods(getattr(np, name), x, numpy_at))


@pytest.mark.parametrize("name", SPECS)
def test_attributes_and_default_dtypes_are_jaxs(name):
    def described(px):
        f, x = getattr(px.numpy, name), np.ones(3, "bool" if "logical" in name else "int8")
        results = px.eval_shape(lambda x: [f.reduce(x), f.accumulate(x)], x)
        assert isinstance(f, px.numpy.ufunc)
        return f.__name__, f.identity, f.nin, f.nout, f.nargs, [y.dtype for y in results]

    assert described(plax) == described(jax)


def test_identities_and_several_axes():
    x = pnp.arange(1, 7, dtype="uint8").reshape(2, 3)
    assert pnp.bitwise_and.reduce(x[:0]).tolist() == [255] * 3
    assert pnp.bitwise_xor.reduce(x, None) == 7 and pnp.add.reduce(x, (1, 0)) == 21
    assert pnp.logaddexp.reduce(x, None, where=x > 9) == -np.inf
    assert pnp.logical_xor.accumulate(x, 1).tolist() == [[True, False, True]] * 2
    assert pnp.negative.at(pnp.ones(2), PLACES[:3], inplace=False).tolist() == [1, 1]


def test_frompyfunc_maps_a_function_of_scalars_and_keeps_its_order():
    digits = pnp.frompyfunc(lambda a, b: pnp.stack([10 * a, b]).sum(), 2, 1)
    x = pnp.array([1, 2, 3])
    assert digits(x[:, None], x).tolist() == digits.outer(x, x).tolist()
    assert digits.reduce(x) == 123 and digits.reduce(x, initial=9, where=x != 2) == 913
    assert digits.accumulate(x).tolist() == [1, 12, 123]
    assert digits.at(x, pnp.array([0, 0]), x[1:], inplace=False).tolist() == [123, 2, 3]
    assert [y.tolist() for y in pnp.frompyfunc(divmod, 2, 2)(x, 2)] == [[0, 1, 1], [1, 0, 1]]


def test_methods_have_derivatives_and_batch():
    f, rng = pnp.frompyfunc(lambda a, b: a * b - b, 2, 1), generator("ufunc")

    def several(x):
        return [f.reduce(x), f.accumulate(x), f.reduceat(x, [0, 2]), plax_at(f, x, PLACES, x[1])]

    xs = plax.from_numpy(sample("f64[2,4]", rng))
    check_derivatives(plax.jit(several), [xs[0]], rng, order=1)
    assert_same([y[1] for y in plax.jit(plax.vmap(several))(xs)], plax.jit(several)(xs[1]))


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda x: pnp.add.at(x, 0, 1), "add.at: .*\nPass inplace=False"),
        (lambda x: pnp.add.at(x, 0, inplace=False), "needs `b`"),
        (lambda x: pnp.add(x, x, out=x), "out="),
        (lambda x: pnp.add(x, x, where=x), "no where="),
        (lambda x: pnp.negative.reduce(x), "2 operands"),
        (lambda x: pnp.maximum.reduce(x[:0]), "initial="),
        (lambda x: pnp.subtract.reduce(x, None), "one axis"),
        (lambda x: pnp.add.reduce(x, where=x[None] > 0), "cannot broadcast"),
        (lambda x: pnp.add.reduceat(x, [[0]]), "one axis"),
        (lambda x: pnp.add.reduceat(x, [2]), "out of range"),
    ],
)
def test_bad_input(action, words):
    with pytest.raises(plax.errors.Error, match=words):
        action(pnp.ones((2, 2)))


def test_help_shows_the_parameters_of_a_ufunc():
    text = pydoc.plain(pydoc.render_doc(pnp.add))
    assert "add(x1: 'ArrayLike', x2: 'ArrayLike', /)" in text
    assert "Returns:" in text


def test_a_ufunc_in_a_class_is_no_method():
    class Layer:
        combine = pnp.add

    assert Layer().combine is Layer.combine is pnp.add
