"""`lax.composite`: what reaches StableHLO, and what is refused."""

import numpy as np
import pytest

import plax
import txpr
from plax import lax
from plax.errors import ArgumentError, UnexpectedTracerError

split = lax.composite(lambda x, unused, *, by, **_: (x * by, x / by), "test.split", version=2)


def first_part(x):
    table = np.float32([[1, 2]])
    options = {"mode": "a\n", "axes": (0, 1), "exact": True, "to": np.int8, "nothing": None}
    return split(x, x + 1, by=4.0, table=table, **options)[0]


def test_the_operation_keeps_its_name_attributes_and_whole_signature():
    (line,) = (x for x in plax.jit(first_part).lower(1.0).as_text().splitlines() if "split" in x)
    assert (
        '{composite_attributes = {"axes" = [0 : i64, 1 : i64], "by" = 4.0 : f64, "exact" = true, '
        '"mode" = "a\\0A", "to" = i8, "table" = dense<"0x0000803f00000040"> : tensor<1x2xf32>}'
    ) in line
    assert "version = 2 : i32} : (tensor<f32>, tensor<f32>) -> (tensor<f32>, tensor<f32>)" in line
    assert plax.jit(first_part)(2.0) == 8


def test_it_is_exported_and_printed():
    artifact = plax.stablehlo.export(first_part, np.float32(1))
    assert b"composite_v" in artifact and b"test.split" in artifact
    assert plax.stablehlo.load(artifact)(np.float32(2))[0] == 8
    tape = plax.make_tape(first_part)(1.0)
    assert txpr.parse(str(tape)) == tape


def test_mistakes():
    with pytest.raises(ArgumentError, match=r"namespace\.op"):
        lax.composite(abs, "plain")
    with pytest.raises(UnexpectedTracerError, match=r"attribute by of test\.split is traced"):
        plax.jit(lambda x: split(x, x, by=x))(1.0)
    with pytest.raises(UnexpectedTracerError, match="closes over"):
        plax.jit(lambda x: lax.composite(lambda y: x + y, "test.add")(x))(1.0)
