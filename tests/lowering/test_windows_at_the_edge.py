"""Convolutions, gathers and scatters that XLA gets wrong on one device, unless they are guarded."""

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import lax
from tests.support import WAYS, assert_same, generator, sample

NHC = ("NHC", "HIO", "NHC")


@pytest.mark.parametrize("dilation", [1, 3])
@pytest.mark.parametrize(
    "padding", [(3, 0), (0, 4), (-5, 1), (2, -4), (-1, -2), (-40, 43)], ids=str
)
def test_a_convolution_and_its_gradients_read_only_the_array(padding, dilation):
    def both(x, w):
        y, pullback = plax.vjp(
            lambda x, w: lax.conv_general_dilated(x, w, (1,), [padding], (dilation,), None, NHC),
            x,
            w,
        )
        return y, pullback(y % 3 + 1)

    rng = generator("cropping")
    x, w = (np.floor(sample(spec, rng)) for spec in ("f32[3,12,16]", "f32[2,16,16]"))
    assert_same(plax.jit(both)(x, w), WAYS["interpreted"](both)(x, w))


@pytest.mark.parametrize(
    ("scatter", "expected"),
    [(lax.scatter_add, 20), (lax.scatter_mul, 300), (lax.scatter_min, 2), (lax.scatter, 5)],
)
@pytest.mark.parametrize("shape", [(), (1,), (2, 1)])
def test_updates_with_empty_index_vectors_all_arrive(scatter, expected, shape):
    numbers = lax.ScatterDimensionNumbers(tuple(range(1, len(shape) + 1)), (), ())
    x, nowhere = np.full(shape, 10, np.int32), np.zeros((3, 0), np.int32)
    updates = np.multiply.outer(np.int32([2, 3, 5]), np.ones(shape, np.int32))
    got = plax.jit(lambda *args: scatter(*args, numbers))(x, nowhere, updates)
    assert_same(got, np.full_like(x, expected))


@pytest.mark.parametrize("unique", ["true", "false"])
def test_a_scatter_into_two_equal_arrays_keeps_them_apart(unique):
    function = plax.stablehlo.load(f"""
      func.func @main(%x: tensor<3xf32>, %a: tensor<2xf32>, %b: tensor<2xf32>)
          -> (tensor<3xf32>, tensor<3xf32>) {{
        %i = stablehlo.constant dense<[[2], [0]]> : tensor<2x1xi32>
        %r:2 = "stablehlo.scatter"(%x, %x, %i, %a, %b) <{{unique_indices = {unique},
          scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0],
            scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}}> ({{
        ^bb0(%p: tensor<f32>, %q: tensor<f32>, %u: tensor<f32>, %v: tensor<f32>):
          stablehlo.return %u, %v : tensor<f32>, tensor<f32>
        }}) : (tensor<3xf32>, tensor<3xf32>, tensor<2x1xi32>, tensor<2xf32>, tensor<2xf32>)
          -> (tensor<3xf32>, tensor<3xf32>)
        return %r#0, %r#1 : tensor<3xf32>, tensor<3xf32>
      }}""")
    got = plax.jit(lambda a, b: function(pnp.zeros(3), a, b))(*np.float32([[1, 2], [3, 4]]))
    assert_same(got, [np.float32([2, 0, 1]), np.float32([4, 0, 3])])


def window(x, i):
    return lax.gather(x, i[None], lax.GatherDimensionNumbers((0,), (), (0,)), (4,), mode="clip")


@pytest.mark.parametrize("first", [window, lambda x, i: lax.dynamic_slice(x, [i], [4])])
@pytest.mark.parametrize(
    "second",
    [
        lambda x, j: x.at[j].add(2),
        lambda x, j: x.at[j[None]].set(2),
        lambda x, j: x.at[j[None]].get(mode="clip"),
        lambda x, j: lax.dynamic_slice(x, [j], [1]),
    ],
    ids=["add", "set", "gather", "slice"],
)
def test_an_index_that_is_out_of_a_slices_range_does_not_reach_the_whole_array(first, second):
    def function(x, i, j):
        return second(first(x, i), j)

    jitted = plax.jit(function)
    for starts in [(2, 7), (63, 2), (2, 1)]:
        arguments = pnp.arange(16.0), *map(pnp.int32, starts)
        assert_same(jitted(*arguments), function(*arguments))
