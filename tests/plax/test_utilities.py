"""Small functions of JAX's interface that belong to no larger subject."""

import jax
import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax.test_util import check_jvp, check_vjp
from tests.support import assert_same

X = np.float32([0.5, 2])


@pytest.mark.parametrize("argnums", [1, (0, 1)])
def test_the_two_passes_are_traced_once(argnums):
    def both(functions):
        forward, backward = functions
        result, residuals, aux = forward(X, 2 * X)
        return result, aux, backward(residuals, X)

    ours, theirs = (
        lib.fwd_and_bwd(lambda x, w, lib=lib: (lib.numpy.sin(x * w), x), argnums, has_aux=True)
        for lib in (plax, jax)
    )
    both(ours)
    with plax.no_tracing():
        assert_same(both(ours), both(theirs))


def test_a_tape_may_name_axes():
    tape = plax.make_tape(lambda x: plax.lax.pmean(x, "i"), axis_env=[("i", 4)])(X)
    assert "all_reduce x axes=([i,4])" in str(tape)


def jvp_of_sine(value, slope):
    return lambda x, dx: (value(*x), slope(*x) * dx[0])


def vjp_of_sine(value, slope):
    return lambda x: (value(x), lambda cotangent: (np.asarray(slope(x) * cotangent),))


@pytest.mark.parametrize(("check", "rule"), [(check_jvp, jvp_of_sine), (check_vjp, vjp_of_sine)])
def test_checking_a_derivative_that_is_written_by_hand(check, rule):
    check(pnp.sin, rule(pnp.sin, pnp.cos), (X,))
    with pytest.raises(AssertionError, match="of sine differs from finite differences"):
        check(pnp.sin, rule(pnp.sin, pnp.sin), (X,), err_msg="sine")
    with pytest.raises(AssertionError, match="result differs"):
        check(pnp.sin, rule(pnp.cos, pnp.cos), (X,))


def test_copying_to_the_host_passes_over_other_leaves_and_refuses_a_deleted_array():
    tree = {"x": plax.device_put(X), "name": "x"}
    assert plax.copy_to_host_async(tree) is tree
    tree["x"].delete()
    with pytest.raises(plax.errors.DeletedArrayError):
        plax.copy_to_host_async(tree)


def test_the_environment(monkeypatch, capsys):
    monkeypatch.setenv("PLAX_EXAMPLE", "1")
    plax.print_environment_info()
    lines = capsys.readouterr().out.splitlines()
    assert {f"plax: {plax.__version__}", f"numpy: {np.__version__}", "PLAX_EXAMPLE=1"} <= {*lines}
