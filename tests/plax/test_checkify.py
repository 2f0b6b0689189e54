"""Checks as values: the first failure comes out of every kind of region, and nothing is raised."""

import pytest

import plax
import plax.numpy as np
from plax import lax
from plax.errors import ArgumentError
from plax.experimental import checkify
from tests.support import WAYS


def less_one(x, label="a"):
    checkify.check(x > 0, label + ": {x:.0f} in {pair}", x=x, pair=np.stack([x, x]).astype(int))
    return x - 1


@plax.custom_jvp
def steep(x):
    return less_one(x)


steep.defjvps(lambda dx, y, x: 5 * dx)

# Each passes at 3, and fails at -1 with this message.
PROGRAMS = {
    "two in a row": (lambda x: less_one(less_one(x), "b"), "a: -1 in [-1 -1]"),
    "the second": (lambda x: less_one(less_one(x + 2), "b"), "b: 0 in [0 0]"),
    "jit": (plax.jit(less_one), "a: -1"),
    "cond": (lambda x: lax.cond(x < 0, lambda x: less_one(x, "b"), less_one, x), "b: -1"),
    "scan": (lambda x: lax.scan(lambda c, y: (less_one(c), y), x, np.ones(3))[0], "a: -1"),
    "while": (lambda x: lax.while_loop(lambda c: abs(c) % 3 != 0, less_one, x), "a: -1"),
    "vmap": (lambda x: plax.vmap(less_one)(x - np.array([-2, 1, 2])).sum(), "a: -2"),
    "vmap in chunks": (
        lambda x: plax.vmap(less_one, chunk_size=2)(x - np.array([-2, 1, 2])).sum(),
        "a: -2",
    ),
    "grad": (plax.grad(less_one), "a: -1"),
    "checkpoint": (plax.checkpoint(less_one), "a: -1"),
    "custom rule": (steep, "a: -1"),
    "nested": (lambda x: checkify.checkify(less_one)(x)[0].throw() or x, "a: -1"),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_first_failure_is_the_value(name, way):
    program, message = PROGRAMS[name]
    checked = WAYS[way](checkify.checkify(program))
    error, result = checked(np.float32(3))
    assert (error.get(), error.throw(), result) == (None, None, program(np.float32(3)))
    error, _ = checked(np.float32(-1))
    assert error.get().startswith(message)
    assert "test_checkify.py" in error.get()
    with pytest.raises(ValueError, match=message[:4]):
        error.throw()


@pytest.mark.parametrize(
    ("program", "errors", "words"),
    [
        (lambda x: np.log(x - 2), checkify.nan_checks, "log: the result"),
        (lambda x: 1 // x.astype(int), checkify.float_checks, "division by zero"),
        (lambda x: 1 / x, checkify.div_checks, "divide: division by zero: 1 is divided by 0"),
        (lambda x: x.at[0].divide(2.0), checkify.all_checks, None),
        (plax.pmap(lambda x: np.log(x - 1)), checkify.nan_checks, "log: the result, f32[], is NaN"),
        (lambda x: x[5], checkify.index_checks, "index 5 is out of range"),
        (lambda x: checkify.debug_check(x[0] > 0, "{}!", x[1]), checkify.user_checks, "1.0!"),
        (lambda x: x[x.astype(int) + 1], checkify.all_checks, "index 2 is out of range"),
        (lambda x: np.log(less_one(x[0])), checkify.index_checks, None),
    ],
)
def test_only_the_chosen_errors_count(program, errors, words):
    message = plax.jit(checkify.checkify(program, errors))(np.arange(2.0))[0].get()
    assert message is None if words is None else words in message


def test_a_checked_function_can_be_transformed():
    error, _ = plax.vmap(checkify.checkify(less_one))(np.array([1.0, -2.0, -3.0]))
    assert error.get().startswith("a: -2 in [-2 -2]")
    assert plax.grad(lambda x: checkify.checkify(steep)(x)[1])(2.0) == 5
    assert checkify.checkify(checkify.check)(pred=False, msg="no")[0].get().startswith("no")
    with pytest.raises(ArgumentError, match="user_checks"):
        checkify.checkify(less_one, "nan")


@pytest.mark.parametrize("way", WAYS)
def test_some_checks_count_only_under_checkify(way):
    def reciprocal(x):
        checkify.debug_check(x > 0, "not positive")
        return 1 / x

    with plax.debug.checks():
        assert WAYS[way](reciprocal)(np.float32(0)) == np.inf
    WAYS[way](lambda x: checkify.debug_check(x > 0, "the last operation"))(np.float32(0))
    assert checkify.init_error.get() is None


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_the_first_device_that_fails_counts(kind, check_vma):
    mesh = plax.make_mesh((4,), ("i",), (plax.sharding.AxisType[kind],))
    specs = {"in_specs": plax.P("i"), "out_specs": plax.P("i"), "check_vma": check_vma}
    mapped = plax.shard_map(lambda x: less_one(x[0])[None], mesh=mesh, **specs)
    checked = plax.jit(checkify.checkify(mapped))
    with plax.set_mesh(mesh):
        good, bad = (plax.reshard(np.array([1.0, 2.0, x, 2 * x]), plax.P("i")) for x in (3, -3))
        error, result = checked(good)
        assert (error.get(), result.tolist()) == (None, [0, 1, 2, 5])
        assert checked(bad)[0].get().startswith("a: -3 in [-3 -3]")


def test_an_error_gives_its_exception():
    held, failed = (checkify.checkify(less_one)(x)[0] for x in (1.0, -1.0))
    assert held.get_exception() is None
    with pytest.raises(checkify.JaxRuntimeError, match="a: -1 in"):
        raise failed.get_exception()
