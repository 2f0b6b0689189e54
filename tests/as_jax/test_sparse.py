"""Sparse arrays can be held and made dense. Nothing else is served."""

import numpy as np
import pytest
from jax.experimental import sparse

import plax
from plax._as_jax.placeholders import NotServedError
from plax._as_jax.served.sparse import BCOO, sparsify
from tests.support import assert_same

DATA = np.arange(1, 7, dtype="float32")
CASES = {
    "repeats and padding": (DATA[:3], [[0, 1], [0, 1], [2, 3]], (2, 3)),
    "rows": (DATA.reshape(2, 3), [[3], [1]], (4, 3)),
    "shared indices": (DATA.reshape(2, 3), [[[0], [3], [1]]], (2, 4)),
    "no sparse axis": (DATA.reshape(2, 3), np.zeros((2, 0), "int32"), (3,)),
}


@pytest.mark.parametrize(("data", "indices", "shape"), CASES.values(), ids=CASES)
def test_the_dense_array_is_jaxs(data, indices, shape):
    ours, theirs = (kind((data, np.array(indices)), shape=shape) for kind in (BCOO, sparse.BCOO))
    assert_same(plax.jit(BCOO.todense)(ours), theirs.todense())


def test_computing_is_refused():
    x, dense = BCOO((DATA[:1], [[0]]), shape=(2,)), plax.numpy.ones(2)
    for misuse in (
        lambda: x @ dense,
        lambda: dense + x,
        lambda: plax.numpy.sin(x),
        lambda: x.sum(),
        lambda: BCOO.fromdense(dense),
        lambda: sparsify(abs)(x),
    ):
        with pytest.raises(NotServedError, match="sparse"):
            misuse()
