"""The native kernel for `triangular_solve`, against the interpreter."""

import itertools

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from lowering.kernels.plan import plan_for
from plax.scipy.linalg import solve_triangular
from tests.kernels import WHERE_FASTER, checked, kernels, left_to_xla, needs_kernels, with_gradient
from tests.support import generator

pytestmark = needs_kernels


def system(batch, rows, columns):
    """Both triangles are well conditioned, also with ones on the diagonal."""
    rng = generator(str((batch, rows, columns)))
    a = rng.normal(size=(*batch, rows, rows)) / (2 * rows) + np.diag(rng.uniform(1, 2, rows))
    return a.astype("f4"), rng.normal(size=(*batch, rows, columns)).astype("f4")


@pytest.mark.parametrize(
    ("batch", "rows", "columns"),
    [((), 1, 1), ((), 16, 64), ((), 203, 1), ((), 70, 131), ((2, 3), 33, 17), ((40,), 5, 2)],
)
def test_each_kind_of_triangle(batch, rows, columns):
    def solutions(a, b):
        return [
            solve_triangular(a, b, trans=trans, lower=lower, unit_diagonal=unit)
            for trans, lower, unit in itertools.product("NT", *[(False, True)] * 2)
        ]

    tuned = checked(solutions, *system(batch, rows, columns), tolerance=1e-6)
    assert len(kernels(tuned, "substitution")) == 8


def test_operands_are_read_through_views():
    def solution(a, b):
        return solve_triangular(a[::-1, ::-1][3:, 3:], b.T[:37, ::2]), solve_triangular(
            a, pnp.ones((40, 3))
        )

    a, b = system((), 40, 40)
    tuned = checked(solution, a, b, target=WHERE_FASTER, tolerance=1e-6)
    assert left_to_xla(tuned).isdisjoint({"triangular_solve", "rev", "slice"})


@pytest.mark.parametrize("lower", [False, True])
def test_the_other_triangle_is_not_read_and_a_nan_reaches_only_later_rows(lower):
    a, b = system((), 50, 20)
    a[~np.tri(50, dtype=bool) if lower else np.tri(50, k=-1, dtype=bool)] = np.nan
    b[20, 3] = np.nan
    checked(lambda a, b: solve_triangular(a, b, lower=lower), a, b, tolerance=1e-6)


def test_the_gradient_of_a_cholesky_factor():
    a, _ = system((), 40, 1)
    function = with_gradient(lambda a: pnp.linalg.cholesky(a @ a.T))
    tuned = checked(function, a, target=WHERE_FASTER, tolerance=1e-5)
    assert "triangular_solve" not in left_to_xla(tuned)


@pytest.mark.parametrize(
    "body",
    [
        lambda a: solve_triangular(a, a) + 1,
        lambda a: solve_triangular(a + 1, a),
        lambda a: solve_triangular(a, a[:, :0]),
        lambda a: solve_triangular(a.astype("float64"), a.astype("float64")),
    ],
)
def test_other_bodies_have_no_plan(body):
    assert plan_for("substitution", plax.make_tape(body)(pnp.ones((4, 4)))) is None
