import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import errors, grad, jit, lax, vmap
from plax.scipy.sparse import linalg
from tests.derivatives import check_derivatives
from tests.support import WAYS, assert_same, generator, sample

RNG = generator("solves")
A, B = sample("f64[4,4]", RNG) + 5 * np.eye(4), sample("f64[4]", RNG)


def richardson(product, b):
    """Has no reverse mode of its own."""
    return lax.while_loop(
        lambda x: pnp.abs(product(x) - b).max() > 1e-14 * pnp.abs(b).max(),
        lambda x: x + (b - product(x)) / 8,
        0 * b,
    )


def solve(a, b):
    return lax.custom_linear_solve(lambda x: a @ x, b, richardson, richardson)


def test_a_linear_solve_is_differentiated_through_its_equation():
    check_derivatives(jit(lambda a, b: [solve(a, b)]), [*map(plax.from_numpy, (A, B))], RNG)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_batched_solves_and_their_gradients(way):
    matrices = plax.from_numpy(np.stack([A, A.T]))
    result = way(grad(lambda b: vmap(solve, (0, None))(matrices, b).sum()))(plax.from_numpy(B))
    assert_same(result, np.linalg.inv(A).sum(0) + np.linalg.inv(A).sum(1), 1e-10)


def test_reverse_mode_needs_the_transposed_solver():
    def f(b):
        return lax.custom_linear_solve(lambda x: 2 * x, b, lambda _, y: (y / 2, 7), has_aux=True)

    assert_same(plax.jacfwd(f, has_aux=True)(1.0), (np.float32(0.5), np.int32(7)))
    with pytest.raises(errors.DerivativeError, match="transpose_solve"):
        grad(f, has_aux=True)(1.0)


@pytest.mark.parametrize(
    "inside", [lambda f: f, jit, lambda f: lambda a: vmap(f)(pnp.stack([a, 2 * a]))]
)
def test_a_root_is_differentiated_through_its_equation(inside):
    def on_host(f, x):
        return plax.pure_callback(np.cbrt, x, -f(0 * x))

    def cube_root(a):
        return lax.custom_root(lambda x: x**3 - a, a, on_host, lambda g, y: y / g(pnp.ones_like(y)))

    check_derivatives(lambda a: [inside(cube_root)(a)], [plax.from_numpy(np.float64([2, 3]))], RNG)


@pytest.mark.parametrize("name", linalg.__all__)
@pytest.mark.parametrize("dtype", ["f64", "c128"])
def test_iterative_solvers(name, dtype):
    a, b = sample(f"{dtype}[6,6]", RNG) + 6 * np.eye(6), sample(f"{dtype}[6]", RNG)
    a = a @ a.conj().T if name == "cg" else a
    options = {"restart": 4} if name == "gmres" else {}

    def solution(a, b):
        def product(tree):
            return pnp.split(a @ pnp.concatenate(tree), [2])

        def scaled(tree):
            return [tree[0] / 2, tree[1]]

        parts = pnp.split(b, [2])
        x, _ = getattr(linalg, name)(product, parts, parts, tol=1e-13, M=scaled, **options)
        return pnp.concatenate(x)

    def with_gradients(function):
        def both(a, b):
            x, pullback = plax.vjp(function, a, b)
            return x, pullback(b * 1e-200), pullback(b)

        return jit(both)(plax.from_numpy(a), plax.from_numpy(b))

    got, want = with_gradients(solution), with_gradients(pnp.linalg.solve)
    assert_same(got, want, 1e-9)
    assert_same(got[1][1] * 1e200, want[2][1], 1e-9)


@pytest.mark.parametrize("name", linalg.__all__)
def test_solvers_at_the_edges(name):
    solver = jit(lambda b: getattr(linalg, name)(np.eye(2, dtype="f4") * 2, b)[0])
    assert solver(np.float32([0, 0])).tolist() == [0, 0]
    assert solver(np.float32([2, 4])).tolist() == pytest.approx([1, 2])
    assert np.isnan(solver(np.float32([np.nan, 1]))).all()
    with pytest.raises(errors.ShapeError, match="square"):
        getattr(linalg, name)(np.ones((2, 3)), np.ones(2))


def test_the_guess_is_used_even_where_its_residual_is_large():
    x, _ = linalg.cg(
        np.diag(np.float32([1, 1000])), np.ones(2, "f4"), np.float32([1, 0.01]), maxiter=1
    )
    assert_same(x, np.float32([1, 0.001]))
