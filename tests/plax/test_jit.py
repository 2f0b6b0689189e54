import dataclasses
import gc
import inspect
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from lowering.runtime.bindings.versions import core
from lowering.runtime.compile.executable import Executable
from plax import grad, jit, vmap
from tests.support import assert_same, with_jvp_rule


def counted(function):
    def wrapper(*args, **kwargs):
        wrapper.calls += 1
        return function(*args, **kwargs)

    wrapper.calls = 0
    return wrapper


@pytest.fixture
def runs(monkeypatch):
    """The executables that have been started."""
    started, start = [], Executable.run
    monkeypatch.setattr(Executable, "run", lambda self, x: started.append(self) or start(self, x))
    return started


def test_traces_once_for_each_signature():
    f = counted(lambda tree: plax.tree.map(pnp.negative, tree))
    for value in (1, 2):
        for argument in (value, float(value), np.float32(value), [value], np.full(2, value)):
            assert_same(jit(f)(argument), plax.tree.map(lambda x: -pnp.asarray(x), argument))
    assert f.calls == 5


@dataclasses.dataclass(frozen=True)
class Settings:
    rate: object


@pytest.mark.parametrize(
    "wrap", [lambda x: x, lambda x: (0, (x,)), Settings, lambda x: frozenset([x])]
)
def test_static_values_that_are_equal_but_not_the_same_get_their_own_programs(wrap):
    f = counted(lambda setting: 0)
    for value in [1, 1.0, True, 0.0, -0.0, float("nan")] * 2:
        jit(f, static_argnums=0)(wrap(value))
    assert f.calls == 6


@pytest.mark.parametrize(
    "choice", [{"static_argnums": 1}, {"static_argnums": [-1]}, {"static_argnames": "n"}]
)
def test_a_static_argument_may_come_by_position_or_by_name(choice):
    @jit(**choice)
    def repeat(x, n=1):
        return pnp.stack([x] * n)

    assert [repeat(1.0, 2).shape, repeat(n=3, x=1.0).shape, repeat(1.0).shape] == [(2,), (3,), (1,)]


def test_methods_and_metadata():
    class Model:
        scale = 3

        @jit(static_argnums=0)
        def apply(self, x):
            """Scale."""
            return self.scale * x

    assert Model().apply(2) == 6
    assert (Model.apply.__name__, Model.apply.__doc__) == ("apply", "Scale.")


def test_a_donated_pytree_is_deleted_and_a_numpy_argument_is_not_touched():
    step = jit(lambda state, x: {"w": state["w"] + x}, donate_argnames="state")
    raw = np.ones(2, "f4")
    first = step({"w": raw}, 1.0)
    second = step(x=1.0, state=first)
    assert first["w"].is_deleted() and repr(first["w"]) == "Array(<deleted f32[2]>)"
    assert (raw.tolist(), second["w"].tolist()) == ([1, 1], [3, 3])


@pytest.mark.parametrize(
    "transform",
    [
        grad,
        plax.value_and_grad,
        vmap,
        lambda f: vmap(grad(f)),
        lambda f: grad(lambda x: f(x)),
        lambda f: lambda x: plax.jvp(f, (x,), (x,)),
    ],
)
def test_a_transform_of_a_jitted_function_is_traced_once_and_runs_one_executable(transform, runs):
    f = counted(lambda x: pnp.sin(x * x).sum())
    jitted = jit(f)
    for x in np.float32([[1, 2], [3, 4]]):
        assert_same(transform(jitted)(x), transform(lambda x: pnp.sin(x * x).sum())(x))
    assert f.calls == 1
    assert len(runs) == 2 and runs[0] is runs[1]


def test_grad_of_jit_is_the_program_of_jit_of_grad():
    def f(x, n):
        return pnp.tanh(x**n).sum()

    x = np.ones(3)
    inside, outside = grad(jit(f, static_argnums=1)), jit(grad(f), static_argnums=1)
    assert inside.lower(x, 3).as_text() == outside.lower(x, 3).as_text()


def test_a_closure_over_a_traced_value_is_never_reused():
    box = {}
    scaled = jit(lambda x: x * box["scale"])

    def f(scale):
        box["scale"] = scale
        return scaled(2.0) * scale

    assert [grad(f)(1.0), grad(f)(2.0)] == [4, 8]


def test_a_tape_that_depended_on_a_value_is_never_reused():
    box = {}
    signed = jit(lambda x: x if box["value"] > 0 else -x)

    def f(x):
        box["value"] = x
        return signed(x)

    assert [grad(f)(1.0), grad(f)(-1.0)] == [1, -1]


def test_numpy_inputs_are_never_aliased():
    def f(x):
        scratch, total = np.zeros(300, "f4"), 0
        for i in range(3):
            scratch[i] = i + 1
            total += (x * scratch).sum()
        scratch[:] = np.nan
        return total

    assert f(pnp.ones(())) == jit(f)(1.0) == grad(f)(1.0) == 10
    source = np.zeros(4096, "f4")
    made = [
        make(source) for make in (pnp.asarray, plax.from_numpy, plax.device_put, jit(lambda x: x))
    ]
    source[:] = 1
    assert not any(x.any() for x in made)
    assert not np.asarray(made[0]).flags.writeable


@pytest.mark.parametrize(
    "use",
    [
        lambda f: grad(jit(f))(1.0),
        lambda f: grad(lambda x: jit(f)(x))(1.0),
        lambda f: jit(with_jvp_rule(f))(1.0),
        lambda f: plax.lax.scan(lambda c, _: (jit(f)(c), None), 1.0, length=2),
    ],
)
def test_a_dead_function_takes_its_constants_with_it(use):
    def make():
        table = pnp.asarray(np.arange(1000.0))
        plax.block_until_ready(use(lambda x: (x * table).sum()))
        return weakref.ref(table._host)

    table = make()
    gc.collect()
    core.collect_garbage()  # jaxlib lets go of an array that it copied at some later call
    assert table() is None


def test_threads_trace_independently():
    def work(i):
        return [float(jit(grad(lambda x: i * x**2))(1.0)), float(grad(lambda x: x**i)(1.0))]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(16))) == [[2 * i, i] for i in range(16)]


def test_deep_nesting():
    f = pnp.sin
    for _ in range(60):
        f = jit(lambda x, inner=f: inner(x))
    assert grad(f)(0.0) == 1


def test_lowering_does_not_compile():
    lowered = jit(lambda x: x + 1).lower(1.0)
    assert not lowered._program.is_compiled
    assert lowered.compile() is lowered.compile()
    assert lowered._program.is_compiled


def test_lower_and_compile():
    f = jit(lambda x, n, *, y: x @ y * n, static_argnums=1)
    lowered = f.lower(plax.ShapeDtypeStruct((2, 3), "float32"), 2, y=np.ones((3, 4)))
    assert "stablehlo.dot_general" in lowered.as_text()
    compiled = lowered.compile()
    assert_same(compiled(np.ones((2, 3)), y=np.ones((3, 4))), np.full((2, 4), 6, "f4"))
    assert "HloModule" in compiled.as_text()
    assert compiled.cost_analysis()["flops"] >= 48


def test_a_numpy_argument_is_not_copied_for_its_shape():
    terabytes = np.broadcast_to(np.float32(1), (2**20, 2**20))
    assert plax.eval_shape(lambda x: x.sum(0), terabytes).shape == (2**20,)
    assert "1048576x1048576xf32" in plax.jit(lambda x: x + 1).lower(terabytes).as_text()
    assert plax.typeof(terabytes).shape == terabytes.shape


def test_eval_shape_runs_nothing(capsys):
    def f(x):
        plax.debug.print("{}", x)
        return {"sum": x.sum(0), "number": 1}

    assert plax.eval_shape(f, plax.ShapeDtypeStruct((10**6, 10**6), "float64")) == {
        "sum": plax.ShapeDtypeStruct((10**6,), "float64"),
        "number": plax.ShapeDtypeStruct((), "int32", weak_type=True),
    }
    assert capsys.readouterr().out == ""


@plax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Scale:
    factor: object = dataclasses.field(metadata={"static": True})

    def __call__(self, x):
        return x * self.factor


def test_numbers_in_nodes_and_in_callables_are_told_apart_too():
    apply = counted(lambda scale: scale(2))
    for factor, dtype in [(1, "int32"), (1.0, "float32")] * 2:
        assert jit(apply)(Scale(factor)).dtype == jit(Scale(factor))(2).dtype == dtype
    assert apply.calls == 2


def test_the_order_of_keywords_does_not_matter():
    f = jit(lambda **named: pnp.stack(list(named.values())))
    assert f(b=2, a=1).tolist() == f(a=1, b=2).tolist() == [1, 2]


def test_positions_and_names_that_are_both_given_do_not_extend_each_other():
    def f(a, b, c, *, d):
        return a * b + c[0] + len(d)

    assert plax.jit(f, static_argnums=1, static_argnames=("c", "d"))(2, 3, [1], d="ab") == 9


def test_a_jitted_function_has_a_signature_of_its_own():
    jitted = plax.jit(lambda x, *, scale=2: x * scale)
    assert str(inspect.signature(jitted, follow_wrapped=False)) == "(x, *, scale=2)"


def test_a_lowered_function_as_jaxlibs_objects():
    lowered = plax.jit(plax.numpy.sin).lower(np.ones(3, "float32"))
    assert "stablehlo.sine" in str(lowered.compiler_ir().body.operations[0])
    assert "f32[3]{0} sine(" in lowered.compiler_ir("hlo").as_hlo_text()
