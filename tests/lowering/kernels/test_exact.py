"""The native interpreter of small operations against their NumPy rules, bit for bit."""

import itertools

import numpy as np
import pytest

import txpr
from lowering.kernels.exact import ExactProgram
from lowering.kernels.library import has_kernels, library
from txpr.builder import bind_all, build
from txpr.types import DTYPES, ArrayType

pytestmark = pytest.mark.skipif(not has_kernels(), reason="the kernels are not built")

UNSIGNED = ("u8", "u16", "u32", "u64")
BINARY = "and or xor shift_left shift_right_logical add sub mul rem lt gt".split()
# A primitive, the dtypes of its operands, and its parameters.
TAKEN = [
    *((name, (x, x), {}) for name, x in itertools.product(BINARY, UNSIGNED)),
    *((name, ("bool", "bool"), {}) for name in ("and", "or", "xor")),
    *((name, ("f32", "f32"), {}) for name in ("add", "sub", "mul", "lt", "gt")),
    *(("not", (x,), {}) for x in UNSIGNED),
    *(("select", ("bool", x, x), {}) for x in ("bool", "i8", "f32", "u64")),
    *(
        ("convert_element_type", (x,), {"dtype": DTYPES[to]})
        for x, to in itertools.product(("bool", "u8", "u64"), ("i8", "u32", "i64"))
    ),
    ("threefry2x32", ("u32",) * 4, {}),
    ("erf_inv", ("f32",), {}),
    ("bitcast_convert_type", ("u32",), {"dtype": DTYPES["f32"]}),
    ("reshape", ("i16",), {"shape": (23, 25)}),
    ("split", ("i16",), {"sizes": (2, 0, 23), "axis": 0}),
]
LEFT = [
    *((name, (x, x), {}) for name, x in [("lt", "i32"), ("rem", "f32"), ("add", "bf16")]),
    ("not", ("bool",), {}),
    ("select", ("bool", "c128", "c128"), {}),
    ("convert_element_type", ("i8",), {"dtype": DTYPES["u32"]}),
    ("convert_element_type", ("u8",), {"dtype": DTYPES["bool"]}),
    ("bitcast_convert_type", ("u32",), {"dtype": DTYPES["u8"]}),
    ("split", ("i16",), {"sizes": (2, 21), "axis": 1}),
]


def values(rng, dtype, shape):
    """Random bits, among which are many extremes."""
    if dtype == np.bool_:
        return rng.random(shape) < 0.5
    x = np.frombuffer(rng.bytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)
    extremes = [0.0, -0.0, 1e-45, 1e-38, 3e38, np.inf, -np.inf] if dtype.kind == "f" else range(70)
    return np.where(rng.random(shape) < 0.5, x, rng.choice(extremes, shape).astype(dtype))


def program_for(name, dtypes, params, shape=(25, 23)):
    types = [ArrayType(shape, DTYPES[x]) for x in dtypes]
    tape = build(name, types, lambda *xs: bind_all(name, xs, **params))
    return tape, ExactProgram(library(), tape.ops, tape.inputs, tape.outputs, {})


@pytest.mark.parametrize(("name", "dtypes", "params"), TAKEN)
def test_it_gives_the_bits_of_the_numpy_rule(name, dtypes, params):
    tape, program = program_for(name, dtypes, params)
    rng = np.random.default_rng(0)
    arrays = [values(rng, x.dtype, x.shape) for x in tape.inputs]
    assert program.results == list(tape.outputs)
    for result, expected in zip(program.run(arrays), txpr.interpret(tape, *arrays), strict=True):
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        is_number = expected == expected  # the bits of a NaN are not defined
        assert np.array_equal(result == result, is_number)
        assert result[is_number].tobytes() == expected[is_number].tobytes()


@pytest.mark.parametrize(("name", "dtypes", "params"), LEFT)
def test_it_leaves_other_operations_to_numpy(name, dtypes, params):
    tape, program = program_for(name, dtypes, params)
    assert (program.others, program.results) == (list(tape.ops), [])


def test_erf_inv_of_every_uniform_draw_is_numpys_or_is_refused():
    tape, program = program_for("erf_inv", ("f32",), {}, (2**14,))
    draws = np.arange(2**23, dtype=np.float32) / 2**22 - np.float32(0.99999994)
    refused = 0
    for x in draws.reshape(-1, 2**14):
        if (results := program.run([x])) is None:
            refused += 1
        else:
            assert results[0].tobytes() == txpr.interpret(tape, x)[0].tobytes()
    assert refused < 5
    assert program.run([np.ones(2**14, np.float32)])[0][0] == np.inf


def test_erf_inv_refuses_a_logarithm_that_is_nearly_halfway_between_floats():
    _, program = program_for("erf_inv", ("f32",), {}, ())
    assert program.run([np.float32(0.031255394)]) is None


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)])
def test_scalars_and_empty_arrays(shape):
    tape, program = program_for("threefry2x32", ("u32",) * 4, {}, shape)
    arrays = [np.full(shape, i, np.uint32) for i in range(4)]
    np.testing.assert_array_equal(program.run(arrays), txpr.interpret(tape, *arrays), strict=True)
