import jax
import numpy as np
import pytest

import plax
from tests.support import WAYS, assert_same

A = np.arange(24, dtype="f4").reshape(2, 3, 4)

PROGRAMS = {
    "axes from the end": lambda px: px.vmap(lambda x: (x, x.sum(0)), -2, (-1, 0))(A),
    "prefix trees": lambda px: px.vmap(
        lambda p, q: {"s": p["a"].sum() + p["b"][1] * q, "q": q},
        [{"a": 1, "b": 0}, None],
        {"s": 1, "q": None},
    )({"a": A, "b": (A[0], A[1])}, np.float32(2)),
    "keywords": lambda px: px.vmap(lambda x, *, y: x * y.sum(), 1)(A, y=A[0]),
    "constant results": lambda px: px.vmap(lambda x: (1.5, np.ones(3, "f4"), None), 0, -1)(A),
    "no mapped argument": lambda px: px.vmap(lambda x: x + 1, None, axis_size=2)(A),
    "empty batch": lambda px: px.vmap(lambda x, i: x[i] @ x.T)(
        px.numpy.asarray(A[:0]), np.zeros(0, "i4")
    ),
    "nested with a closure": lambda px: px.vmap(lambda x: px.vmap(lambda y: x @ y)(A[0]))(A),
    "unmapped objects": lambda px: px.vmap(lambda x, f, s: f(x) * len(s), (0, None, None))(
        A, abs, "ab"
    ),
    "indices": lambda px: px.vmap(px.vmap(lambda x, i: x[i], (0, None)))(A, np.int32([3, -2])),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_like_jax(program, way):
    assert_same(way(lambda: program(plax))(), program(jax))


def test_sum_match_adds_up_what_has_no_axis():
    assert plax.vmap(lambda x: (x.sum(), 1.0), out_axes=None, sum_match=True)(A) == (A.sum(), 1)
    with pytest.raises(TypeError, match="for each positional argument"):
        plax.vmap(abs, in_axes={"a": 0})
