"""`plax.export`: functions with their pytrees and derivatives, and the bytes that hold them."""

import collections
import dataclasses
import io
import zipfile

import jax
import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import errors, export, grad, jit, lax, vmap
from plax.sharding import AxisType
from tests.support import ROOT, assert_same

X = np.float32([0.5, -1, 2, 3])
SAMPLE = ROOT / "tests/samples/version1.exported"

Pair = export.register_namedtuple_serialization(
    collections.namedtuple("Pair", "first second"), serialized_name="tests.Pair"
)


@plax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weights: object
    name: str = dataclasses.field(metadata={"static": True})


export.register_pytree_node_serialization(
    Layer,
    serialized_name="tests.Layer",
    serialize_auxdata=lambda static: static[0].encode(),
    deserialize_auxdata=lambda data: (data.decode(),),
)


def read_back(exported, vjp_order=0):
    return export.deserialize(exported.serialize(vjp_order))


def model(layer, pair, *, options):
    """What the sample holds."""
    scaled = layer.weights * lax.stop_gradient(layer.weights) * pair.first
    return {"sum": scaled.sum() + options[7], "rest": [None, Pair(pair.second + 1, ())]}


ARGS, KWARGS = (Layer(X, "dense"), Pair(2.0, np.int32([1, 2]))), {"options": {7: np.float32(1)}}
CALLS = {
    "pytrees": (model, ARGS, KWARGS),
    "ordered": (lambda d: d, (collections.OrderedDict(b=X, a=True),), {}),
    "no arguments": (lambda: pnp.asarray(X) * 2, (), {}),
    "unused": (lambda x, y: y, (X, 1), {}),
    "a loop": (lambda x: lax.scan(lambda c, v: (c + v, c), 0.0, x), (X,), {}),
    "a factorisation": (pnp.linalg.cholesky, (np.diag(X**2),), {}),
    "keys": (
        lambda *keys: list(map(plax.random.split, keys)),
        (plax.random.key(3), plax.random.key(3, impl="rbg")),
        {},
    ),
}


@pytest.mark.parametrize(("function", "args", "kwargs"), CALLS.values(), ids=CALLS)
def test_a_call_gives_what_the_function_does(function, args, kwargs):
    def facts(result):
        leaves, structure = plax.tree.flatten(result)
        words = [plax.random.key_data(x) if x.type.kind == "k" else x for x in leaves]
        return structure, [(x.type, x.weak_type) for x in leaves], [x.tolist() for x in words]

    exported = export.export(jit(function))(*args, **kwargs)
    wanted = facts(jit(function)(*args, **kwargs))
    for form in (exported, read_back(exported)):
        assert facts(form.call(*args, **kwargs)) == wanted


def test_it_is_described_as_jax_describes_it():
    def facts(lib):
        f = lib.jit(lambda x, n, *, y: (x[:n] * y, x > 0), static_argnums=1)
        made = lib.export.export(f, platforms=["tpu"])(lib.ShapeDtypeStruct((4,), "f4"), 2, y=X[0])
        return [
            (
                str(x.in_tree),
                str(x.out_tree),
                x.platforms,
                x.nr_devices,
                x.has_vjp(),
                [(y.shape, y.dtype) for y in (*x.in_avals, *x.out_avals)],
            )
            for x in (made, made.vjp())
        ]

    assert facts(plax) == facts(jax)


@plax.custom_jvp
def steep(x):
    return x**3


steep.defjvp(lambda x, dx: (steep(*x), 10 * x[0] ** 2 * dx[0]))


def with_rules(x, n):
    return (steep(x) * lax.stop_gradient(x) * n).sum(), n + 1


TRANSFORMS = {
    "jit": jit,
    "vmap": lambda f: lambda x: vmap(f)(np.stack([x, 2 * x])),
    "grad": grad,
    "jvp": lambda f: lambda x: plax.jvp(f, (x,), (x,)),
    "second order": lambda f: jit(grad(lambda x: grad(f)(x).sum())),
}


@pytest.fixture(scope="module")
def forms():
    exported = export.export(jit(with_rules))(X, 2)
    return exported, read_back(exported, 2)


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_transforms_keep_the_rules_of_the_function(transform, forms):
    wanted = transform(lambda x: with_rules(x, 2)[0])(X)
    for form in forms:
        assert_same(transform(lambda x, form=form: form.call(x, 2)[0])(X), wanted)


def test_the_vjp_has_float0_for_integers(forms):
    nothing = np.zeros((), plax.float0)
    for form in forms:
        of_x, of_n = form.vjp().call(X, 2, 1.0, nothing)
        assert_same(of_x, 20 * X**3)
        assert (of_n.dtype, form.vjp().module_kept_var_idx) == (plax.float0, (0, 1, 2))


def test_a_derivative_that_was_not_written_is_refused_and_not_guessed(forms):
    bare = read_back(forms[0])
    assert not bare.has_vjp()
    assert_same(jit(vmap(bare.call, (0, None)))(X[None], 2)[1], np.int32([3]))
    with pytest.raises(errors.DerivativeError, match="higher vjp_order"):
        grad(lambda x: bare.call(x, 2)[0])(X)


def test_a_function_on_a_mesh():
    mesh = plax.sharding.Mesh(plax.devices()[:2], "i")
    rows = plax.NamedSharding(mesh, plax.P("i"))
    f = jit(lambda x: x / x.sum(), in_shardings=rows, out_shardings=rows)
    exported = read_back(export.export(f)(X), 1)
    assert exported.nr_devices == 2
    assert exported.in_shardings_jax(mesh) == exported.out_shardings_jax(mesh) == (rows,)
    y = exported.call(plax.device_put(X, rows))
    assert y.sharding == rows
    assert_same([y, grad(lambda x: exported.call(x)[0])(X)], [f(X), grad(lambda x: f(x)[0])(X)])
    with pytest.raises(errors.ShardingError, match="exported for the mesh"):
        exported.in_shardings_jax(plax.make_mesh((4,), ("i",)))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("is_read_back", [False, True])
def test_it_runs_on_the_devices_of_its_arguments(kind, is_read_back):
    def placed(devices, name="i"):
        mesh = plax.sharding.Mesh(devices, name, axis_types=(kind,))
        return plax.device_put(X, plax.NamedSharding(mesh, plax.P(name)))

    def f(x):
        return plax.shard_map(
            lambda part: part * lax.psum(part.sum(), "i"), mesh=mesh, in_specs=rows, out_specs=rows
        )(x)

    devices, rows = plax.devices(), plax.P("i")
    mesh = placed(devices[:2]).sharding.mesh
    exported = export.export(jit(f))(placed(devices[:2]))
    exported = read_back(exported, 1) if is_read_back else exported
    for x in (placed(devices[:2]), placed(devices[:1:-1]), placed(devices[2:], "other")):
        y = exported.call(x)
        assert [s.device for s in y.addressable_shards] == list(x.sharding.mesh.devices)
        assert_same(y, X * X.sum())
    slopes = jit(grad(lambda x: exported.call(x).sum()))(placed(devices[2:]))
    assert_same(slopes, np.full(4, 2 * X.sum()))
    with pytest.raises(errors.ShardingError, match="exported for 2 devices"):
        exported.call(placed(devices))


def test_along_explicit_axes_the_results_have_the_types_of_the_functions():
    with plax.set_mesh(plax.make_mesh((2, 2), ("d", "m"))):
        column, row = plax.device_put(X[:, None], plax.P("d")), plax.device_put(X, plax.P("m"))
        exported = export.export(jit(pnp.multiply))(column, row)
        for form in (exported, read_back(exported)):
            for call in (form.call, jit(form.call)):
                y = call(X[:, None], plax.device_put(X, plax.P("d")))
                assert str(plax.typeof(y)) == "float32[4@d,4@m]"
                assert_same(y, np.outer(X, X))


def test_tangents_of_integers_pass_through():
    nothing = np.zeros(2, plax.float0)
    f = jit(
        lambda x, dn: (
            grad(lambda x, n: (x * n[0]).sum(), (0, 1), allow_int=True)(x, np.int32([3, 4])),
            dn,
        )
    )
    for g in (read_back(export.export(f)(X, nothing)).call, f.lower(X, nothing).compile()):
        (of_x, of_n), passed = g(X, nothing)
        assert of_x.tolist() == [3] * 4 and of_n.dtype == passed.dtype == plax.float0
    assert g.out_info[1] == plax.ShapeDtypeStruct((2,), plax.float0)


def test_the_function_for_the_platform_is_the_one_exported():
    f = jit(lambda x: lax.platform_dependent(x, tpu=pnp.sin, default=pnp.cos))
    assert "sine" in f.trace(X).lower(lowering_platforms=["tpu"]).as_text().replace("cosine", "")
    for artifact in (
        export.export(f, platforms=["tpu"])(X).mlir_module_serialized,
        plax.stablehlo.export(f, X, platform="tpu"),
    ):
        assert_same(plax.stablehlo.load(artifact)(X), np.sin(X))
    assert_same([f(X), export.export(f, platforms=["cpu", "cuda"])(X).call(X)], [np.cos(X)] * 2)
    with pytest.raises(errors.ArgumentError, match="cannot choose among cpu, tpu"):
        export.export(f, platforms=["cpu", "tpu"])(X)


def test_the_platform_is_checked_unless_that_is_disabled():
    here, unchecked = export.default_export_platform(), [export.DisabledSafetyCheck.platform()]
    with pytest.raises(errors.PlatformError, match="exported for tpu"):
        export.export(jit(abs), platforms=["tpu"])(X).call(X)
    for options in (
        {"platforms": ["tpu", here]},
        {"platforms": ["tpu"], "disabled_checks": unchecked},
    ):
        exported = read_back(export.export(jit(abs), **options)(X))
        assert_same(exported.call(X), abs(X))
    assert exported.disabled_safety_checks == tuple(unchecked)


def test_a_native_kernel_must_be_allowed_by_name():
    f = jit(lambda x: lax.cond(x[0] > 0, plax.ffi.ffi_call("mine", x), abs, x))
    with pytest.raises(errors.StableHLOError, match=r"custom_call\('mine'\)"):
        export.export(f)(X)
    allowed = [export.DisabledSafetyCheck.custom_call("mine")]
    assert "@mine" in export.export(f, disabled_checks=allowed)(X).mlir_module()


def test_the_sample_of_version_1():
    exported = export.deserialize(SAMPLE.read_bytes())
    assert_same(exported.call(*ARGS, **KWARGS), model(*ARGS, **KWARGS))
    slopes = grad(lambda layer: exported.call(layer, ARGS[1], **KWARGS)["sum"])(ARGS[0])
    assert slopes.name == "dense"
    assert_same(slopes.weights, 2 * X)


def test_damage_is_an_error_or_changes_nothing():
    whole = SAMPLE.read_bytes()
    for position in range(0, len(whole), 7):
        flipped = whole[:position] + bytes([whole[position] ^ 0x11]) + whole[position + 1 :]
        for damaged in (whole[:position], flipped):
            try:
                assert export.deserialize(damaged).serialize(1) == whole
            except errors.StableHLOError:
                continue


def edited(old, new):
    with zipfile.ZipFile(SAMPLE) as sample, zipfile.ZipFile(stream := io.BytesIO(), "w") as copy:
        for name in sample.namelist():
            copy.writestr(name, sample.read(name).replace(old, new))
    return export.deserialize(stream.getvalue())


def identity(*args):
    return export.export(jit(lambda x: x))(*args)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: export.export(abs), "needs a jitted function"),
        (lambda: export.export(jit(abs), platforms=["abacus"]), "abacus"),
        (lambda: export.export(jit(abs), disabled_checks=["platform"]), "DisabledSafetyCheck"),
        (lambda: export.export(jit(lambda: plax.debug.print("a")))(), "host callback"),
        (lambda: grad(lambda y: export.export(jit(lambda: y * 2))())(1.0), "closes over"),
        (lambda: identity({"a": X}).call({"a": X[:2]}), r"args.0.a must be f32\[4\]"),
        (lambda: export.export(jit(lambda ref: ref[...]))(plax.new_ref(X)), "mutable reference"),
        (lambda: identity(X).call([X]), "exported for"),
        (lambda: identity(X).serialize(-1), "negative"),
        (lambda: identity({1.5: X}).serialize(), "string or an int"),
        (lambda: identity(collections.namedtuple("New", "x")(X)).serialize(), "register_namedtuple"),
        (lambda: export.deserialize(identity(X).mlir_module_serialized), "stablehlo.load"),
        (lambda: export.deserialize("model.bin"), "expected bytes"),
        (lambda: edited(b'"version": 1', b'"version": 2'), "Upgrade plax"),
        (lambda: edited(b"tests.Layer", b"tests.Other"), "no class is registered"),
        (lambda: edited(b"Zmlyc3Qgc2Vjb25k", b"c2Vjb25kIGZpcnN0"), r"fields \(second first\)"),
        (lambda: export.register_namedtuple_serialization(Pair, serialized_name="a"), "already"),
        (lambda: export.register_namedtuple_serialization(Layer, serialized_name="a"), "not a named"),
    ],
)  # fmt: skip
def test_mistakes(call, words):
    with pytest.raises(errors.Error, match=words):
        call()


def test_a_function_of_the_library_needs_no_jit():
    assert_same(export.export(pnp.cos)(X).call(X), np.cos(X))
