import textwrap

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import P, debug, errors

pytestmark = pytest.mark.skipif(
    plax.default_backend() != "cpu" or plax.device_count() < 4, reason="needs four CPU devices"
)

PICTURES = [
    ((4, 6), P("y", "x"), """
           0:3     3:6
        +-------+-------+
    0:2 | CPU 0 | CPU 2 |
        +-------+-------+
    2:4 | CPU 1 | CPU 3 |
        +-------+-------+
    """),
    ((8,), P("y"), """
        0:4        4:8
    +----------+----------+
    | CPU 0, 2 | CPU 1, 3 |
    +----------+----------+
    """),
    ((), P(), """
    +----------------+
    | CPU 0, 1, 2, 3 |
    +----------------+
    """),
    ((2, 4, 3), P(None, "x"), """
                 0:3
             +----------+
    0:2, 0:2 | CPU 0, 1 |
             +----------+
    0:2, 2:4 | CPU 2, 3 |
             +----------+
    """),
]  # fmt: skip


def on_mesh(spec):
    return plax.NamedSharding(plax.make_mesh((2, 2), ("x", "y")), spec)


@pytest.mark.parametrize(("shape", "spec", "picture"), PICTURES)
def test_pictures(shape, spec, picture, capsys):
    x = plax.device_put(pnp.ones(shape), on_mesh(spec))
    debug.visualize_sharding(shape, x.sharding, use_color=False)
    debug.visualize_array_sharding(x)
    plax.jit(lambda x: debug.visualize_array_sharding(x + 1))(x)
    assert capsys.readouterr().out == textwrap.dedent(picture).lstrip("\n") * 3


def test_one_device_and_a_narrow_page(capsys):
    debug.visualize_array_sharding(pnp.ones((2, 0)))
    plax.jit(debug.visualize_array_sharding)(pnp.ones(3))
    assert capsys.readouterr().out.count("| CPU 0 |") == 2
    debug.visualize_sharding((), on_mesh(P()), max_width=13)
    assert capsys.readouterr().out.splitlines()[1:3] == ["| CPU 0, 1, |", "|   2, 3    |"]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: debug.visualize_array_sharding(np.ones(2)), errors.ArgumentError),
        (lambda: debug.visualize_sharding((4,), P("x")), errors.ArgumentError),
        (lambda: debug.visualize_sharding((-4,), on_mesh(P("x"))), errors.ShapeError),
        (lambda: debug.visualize_sharding((3,), on_mesh(P("x"))), errors.ShardingError),
        (lambda: debug.visualize_sharding((4,), on_mesh(P("x", "y"))), errors.ShardingError),
    ],
)
def test_mistakes(call, error):
    with pytest.raises(error):
        call()
