"""Layouts and back ends, of each of which an array has one."""

import jax
import numpy as np
import pytest

import plax
from plax.errors import ShardingError
from plax.experimental.layout import Format, Layout

ROWS = plax.NamedSharding(plax.make_mesh((2,), ("x",)), plax.P("x"))
A = np.arange(12, dtype="float32").reshape(4, 3)


def test_an_array_has_the_layout_that_it_has_in_jax():
    ours, theirs = plax.device_put(A, ROWS).format, jax.device_put(A).format
    assert repr(ours.layout) == repr(theirs.layout)
    assert ours.sharding == ROWS


@pytest.mark.parametrize("layout", [None, Layout.AUTO, Layout((0, 1))], ids=repr)
def test_a_format_serves_as_its_sharding(layout):
    wanted = Format(layout, ROWS)
    for x in plax.device_put(A, wanted), plax.jit(lambda x: x, out_shardings=wanted)(A):
        assert x.sharding == ROWS
        np.testing.assert_array_equal(x, A)
    assert plax.ShapeDtypeStruct(A.shape, A.dtype, sharding=wanted).format.sharding == ROWS


def test_a_format_without_a_sharding_leaves_an_array_where_it_is():
    free = Format(Layout.AUTO)
    doubled = plax.jit(lambda x: 2 * x, in_shardings=free, out_shardings=free)
    assert doubled(plax.device_put(A, ROWS)).sharding == ROWS


@pytest.mark.parametrize("layout", [Layout((1, 0)), Layout((0, 1), [(8, 128)])], ids=repr)
def test_another_layout_is_refused(layout):
    with pytest.raises(ShardingError, match="row-major"):
        plax.device_put(A, Format(layout, ROWS))


def test_a_device_has_one_back_end():
    first, second = plax.devices()[:2]
    assert first.client is second.client
    assert first.client.devices() == plax.devices()
