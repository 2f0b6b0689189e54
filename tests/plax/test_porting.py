"""What programs and libraries written for JAX rely on. Each case runs on both, from one text."""

import collections
import copy
import dataclasses
import functools
import importlib
import pickle

import jax
import numpy as np
import pytest

import plax
from plax.errors import ArgumentError, ConcretizationTypeError, PlatformError
from plax.experimental.ode import odeint


def module(lib, path):
    return importlib.import_module(f"{lib.__name__}.{path}")


def assert_agree(program, tolerance=1e-5):
    got, want = (lib.tree.leaves(program(lib)) for lib in (plax, jax))
    assert len(got) == len(want) > 0
    for ours, theirs in zip(got, want, strict=True):
        if isinstance(theirs, jax.Array):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance)
        else:
            assert ours == theirs


IDIOMS = [
    "repr(Struct((2,), 'float32')), repr(lib.eval_shape(lambda: 1)), repr(lib.typeof(1.0))",
    "dataclasses.is_dataclass(Struct((), 'int32')), copy.deepcopy(Struct((2,), 'int32')).shape",
    "x.aval.shape, lib.jit(lambda y: y.aval.ndim)(x), lib.typeof(x).str_short()",
    "lib.core.ShapedArray((), 'int32', True).weak_type, lib.typeof(1).to_tangent_aval().dtype",
    "xp.zeros(2, lib.float0).dtype, xp.zeros_like(nothing).dtype, xp.result_type(nothing)",
    "xp.zeros_like(nothing, dtype='float32'), Struct((2,), lib.float0).size",
    "lib.custom_derivatives.zero_from_primal([x, x > 0])[1].dtype, lib.lax.dtype(1.0)",
    "str(pickle.loads(pickle.dumps(lib.tree.structure({'a': [1, None]}))))",
    "sine.trace(x).lower().compile()(x), sine.lower(x).out_info.shape, str(sine.lower(x).in_tree)",
    "isinstance(sine, lib.stages.Wrapped), isinstance(sine.lower(x), lib.stages.Lowered)",
    "sine.lower(x).cost_analysis()['transcendentals'], copy.deepcopy(sine)(x)",
    "lib.jit(xp.cos, compiler_options=None)(x), lib.grad(xp.sum, reduce_axes=())(x)",
    "lib.lax.scan(lambda c, y: (c + y, y), 0.0, x, _split_transpose=False)",
    "lib.custom_jvp(abs, nondiff_argnums=(0,)).nondiff_argnums, lib.custom_vjp[int](abs).fun(-1)",
    "lib.lax.Precision('highest').name, lib.lax.platform_dependent(x, cpu=xp.sin, default=xp.cos)",
    "x.device.memory_stats(), x.device.host_id, lib.config.values['jax_enable_x64']",
    "lib.__version_info__ >= (0, 10), lib.numpy_dtype_promotion('standard')(xp.add)(x, 1)",
    "lib.grad(lambda y: lib.device_get(y).sum())(x), lib.jit(lib.device_get)(x)",
    "lib.jit(lambda p: lib.lax.cond(p, (x, 2), lambda a: a[0] * a[1], None, lambda _: x))(True)",
    "lib.lax.cond(False, x, xp.sin, -x, xp.exp)",
    "list(lib.tree_util.default_registry.flatten_one_level({'a': 1})[0])",
    "str(lib.eval_shape(lambda y: (y, Struct((2,), 'int8')), x))",
    "lib.checking_leaks()(sine)(x), lib.profiler.annotate_function(sine)(x)",
]


@pytest.mark.parametrize("text", IDIOMS)
def test_idioms(text):
    def program(lib):
        names = {"lib": lib, "xp": lib.numpy, "x": lib.numpy.arange(3.0)}
        names |= {"Struct": lib.ShapeDtypeStruct, "nothing": np.zeros(2, lib.float0)}
        names |= {"sine": lib.jit(lambda y: lib.numpy.sin(y))}
        return eval(text, {"copy": copy, "pickle": pickle, "dataclasses": dataclasses, **names})

    assert_agree(program)


class Wrapper:
    """As libraries wrap arrays: a pytree with operators of its own, which NumPy can also read."""

    def __init__(self, data):
        self.data = data

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.data)

    def __rmul__(self, other):
        return Wrapper(other * self.data)

    def __gt__(self, other):
        return "the wrapper's"

    def __eq__(self, other):
        raise AssertionError("a pytree's own == was used")

    __hash__ = __bool__ = None


class Pair(collections.namedtuple("Pair", "a b")):
    def __radd__(self, other):
        return Pair(other + self.a, other + self.b)


for library in (jax, plax):
    library.tree_util.register_pytree_node(
        Wrapper, lambda x: ([x.data], None), lambda _, leaves: Wrapper(*leaves)
    )

WRAPPED = [
    "(x * w).data, x < w, (x + Pair(1, 2)).b",
    "lib.jit(lib.grad(lambda w: (x * w).data.sum()))(w), lib.vmap(lambda w: w, (Wrapper(0),))(w)",
    "lib.jvp(double, (w,), (w,)), lib.vjp(double, w)[1](w), lib.jacrev(double)(w)",
    "lib.lax.scan(lambda c, y: (double(c), y), w, w), lib.lax.cond(True, double, double, w)",
    "lib.lax.fori_loop(0, 2, lambda i, c: double(c), w), lib.lax.map(double, w)",
    "lib.lax.associative_scan(lambda a, b: a.data * b, w), lib.checkpoint(double)(w)",
    "lib.scipy.sparse.linalg.cg(double, w)[0], lib.scipy.sparse.linalg.bicgstab(double, w, w)[0]",
    "lib.lax.custom_linear_solve(double, w, lambda _, b: 0.5 * b), lib.lax.stop_gradient(w)",
    "lib.pure_callback(double, w, w), lib.device_put(w), lib.linear_transpose(double, w)(w)",
]


@pytest.mark.parametrize("text", WRAPPED)
def test_a_wrapper_keeps_its_operators_and_is_never_compared(text):
    def program(lib):
        x = lib.numpy.arange(3.0)
        return eval(
            text, globals() | {"lib": lib, "x": x, "w": Wrapper(x), "double": lambda w: 2 * w}
        )

    assert_agree(program)


def test_what_libraries_probe_for_raises_what_they_catch():
    with pytest.raises(NameError, match="unbound axis"):
        plax.lax.axis_index("batch")
    with pytest.raises(AttributeError, match="no option"):
        plax.config.update("jax_of_another_release", True)


def test_rules_may_return_symbolic_zeros():
    def program(lib):
        zero = functools.partial(lib.custom_derivatives.zero_from_primal, symbolic_zeros=True)
        twice, product = lib.custom_jvp(lambda x: (x, x)), lib.custom_vjp(lambda a, b: a * b)
        twice.defjvp(lambda xs, ts: (twice(*xs), (ts[0], zero(xs[0]))), symbolic_zeros=True)
        product.defvjp(
            lambda a, b: (a.value * b.value, b.value),
            lambda b, g: (g * b, zero(b)),
            symbolic_zeros=True,
        )
        return lib.grad(lambda x: sum(twice(x)))(2.0), lib.grad(product, (0, 1))(2.0, 3.0)

    assert_agree(program)


@plax.jit
def doubled(x):
    return 2 * x


def test_jitted_functions_pickle_by_name_or_without_their_programs():
    power = plax.jit(pow, static_argnums=1)
    assert (power(2.0, 3), power(3.0, 3), power(2.0, 2), power._cache_size()) == (8, 27, 4, 2)
    restored = pickle.loads(pickle.dumps(power))
    assert (restored._cache_size(), restored(2.0, 4)) == (0, 16)
    assert pickle.loads(pickle.dumps(doubled)) is doubled


@pytest.mark.parametrize("transform", ["jit", "grad", "vmap", "checkpoint", "custom_jvp"])
def test_a_transform_keeps_the_attributes_of_a_function(transform):
    wrapper = functools.wraps(doubled)(lambda x: 3 * x.sum())
    wrapper.label = "mine"
    transformed = getattr(plax, transform)(wrapper)
    assert transformed.label == "mine"
    if transform == "custom_jvp":
        transformed.defjvps(lambda tangent, result, x: 3 * tangent.sum())
    assert transformed(plax.numpy.ones(1)) == 3


def test_core_tells_traced_arrays_from_others():
    core = plax.core
    assert [core.valid_jaxtype(x) for x in (1, np.ones(2), "a", [1])] == [True, True, False, False]
    assert (plax.jit(core.is_concrete)(1), core.is_concrete(1)) == (False, True)
    assert core.concrete_or_error(int, plax.numpy.asarray(2.5)) == 2
    with pytest.raises(ConcretizationTypeError, match="for the size"):
        plax.jit(lambda n: core.concrete_or_error(int, n, "for the size"))(2)


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("from plax.experimental import pallas", "leaves out pallas"),
        ("import plax.experimental.pallas.tpu", "leaves out pallas"),
        ("from plax._src import core", "private to JAX"),
        ("from plax.interpreters import ad", "passes over a tape"),
        ("from plax.extend.core import Jaxpr", "passes over a tape"),
        ("from plax.experimental.sparse import BCOO", "does not provide it yet"),
        ("from plax import tree_map", "use plax.tree.map"),
        ("import plax.nonsense", "No module named"),
    ],
)
def test_an_import_of_what_is_absent_says_why(statement, words):
    with pytest.raises(ModuleNotFoundError, match=words):
        exec(statement, {})


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: plax.grad(abs, reduce_axes=("i",)), "lax.psum"),
        (lambda: plax.default_prng_impl("dice"), "must be 'threefry2x32'"),
        (lambda: plax.lax.platform_dependent(tpu=abs), "no function for cpu"),
        (lambda: doubled.lower(1).as_text("mhlo"), "dialect"),
        (lambda: odeint(lambda y, t: y, 1.0, [0, 1]), "vector of floats"),
        (lambda: odeint(lambda y, t: (y, y), 1.0, [0.0, 1.0]), "2 slopes"),
        (lambda: plax.scipy.optimize.minimize(sum, [1.0], method="CG"), "BFGS"),
    ],
)
def test_what_would_have_no_effect_is_refused(call, words):
    with pytest.raises(ArgumentError, match=words):
        call()


def test_a_profile_has_the_annotated_spans(tmp_path):
    with plax.profiler.trace(tmp_path), plax.profiler.StepTraceAnnotation("my_step", step_num=1):
        plax.profiler.annotate_function(doubled, "my_span")(1.0).block_until_ready()
        with pytest.raises(PlatformError, match="is being taken"):
            plax.profiler.start_trace(tmp_path)
    (profile,) = tmp_path.rglob("*.xplane.pb")
    assert all(name in profile.read_bytes() for name in (b"my_step", b"my_span"))
    with pytest.raises(PlatformError, match="no profile"):
        plax.profiler.stop_trace()


OPTIMISERS = """
    sgd(0.1); momentum(constant(0.1), 0.9); nesterov(exponential_decay(0.1, 2, 0.5), 0.8)
    adagrad(inverse_time_decay(0.1, 2, 0.5)); rmsprop(inverse_time_decay(0.1, 2, 0.5, True))
    rmsprop_momentum(polynomial_decay(0.1, 2, 0.01, 2)); adamax(0.1); sm3(0.1)
    adam(piecewise_constant([1], [0.1, 0.2]))
"""


@pytest.mark.parametrize("text", OPTIMISERS.strip().replace("\n", ";").split(";"))
def test_example_optimisers(text):
    def program(lib):
        optimizers = module(lib, "example_libraries.optimizers")
        init, update, get_params = eval(text.strip(), dict(vars(optimizers)))

        state = init({"w": lib.numpy.arange(6.0).reshape(2, 3) / 3, "b": [lib.numpy.float32(1)]})
        state = optimizers.pack_optimizer_state(optimizers.unpack_optimizer_state(state))
        for step in range(4):
            gradients = lib.tree.map(lambda x: x**3, get_params(state))
            state = update(step, optimizers.clip_grads(gradients, 2.0), state)
        return get_params(state)

    assert_agree(program)


NETWORKS = [
    "Conv(3, (2, 3), (2, 1), 'SAME'), BatchNorm(), Relu, MaxPool((2, 2)), Flatten, Dense(2)",
    "ConvTranspose(2, (2, 2), (2, 2)), AvgPool((3, 3), (2, 2), 'SAME'), Dropout(0.7), Gelu",
    "GeneralConv(('CHWN', 'OIHW', 'NCHW'), 2, (2, 2)), SumPool((2, 1), spec='NCHW'), LogSoftmax",
    "FanOut(2), parallel(Tanh, shape_dependent(lambda shape: Dense(shape[-1]))), FanInSum",
    "FanOut(2), parallel(Identity, BatchNorm((0, 1), center=False)), FanInConcat(), Selu",
]


@pytest.mark.parametrize("text", NETWORKS)
def test_example_networks(text):
    def program(lib):
        stax = module(lib, "example_libraries.stax")
        init, apply = eval(f"serial({text})", dict(vars(stax)))
        x, shapes = np.random.default_rng(0).normal(size=(2, 4, 5, 3)).astype("float32"), []

        def run(key):
            shape, params = init(key, x.shape)
            shapes.extend(map(int, shape))
            return params, apply(params, x, rng=key)

        return lib.jit(run)(lib.random.key(0)), shapes

    assert_agree(program, 1e-4)


def test_odeint_and_its_gradients():
    def program(lib):
        xp = lib.numpy

        def path(start, times, damping, force):
            def slope(y, t, damping, n):
                return {"x": y["v"], "v": force * xp.cos(n * t) - xp.sin(y["x"]) - damping * y["v"]}

            states = module(lib, "experimental.ode").odeint(slope, start, times, damping, 2.0)
            return xp.sum(states["x"] * states["v"]), states

        args = {"x": xp.array([1.0, 2.0]), "v": xp.ones(2)}, xp.array([0.5, 1, 3]), 0.3, 0.7
        return lib.jit(lib.grad(path, (0, 1, 2, 3), has_aux=True))(*args)

    assert_agree(program, 1e-4)


def test_odeint_has_higher_derivatives():
    def end(x):
        start, rate, time = x
        times = plax.numpy.stack([0.0, 0.5, time])
        return odeint(lambda y, t: -rate * y, start, times, rtol=1e-6, atol=1e-6)[-1]

    x = np.float32([2, 0.5, 1.5])
    want = plax.hessian(lambda x: x[0] * plax.numpy.exp(-x[1] * x[2]))(x)
    np.testing.assert_allclose(plax.jit(plax.jacrev(plax.grad(end)))(x), want, atol=1e-4)


def test_odeint_takes_integers_and_gives_nan_where_it_cannot_go_on():
    assert plax.grad(lambda y: odeint(lambda y, t, n: n * y, y, [0.0, 1.0], 0)[1])(1.0) == 1
    explosion = odeint(lambda y, t: y * y, 1.0, [0.0, 0.5, 2.0, 3.0])
    np.testing.assert_allclose(explosion, [1, 2, np.nan, np.nan], 1e-5)
    assert np.isnan(odeint(lambda y, t: y, 1.0, [0.0, 9.0], mxstep=2)[1])
    assert np.isnan(odeint(lambda y, t: y, 1.0, [1.0, 0.0])[1])


def test_minimize_finds_the_bottom_of_rosenbrocks_valley():
    def solve(a, **options):
        valley = lambda x, a: (a - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2  # noqa: E731
        return plax.scipy.optimize.minimize(valley, [-1.2, 1], (a,), method="BFGS", options=options)

    found = plax.vmap(lambda a: solve(a, gtol=1e-3))(np.array([1.0, 2.0]))
    np.testing.assert_allclose(found.x, [[1, 1], [2, 4]], 1e-3)
    assert found.success.all()
    cut_short, lost = solve(1.0, maxiter=2), solve(np.nan)
    assert (cut_short.status, cut_short.nit, lost.status, lost.success) == (1, 2, 3, False)


def test_einsum_tells_a_product_of_the_users_which_dtype_to_give():
    def quantised(a, b, *args, **kwargs):
        return plax.lax.dot_general(a.astype("bfloat16"), b.astype("bfloat16"), *args, **kwargs)

    x = np.full(257, 1, "float32")
    assert plax.numpy.einsum("i,i", x, x, _dot_general=quantised).item() == 257


def test_softmax_of_complex_numbers():
    z = np.array([100 + 1j, 101 - 2j, 99], "complex64")
    for name in ("softmax", "log_softmax"):
        np.testing.assert_allclose(getattr(plax.nn, name)(z), getattr(jax.nn, name)(z), rtol=1e-5)


def test_an_operator_is_left_to_a_proxy_that_forwards_an_arrays_attributes():
    class Proxy:
        def __getattr__(self, name):
            return getattr(plax.numpy.ones(2), name)

        def __radd__(self, other):
            return "mine"

    assert plax.numpy.ones(2) + Proxy() == "mine"


def test_an_operator_unwraps_an_array_before_it_asks_the_wrapper():
    class Wrapper:
        def __jax_array__(self):
            return 2.0

        def __radd__(self, other):
            return NotImplemented

    assert (plax.numpy.ones(()) + Wrapper()).item() == 3


def test_a_precision_prints_as_in_jax():
    assert list(map(str, plax.lax.Precision)) == list(map(str, jax.lax.Precision))
