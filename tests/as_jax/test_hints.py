"""Hints to XLA, with which a program gives the values that it gives without them."""

import pytest

import plax
from plax._as_jax.served.hints import compute_on, set_xla_metadata, with_layout_constraint
from plax.experimental.layout import Layout


def cube(x):
    return x**3


def cube_in_a_context(x):
    with set_xla_metadata(group=1), compute_on("gpu_stream:1"):
        return cube(x)


HINTED = {
    "contexts": cube_in_a_context,
    "compute_on": compute_on("device_host")(plax.jit(cube)),
    "metadata of a function": set_xla_metadata(group=1)(cube),
    "metadata of a value": lambda x: set_xla_metadata(cube(x), group=1),
    "layout": lambda x: with_layout_constraint(cube(x), Layout(())),
}


@pytest.mark.parametrize("name", HINTED)
def test_a_hint_changes_neither_a_value_nor_its_slope(name):
    both = plax.value_and_grad(HINTED[name])
    assert both(2.0) == plax.jit(both)(2.0) == (8, 12)


def test_a_jitted_function_keeps_its_methods():
    assert "multiply" in set_xla_metadata(group=1)(plax.jit(cube)).lower(2.0).as_text()


def test_an_unknown_processor_is_refused():
    with pytest.raises(plax.errors.ArgumentError, match="device_host"):
        compute_on("host")
