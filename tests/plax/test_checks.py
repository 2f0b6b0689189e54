"""`debug.checks` and `debug.check`."""

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import errors, grad, jit, lax, nn, vmap
from plax.debug import check, checks
from tests.support import assert_same

X, PICKS = np.float32([4, -1, 0]), np.int32([0, 7, 1])

# Each runs a function of two scalars on the elements of two vectors.
WAYS = {
    "eager": lambda f: (
        lambda xs, ns: [f(*pair) for pair in zip(pnp.asarray(xs), pnp.asarray(ns), strict=True)]
    ),
    "vmap": vmap,
    "jit": lambda f: jit(vmap(f)),
    "scan": lambda f: lambda *xs: lax.map(lambda pair: f(*pair), xs),
    "grad": lambda f: grad(lambda *xs: vmap(f)(*xs).sum()),
    "grad of scan": lambda f: grad(
        jit(lambda *xs: lax.map(lambda pair: plax.checkpoint(f)(*pair), xs).sum())
    ),
}
FAULTS = [
    (lambda x, n: pnp.log(x + 0.5), FloatingPointError, r"log: the result.* is NaN.*given -0.5"),
    (lambda x, n: x / x, errors.NaNError, r"divide: .*given 0.0 and 0.0"),
    (
        lambda x, n: x * (9 // n),
        ZeroDivisionError,
        "floor_divide: integer division by zero: 9 is divided by 0",
    ),
    (lambda x, n: x * lax.rem(n, n), ZeroDivisionError, "rem: integer division by zero"),
    (
        lambda x, n: x * pnp.ones(3)[n],
        IndexError,
        "indexing: index 7 is out of range for an axis of size 3",
    ),
    (lambda x, n: x * pnp.ones(3)[-n], IndexError, "index -7 is"),
    (lambda x, n: pnp.ones(3).at[n].add(x).sum(), IndexError, "add: index 7"),
    (lambda x, n: x * pnp.take(pnp.ones(3), n), IndexError, "take: index 7"),
    (
        lambda x, n: x * lax.dynamic_slice(pnp.ones(8), [n], [2])[0],
        IndexError,
        "index 7.*last start is 6",
    ),
    (
        lambda x, n: (check(x >= 0, "{} is {sign}", x, sign="negative"), x)[1],
        AssertionError,
        "-1.0 is negative",
    ),
]


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize(("function", "kind", "message"), FAULTS)
def test_a_fault_names_the_operation_the_value_and_the_line(way, function, kind, message):
    with checks(), pytest.raises(kind, match=message) as caught:
        way(function)(X, PICKS)
    assert isinstance(caught.value, errors.CheckError)
    assert f"test_checks.py:{function.__code__.co_firstlineno} " in str(caught.value)


@pytest.mark.parametrize("outer", [lambda f: f, jit, lambda f: lambda x: vmap(f)(x[None])])
@pytest.mark.parametrize("inner", [lambda f: f, jit, lambda f: lambda x: lax.map(f, x[None])[0]])
def test_a_nan_of_the_backward_pass_is_laid_to_the_forward_line(outer, inner):
    def f(x):
        root = pnp.sqrt(x)
        return (root * root).sum()

    with checks():
        inner(f)(abs(X))
        with pytest.raises(
            errors.NaNError, match=r"sqrt: in the backward pass.*index \[2\]"
        ) as caught:
            outer(grad(inner(f)))(pnp.abs(X))
    assert f":{f.__code__.co_firstlineno + 1} " in str(caught.value)


def test_a_nan_of_forward_mode():
    with checks(), pytest.raises(errors.NaNError, match="sqrt: in forward mode"):
        plax.jvp(pnp.sqrt, (0.0,), (0.0,))


def test_the_first_fault_stops_the_program(capsys):
    @jit
    def f(x):
        plax.debug.print("before")
        y = pnp.sqrt(x)
        plax.debug.print("after")
        return pnp.log(x) + y

    with checks(), pytest.raises(errors.NaNError, match=r"sqrt.*index \[1\]"):
        f(X)
    assert capsys.readouterr().out == "before\n"


@pytest.mark.parametrize(
    "function",
    [
        lambda x: nn.logsumexp(nn.logsumexp(pnp.stack([x, x - np.inf]), 1)),
        lambda x: nn.softmax(x, where=x > 9).sum(),
        lambda x: pnp.linalg.norm(x * 0) + plax.scipy.special.xlogy(x * 0, abs(x)).sum(),
        lambda x: vmap(lambda y: lax.cond(y > 0, pnp.log, pnp.sin, y))(x).sum(),
        lambda x: vmap(lambda y: lax.while_loop(lambda z: z > 0, pnp.log, y, 4))(x).sum(),
        lambda x: x.at[PICKS].get(mode="clip").sum() + x.at[PICKS].set(1, mode="drop").sum(),
        lambda x: (
            x[pnp.array([-3, 2])].sum()
            + pnp.bincount(PICKS, length=2).sum()
            + pnp.gcd(PICKS, 0).sum()
        ),
        lambda x: pnp.where(x > 0, pnp.sqrt(abs(x)), nn.softplus(x)).sum(),
    ],
)
def test_sound_programs_pass_with_the_same_results(function):
    expected = plax.value_and_grad(function)(X)
    with checks():
        assert_same(jit(plax.value_and_grad(function))(X), expected)


def test_outside_the_context_there_are_no_checks():
    f = jit(lambda x, i: pnp.log(x)[i] // 2)
    before = f.lower(X, PICKS).as_text()
    with checks(), pytest.raises(errors.NaNError):
        f(X, PICKS)
    assert f.lower(X, PICKS).as_text() == before and "callback" not in before
    assert np.isnan(f(X, PICKS)[2])


def test_check_needs_no_context_and_takes_braces_literally():
    with pytest.raises(errors.CheckError, match=r"\{not a field\}"):
        jit(lambda x: check(x >= 0, "{not a field}"))(X)
    with pytest.raises(errors.DTypeError, match="must be bool"):
        check(X, "")


def test_a_nan_in_a_sum_of_cotangents_or_from_a_callback():
    with checks():
        with pytest.raises(errors.NaNError, match="grad: in the backward pass"):
            grad(lambda x: pnp.sqrt(x) - pnp.sqrt(x))(0.0)
        with pytest.raises(errors.NaNError, match="pure_callback"):
            jit(lambda x: plax.pure_callback(lambda y: y * np.nan, x, x))(X)
        assert pnp.full(3, np.nan).at[0].set(1).reshape(1, 3)[0, 0] == 1


def test_a_failed_check_is_reported_though_an_argument_was_donated():
    step = plax.jit(lambda x: plax.debug.check(x[0] > 0, "negative") or x + 1, donate_argnums=0)
    with pytest.raises(plax.errors.CheckError, match="negative"):
        step(plax.numpy.full(3, -1.0) * 2)
