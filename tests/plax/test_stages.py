"""The stages of `jit`, XLA's options, and the mistakes that `jit` refuses."""

import dataclasses
import gc
import pickle
import weakref

import jax
import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import errors, grad, jit, vmap
from tests.support import assert_same

X = np.arange(4, dtype="f4")
STAGES = {
    "traced": lambda traced: traced,
    "lowered": lambda traced: traced.lower(),
    "compiled": lambda traced: traced.lower().compile(),
}


def step(state, count, *, batch):
    return {"w": state["w"] + batch * count, "n": state["n"] + 1}


@pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)
def test_each_stage_describes_the_call_as_jax_does(stage):
    def facts(lib):
        jitted = lib.jit(step, static_argnums=1, donate_argnames="state")
        made = stage(jitted.trace({"w": X, "n": np.int32(0)}, 2, batch=X))
        return (
            lib.tree.map(lambda x: (x.shape, x.dtype, x.donated), made.args_info),
            lib.tree.map(lambda x: (x.shape, x.dtype), (made.in_avals, made.out_info)),
            made.donate_argnums,
        )

    assert facts(plax) == facts(jax)


def test_a_traced_function_is_called_under_transforms_without_its_python():
    calls = []
    traced = jit(lambda x: calls.append(1) or (x**2).sum()).trace(X)
    assert_same([traced(X), grad(traced)(X)], [np.float32(14), 2 * X])
    assert (len(calls), traced.fun_name, traced.out_avals.shape) == (1, "lambda", ())
    with pytest.raises(errors.ShapeError, match=r"traced for x: f32\[4\]"):
        traced(X[:2])


def test_a_function_that_closes_over_a_traced_value_is_traced_but_not_lowered():
    assert grad(lambda y: jit(lambda x: x * y).trace(1.0)(3.0))(2.0) == 3
    with pytest.raises(errors.ArgumentError, match="closes over"):
        grad(lambda y: jit(lambda x: x * y).lower(1.0))(2.0)


def test_a_lowered_function_does_not_keep_its_arguments():
    x = pnp.asarray(X)
    lowered, alive = jit(pnp.sin).lower(x), weakref.ref(x)
    del x
    gc.collect()
    assert alive() is None
    assert_same(lowered.compile()(X), np.sin(X))


@pytest.mark.parametrize(("dialect", "word"), [(None, "stablehlo.sine"), ("hlo", " sine(")])
@pytest.mark.parametrize("debug_info", [False, True])
def test_the_text(dialect, word, debug_info):
    text = jit(lambda x: pnp.sin(x)).lower(X).as_text(dialect, debug_info=debug_info)
    assert word in text
    assert ("test_stages.py:" in text) == debug_info


@pytest.mark.cpu
def test_lowering_for_a_platform_that_is_not_there():
    traced = jit(pnp.linalg.cholesky).trace(4 * np.eye(2, dtype="f4"))
    assert "lapack" in traced.lower().as_text()
    for_tpu, for_both = (traced.lower(lowering_platforms=x) for x in [("tpu",), ("tpu", "cpu")])
    assert "lapack" not in for_tpu.as_text() + for_both.as_text()
    assert_same(for_both.compile()(9 * np.eye(2)), 3 * np.eye(2, dtype="f4"))
    with pytest.raises(errors.PlatformError, match="lowered for tpu"):
        for_tpu.compile()


def test_a_compiled_function_tells_where_its_arrays_are():
    rows = plax.NamedSharding(plax.make_mesh((2,), ("i",)), plax.P("i"))
    lowered = jit(lambda x: x * 2).lower(plax.device_put(X, rows))
    compiled = lowered.compile(device_assignment=plax.devices()[:2])
    assert compiled.input_formats[0][0] == compiled.output_formats == compiled(X).format
    assert compiled.out_info.sharding == rows
    assert len(compiled.runtime_executable().local_devices()) == 2


def test_compiling_for_other_devices():
    rows = plax.NamedSharding(plax.sharding.AbstractMesh((2,), ("i",)), plax.P("i"))
    alone = jit(lambda x: x - x.mean())
    on_mesh = jit(alone, in_shardings=rows, out_shardings=rows)
    for f, devices in [(on_mesh, plax.devices()[:1:-1]), (alone, plax.devices()[3:])]:
        y = f.lower(X).compile(device_assignment=devices)(X)
        assert [shard.device for shard in y.addressable_shards] == devices
        assert_same(y, X - X.mean())


WITH_OPTIONS = {
    "jit": lambda f, given: jit(f, compiler_options=given),
    "grad": lambda f, given: grad(jit(f, compiler_options=given)),
    "vmap of grad": lambda f, given: vmap(grad(jit(f, compiler_options=given))),
    "lowered": lambda f, given: jit(f, compiler_options=given).lower(X).compile(),
    "compile": lambda f, given: jit(f).lower(X).compile(given),
    "compile over jit": lambda f, given: (
        jit(f, compiler_options={"xla_dump_to": ""}).lower(X).compile(given)
    ),
}


@pytest.mark.parametrize("way", WITH_OPTIONS.values(), ids=WITH_OPTIONS)
def test_compiler_options_reach_xla(way, tmp_path):
    def total(x):
        return pnp.sin(x).sum()

    plain = way(total, None)(X)
    assert_same(way(total, {"xla_dump_to": str(tmp_path)})(X), plain)
    assert list(tmp_path.glob("*jit_total*after_optimizations*"))


def test_an_option_that_xla_lacks_is_its_error_and_spoils_nothing():
    lowered = jit(pnp.sin).lower(X)
    with pytest.raises(errors.JaxRuntimeError, match="no_such_flag"):
        lowered.compile({"no_such_flag": 1})
    assert_same(lowered.compile({"optimization_level": 9})(X), np.sin(X))


def test_compiler_options_are_never_lost_in_silence():
    inner = jit(pnp.sin, compiler_options={"xla_embed_ir_in_executable": True})
    assert plax.eval_shape(inner, X).shape == X.shape
    for f in (inner, pickle.loads(pickle.dumps(inner))):
        with pytest.raises(errors.ArgumentError, match="cannot hold inside jit"):
            jit(lambda x, f=f: f(x))(X)
    with pytest.warns(UserWarning, match="cannot hold inside vjp"):
        plax.vjp(inner, X)


def test_a_donation_that_saves_nothing_warns_once():
    f = jit(lambda kept, lost, unused: kept + lost.sum(), donate_argnums=(0, 1, 2))
    with pytest.warns(UserWarning, match=r"not usable: lost: f32\[2\]\. "):
        f(X, X[:2], X[:3])
    assert_same(f(X, X[:2], X[:3]), X + 1)


def test_a_donation_that_jax_takes_in_silence_gives_no_warning():
    sharded = plax.device_put(
        np.ones(4, "float32"), plax.NamedSharding(plax.make_mesh((2,), ("i",)), plax.P("i"))
    )
    assert jit(lambda x: x.sum(), donate_argnums=0)(sharded) == 4
    assert jit(lambda x: x.astype("float16"), donate_argnums=0)(np.float32(3)) == 3


def test_the_results_of_a_finished_program_are_checked_on_request():
    log, minus_one = jit(plax.numpy.log), np.float32(-1)
    for run in (log.lower(minus_one).compile(), plax.export.export(log)(minus_one).call):
        assert np.isnan([run(minus_one), run(minus_one)]).all()
        for _ in range(2):
            with plax.debug_nans(), pytest.raises(FloatingPointError, match="log: the result"):
                run(minus_one)


def test_repeated_calls_of_a_compiled_function_are_checked_as_the_first():
    compiled = jit(lambda x, y: x["a"] * y).lower({"a": X}, 2.0).compile()
    for factor in map(float, range(20)):  # the last calls are native
        assert_same(compiled({"a": X}, factor), X * np.float32(factor))
    for wrong in ({"b": X}, {"a": X[:1]}, {"a": plax.device_put(X, plax.devices()[1])}):
        with pytest.raises(errors.Error, match="was compiled for"):
            compiled(wrong, 2.0)
    with pytest.raises(errors.ArgumentError, match="cannot be traced"):
        jit(compiled)({"a": X}, 2.0)


def test_clearing_a_functions_cache_frees_its_executable():
    f = jit(lambda x: x * 31 + 17)
    executable = weakref.ref(f.lower(X)._program.executable)
    f.clear_cache()
    gc.collect()
    assert executable() is None


def test_an_empty_choice_of_names_is_not_extended():
    is_traced = []
    f = lambda x, y: is_traced.append(isinstance(y, plax.core.Tracer))  # noqa: E731
    for names in (None, ()):
        jit(f, static_argnums=1, static_argnames=names)(1, y=2)
    assert is_traced == [False, True]


@dataclasses.dataclass(unsafe_hash=True)
class Config:
    table: object = dataclasses.field(hash=False)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: jit(lambda: (yield)), "generator"),
        (lambda: jit(staticmethod(abs)), "@staticmethod above @jit"),
        (lambda: jit(lambda a, /, **rest: a, static_argnames="a"), "only by position"),
        (lambda: jit(lambda *all, **rest: 0, donate_argnames="all"), "only by position"),
        (lambda: jit(max, donate_argnames="a"), "no signature"),
        (lambda: jit(lambda **named: 0, static_argnames=[0]), "must be strings"),
        (lambda: jit(abs, device="cpu"), "not among plax.devices"),
        (lambda: plax.named_scope(3).__enter__(), "must be a string"),
        (
            lambda: list(map(jit(lambda _: 0, static_argnums=0), [Config(X), Config(-X)])),
            "cannot be compared",
        ),
        (lambda: jit(abs, compiler_options=["a"]), "must be a dict"),
        (lambda: jit(abs, compiler_options={"a": [1]}), "bools, numbers or strings"),
        (lambda: jit(abs).trace(X).lower(lowering_platforms="cpu"), "must be a tuple"),
        (lambda: jit(abs).trace(X).lower(lowering_platforms=["abacus"]), "abacus"),
        (
            lambda: jit(abs).lower(X).compile(device_assignment=plax.devices()),
            "lowered for 1 devices",
        ),
    ],
)
def test_mistakes(call, words):
    with pytest.raises(errors.ArgumentError, match=words):
        call()


def test_a_wrapper_of_an_array_is_refused_even_after_a_call_of_its_type():
    f, wrapper = jit(lambda x: x), type("Wrapper", (), {"__jax_array__": lambda self: X})()
    f(X)
    assert not pnp.isscalar(wrapper)
    with pytest.raises(errors.ArgumentError, match="argument x: a Wrapper would reach"):
        f(wrapper)


def test_a_description_is_an_argument_only_where_nothing_runs():
    def call():
        return jit(pnp.sum)(plax.ShapeDtypeStruct((3,), "float16"))

    assert plax.eval_shape(call).dtype == np.float16
    for run in (call, jit(call), lambda: plax.eval_shape(jit(call))):
        with pytest.raises(errors.ArgumentError, match="got ShapeDtypeStruct"):
            run()


def test_a_program_takes_its_arguments_with_the_types_that_in_shardings_gives():
    rows = plax.NamedSharding(plax.make_mesh((2,), ("x",)), plax.P("x"))
    lowered = jit(lambda x: 2 * x, in_shardings=rows).lower(np.ones(4, "float32"))
    for stage in lowered, lowered.compile():
        assert str(stage.in_avals[0][0]) == "float32[4@x]"
