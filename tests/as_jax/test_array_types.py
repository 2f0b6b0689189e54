"""What libraries assume about the types of arrays."""

import numpy as np
import pytest

import plax
from plax._as_jax.finder import NAMES
from plax._as_jax.placeholders import NotServedError


def test_only_classes_that_are_like_numpy_arrays_can_be_registered():
    class Variable(np.ndarray):
        pass

    table = NAMES["jax.core"]["pytype_aval_mappings"]
    table[Variable] = table[np.ndarray]
    assert table.pop(Variable)(np.ones(2).view(Variable)).shape == (2,)
    with pytest.raises(NotServedError, match="pytype_aval_mappings for str"):
        table[str] = table[np.ndarray]


def test_reshaping_a_numpy_array_stays_concrete():
    reshape = NAMES["jax.numpy"]["reshape"]

    def function(x):
        assert reshape(np.arange(4), shape=(2, 2), order="F").tolist() == [[0, 2], [1, 3]]
        return reshape(x, -1)

    assert plax.jit(function)(np.ones((2, 2))).shape == (4,)


def test_live_arrays_follow_deletion():
    live_arrays, x = NAMES["jax"]["live_arrays"], plax.numpy.arange(3)
    assert any(y is x for y in live_arrays())
    x.delete()
    assert not any(y is x for y in live_arrays())
