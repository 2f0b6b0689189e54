import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import errors, grad, jit, lax, vmap
from tests.support import WAYS, assert_same, with_jvp_rule

X = np.float32([1, 2, 3])


def program(xp, x):
    y = xp.zeros((2, 3), "float32")
    y[0] = 5
    before = y * x
    y[1, ::2] = x[:2]
    y[y > 4] = -1
    y[:, 1] += x[2]
    z = x.copy()
    z[...] = y[1]
    z[np.int32([0, 0])] = x[1:] ** 2
    return before + y + z + x


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_assignment_is_numpys_under_every_transform(way):
    def ours(x):
        return program(pnp, x)

    assert_same(way(ours)(pnp.asarray(X)), program(np, X))
    assert_same(
        way(vmap(ours))(np.stack([X, X / 2])), np.stack([program(np, X), program(np, X / 2)])
    )
    slopes = [
        (program(np, X + d) - program(np, X - d)).sum() * 2 for d in np.eye(3, dtype="f4") / 4
    ]
    assert_same(way(grad(lambda x: ours(x).sum()))(X), np.float32(slopes))


@pytest.mark.parametrize(
    "derive",
    [
        lambda x: x.astype("float32"),
        lambda x: x.reshape(3),
        lambda x: +x,
        lambda x: x.at[0:0].set(1),
        lambda x: x.copy(),
        lambda x: pnp.take(x, pnp.arange(3)),
        pnp.array,
        lambda x: pnp.broadcast_arrays(x, x)[0],
        lambda x: plax.jacfwd(lambda s: s * x)(1.0),
        plax.checkpoint(lambda x: x),
        with_jvp_rule(lambda x: x),
        pnp.clip,
        lax.stop_gradient,
        jit(lambda x: x),
        vmap(lambda x: x),
        lambda x: plax.jvp(lambda y: y, (x,), (x,))[1],
        lambda x: lax.cond(True, lambda: x, lambda: x),
    ],
)
def test_assigning_to_a_result_leaves_the_argument_alone(derive):
    x = pnp.asarray(X)
    y = derive(x)
    y[0] = 9
    assert (x.tolist(), y.tolist()) == ([1, 2, 3], [9, 2, 3])


def test_what_was_kept_of_an_array_does_not_change_with_it():
    x = pnp.asarray(X)
    view, pullback = np.asarray(x), plax.vjp(pnp.square, x)[1]
    a, b = grad(lambda a, b: ((a + b) * X).sum(), (0, 1))(X, X)
    x[0] = a[0] = 9
    assert_same([view, pullback(np.ones(3, "f4"))[0] / 2, b], [X] * 3)


def assign(x):
    x[0] = 1.0
    return x.sum()


def assign_to_a_temporary():
    OUTSIDE.reshape(1, 2)[0, 0] = 1


def assign_after_capture(x):
    jit(lambda: x + 1)()
    assign(x)


OUTSIDE = pnp.zeros(2)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: jit(assign)(X), r"x, an argument of jit\(assign\)"),
        (lambda: grad(assign)(X), "an argument of grad"),
        (lambda: lax.scan(lambda c, _: (c, assign(c)), X, length=1), "an argument of scan"),
        (lambda: jit(lambda: assign(OUTSIDE))(), "from outside"),
        (lambda: jit(lambda x: (lambda y: vmap(lambda _: assign(y))(x))(x + 1))(X), "from outside"),
        (lambda: assign(pnp.zeros((2, 2))[0]), "result of indexing"),
        (lambda: assign(next(iter(pnp.zeros((2, 2))))), "result of indexing"),
        (assign_to_a_temporary, "or a call"),
        (lambda: assign_after_capture(pnp.zeros(2)), "has captured it"),
        (lambda: assign_after_capture(pnp.asarray(X)), "has captured it"),
        (lambda: assign(pnp.zeros((2, 2)).T), "transposing"),
    ],
)
def test_refusals_give_the_way_out(action, message):
    with pytest.raises(errors.ArgumentError, match=rf"{message}(.|\n)*\.copy\(\)"):
        action()
    assert OUTSIDE.tolist() == [0, 0]
