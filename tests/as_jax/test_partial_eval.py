"""`linear_util`, `api_util` and partial evaluation, each beside JAX's own."""

import importlib
import types

import jax
import numpy as np
import pytest

import plax
from plax._as_jax.finder import NAMES

X = np.arange(1.0, 4.0, dtype="float32")


@pytest.fixture(params=[plax, jax], ids=lambda lib: lib.__name__)
def lib(request):
    """A library, with the modules under test as `lu`, `api_util`, `pe` and `core`."""

    def module(name):
        if request.param is jax:
            return importlib.import_module(name)
        return types.SimpleNamespace(**NAMES[name])

    found = types.SimpleNamespace(
        **{x: getattr(request.param, x) for x in "lax jit grad checkpoint tree typeof".split()},
        np=request.param.numpy,
        lu=module("jax.extend.linear_util"),
        api_util=module("jax.api_util"),
        pe=module("jax.interpreters.partial_eval"),
        core=module("jax.core"),
    )
    info = found.api_util.debug_info("test", lambda *xs: None, (), {})
    info = info.with_unknown_names() if request.param is jax else info
    found.wrap = lambda f, params=None: found.lu.wrap_init(f, params, debug_info=info)
    return found


def test_layers_run_from_the_outside_in(lib):
    @lib.lu.transformation
    def shifted(by, x):
        yield (yield (x + by,), {}) - by

    @lib.lu.transformation_with_aux
    def counted(*args):
        result = yield args, {}
        yield result, len(args)

    @lib.lu.transformation2
    def doubled(f, x):
        return f(2 * x)

    f, count = counted(doubled(shifted(lib.wrap(lambda x, k: x * k, {"k": 10}), 1)))
    with pytest.raises(lib.lu.StoreException):
        count()
    assert (f.call_wrapped(3), count()) == (69, 1)


def test_flattening(lib):
    leaves, structure = lib.tree.flatten((({"a": 1},), {"b": 2}))
    flat, out = lib.api_util.flatten_fun(lib.wrap(lambda d, b: {"sum": d["a"] + b}), structure)
    results = flat.call_wrapped(*leaves)
    assert lib.tree.unflatten(out(), results) == {"sum": 3}
    structure = lib.tree.structure(([1, 2], 3))
    assert lib.api_util.flatten_axes("axes", structure, (None, 1)) == [None, None, 1]
    f, chosen = lib.api_util.argnums_partial(lib.wrap(lambda a, b: a - b), 1, (10, 3))
    assert (chosen, f.call_wrapped(4)) == ((3,), 6)


def _both(known, x):
    return 2 * known, known * x


# Each gives twice its known argument, and something that depends on the other.
PROGRAMS = {
    "plain": lambda lib, *xs: _both(*xs),
    "jit": lambda lib, *xs: lib.jit(_both)(*xs),
    "checkpoint": lambda lib, *xs: lib.checkpoint(_both)(*xs),
    "cond": lambda lib, *xs: lib.lax.cond(xs[0][0] > 0, _both, lambda *xs: xs, *xs),
    "scan": lambda lib, *xs: lib.lax.scan(lambda c, _: (_both(*c), None), xs, length=1)[0],
    "while": lambda lib, *xs: lib.lax.while_loop(lambda c: c[0][0] < 2, lambda c: _both(*c), xs),
}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_what_is_known_is_computed_and_the_rest_is_a_jaxpr(lib, program):
    def evaluated(known):
        pvals = [lib.pe.PartialVal.known(known), lib.pe.PartialVal.unknown(lib.typeof(X))]
        fun = lib.wrap(lambda *xs: list(program(lib, *xs)))
        jaxpr, (first, second), consts = lib.pe.trace_to_jaxpr_nounits(fun, pvals)
        assert first.is_known()
        assert (second.is_known(), second.get_aval().shape) == (False, (3,))
        return first.get_known(), *lib.core.eval_jaxpr(jaxpr, consts, X + 1)

    for way in (evaluated, lib.jit(evaluated)):
        np.testing.assert_array_equal(way(lib.np.asarray(X)), [2 * X, X * (X + 1)])


def test_a_known_result_has_a_value_and_a_derivative(lib):
    def f(w):
        fun = lib.wrap(lambda x: [w**2 if w > 0 else w, 7, w * x, w])
        pvals = [lib.pe.PartialVal.unknown(lib.typeof(X))]
        _, results, _ = lib.pe.trace_to_jaxpr_nounits(fun, pvals, [False, False, False, True])
        assert [aval is None for aval, _ in results] == [True, True, False, False]
        return results[0][1] * results[1][1]

    assert lib.grad(f)(3.0) == 42


def test_trace_to_jaxpr_dynamic(lib):
    w = lib.np.asarray(X)
    fun = lib.wrap(lambda x: [w @ x])
    jaxpr, (aval,), consts = lib.pe.trace_to_jaxpr_dynamic(fun, [lib.typeof(X)])
    assert aval.shape == ()
    assert lib.core.eval_jaxpr(jaxpr, consts, X) == [14]


@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_dce_jaxpr_keeps_what_the_used_outputs_need(lib, is_rebuilt):
    inner = lib.jit(lambda x, y: (x * 2, y * 3))
    fun = lib.wrap(lambda x, y, z: [*inner(x, y), z + 1])
    jaxpr, _, consts = lib.pe.trace_to_jaxpr_dynamic(fun, [lib.typeof(X)] * 3)
    jaxpr = jaxpr.replace() if is_rebuilt else jaxpr
    assert lib.pe.dce_jaxpr(jaxpr, [True] * 3)[1] == [True] * 3
    pruned, used = lib.pe.dce_jaxpr(jaxpr, [False, True, False], [False, False, True])
    assert used == [False, True, True]
    np.testing.assert_array_equal(lib.core.eval_jaxpr(pruned, consts, X, -X), [3 * X])
