"""What is written another way for an accelerator, run on the CPU beside the NumPy rules."""

import functools
import re

import ml_dtypes
import numpy as np
import pytest

import plax
import plax.numpy as xp
import txpr
from lowering import pipeline
from lowering.emit import collectives, grouped_batches, scatter, sort
from lowering.emit.emitter import ANY_PLATFORM
from lowering.importer import import_tape
from lowering.target import Target
from plax import lax
from plax._core.dispatch import apply
from tests.emitted import lowered, run_as, run_text
from tests.support import assert_same, generator, interpreted, is_inexact, sample
from tests.txpr.cases import CASES
from tests.txpr.cases.indexing import WINDOWS, scatters
from txpr.primitive import PRIMITIVES
from txpr.tape import Tape

pytestmark = pytest.mark.cpu
BF16 = ml_dtypes.bfloat16


def arrays_of(*specs):
    rng = generator(str(specs))
    return [sample(spec, rng) for spec in specs]


def by_numpy(function, *arrays):
    return interpreted(function)(*map(plax.from_numpy, arrays))


def with_gradient(function):
    def both(*arrays):
        out, pull = plax.vjp(function, *arrays)
        return out, pull(xp.sin(out))

    return both


def together(rows):
    """One function for all rows, each a function and its arrays, and its arguments."""

    def function(*flat):
        left = iter(flat)
        return [each(*(next(left) for _ in arrays)) for each, arrays in rows]

    return function, *(x for _, arrays in rows for x in arrays)


def rows_of(cases):
    return [(functools.partial(x.function, lax), arrays_of(*x.specs)) for x in cases]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["conv_|fft|dot|ragged", "reduce_window|cum|sort|top_k"])
def test_the_rows_of_the_table_whose_rules_ask_for_the_platform(family):
    rows = rows_of(x for x in CASES if re.match(family, x.name))
    assert len(rows) > 10
    assert_same(run_as("cuda", *together(rows)), by_numpy(*together(rows)))


CONVOLUTIONS = [
    ("f32[2,7,6,3]", "f32[3,2,3,4]", {"window_strides": (2, 3), "padding": "SAME"}),
    ("f32[2,8,8,2]", "f32[3,3,2,2]", {"window_strides": (3, 2), "padding": "VALID"}),
    ("f32[2,6,5,4]", "f32[3,3,1,8]", {"window_strides": (1, 1), "padding": "SAME", "feature_group_count": 4}),
    ("f32[3,9,5,4]", "f32[2,2,2,6]", {"window_strides": (2, 2), "padding": "VALID", "feature_group_count": 2}),
    ("f32[1,5,4,2]", "f32[3,2,2,3]", {"window_strides": (1, 1), "padding": [(2, 1), (-1, 3)], "lhs_dilation": (2, 2)}),
    ("c64[2,9,6,2]", "c64[2,2,2,1]", {"window_strides": (2, 1), "padding": [(-1, 0), (1, 1)], "rhs_dilation": (3, 2)}),
]  # fmt: skip


@pytest.mark.parametrize(("x", "w", "options"), CONVOLUTIONS)
def test_a_convolution_and_its_gradients(x, w, options):
    numbers = {"dimension_numbers": ("NHWC", "HWIO", "NHWC")}
    function = with_gradient(functools.partial(lax.conv_general_dilated, **options, **numbers))
    arrays = arrays_of(x, w)
    if groups := options.get("feature_group_count"):
        assert f"batch_group_count = {groups}" in lowered("cuda", function, *arrays).text
    assert_same(run_as("cuda", function, *arrays), by_numpy(function, *arrays), 1e-4)


@pytest.mark.parametrize("platform", ["cuda", "rocm", ANY_PLATFORM])
@pytest.mark.parametrize("lengths", [(6,), (4, 6), (3, 5), (2, 3, 2), (3, 1)], ids=str)
def test_an_inverse_real_transform_is_given_a_hermitian_spectrum(platform, lengths):
    axes = range(-len(lengths), 0)
    (x,) = arrays_of(f"c128[2,{','.join(map(str, (*lengths[:-1], lengths[-1] // 2 + 1)))}]")
    module = lowered(platform, lambda x: lax.fft(x, "IRFFT", lengths), x)
    assert_same(run_text(module.text, module.output_types, x), np.fft.irfftn(x, lengths, axes))

    tape = import_tape(module.text)
    for op in [op for op in tape.ops if op.params.get("kind") == "irfft"]:
        (given,) = txpr.interpret(Tape("operand", tape.inputs, tape.ops, op.operands), x)
        own = op.params["lengths"], range(-len(op.params["lengths"]), 0)
        assert_same(np.fft.rfftn(np.fft.irfftn(given, *own), *own), given)


@pytest.mark.parametrize(("operand", "indices", "numbers", "_", "windows"), WINDOWS)
def test_a_set_and_its_gradient_agree_whichever_update_wins(
    operand, indices, numbers, _, windows, monkeypatch
):
    def function(x, starts, updates):
        write = scatters("scatter", numbers, "drop")
        return with_gradient(lambda x, new: write(lax, x, starts, new))(x, updates)

    def first_wins(x, starts, updates, **params):
        backwards = [i for i in range(updates.ndim) if i not in params["window_dims"]]
        loose = [i for i in range(starts.ndim - 1) if i not in params["index_batch"]]
        starts, updates = np.flip(starts, loose), np.flip(updates, [backwards[i] for i in loose])
        return last_wins(x, starts, updates, **params)

    arrays = arrays_of(f"f32{operand}", indices, f"f32{windows}")
    expected, last_wins = by_numpy(function, *arrays), PRIMITIVES["scatter"].compute
    monkeypatch.setattr(PRIMITIVES["scatter"], "compute", first_wins)
    assert_same(by_numpy(function, *arrays), expected, 0)


@pytest.mark.parametrize(("operand", "indices", "numbers", "_", "windows"), WINDOWS)
def test_the_gradient_of_a_set_zeroes_what_was_replaced(operand, indices, numbers, _, windows):
    def function(x, starts, updates):
        write = scatters("scatter", numbers, "drop")
        return with_gradient(lambda x, new: write(lax, x, starts, new))(x, updates)

    arrays = arrays_of(f"f32{operand}", indices, f"f32{windows}")
    tuned = pipeline.prepare(
        plax.make_tape(function)(*map(plax.from_numpy, arrays)), Target("cuda")
    )
    assert_same(txpr.interpret(tuned, *arrays), by_numpy(function, *arrays))


@pytest.mark.parametrize(("update", "pairwise"), [("add", 0), ("add", 2**27), ("multiply", 2**27)])
def test_a_narrow_scatter_rounds_once_and_never_widens_its_table(update, pairwise, monkeypatch):
    def function(x, rows, new):
        by_columns = changed(x[0].T, (slice(None), rows[1]), new[1].T)
        return changed(x[0], rows[0], new[0]), by_columns, plax.vmap(changed)(x, rows, new)

    def changed(x, at, new):
        return getattr(x.at[at], update)(new, mode="drop")

    monkeypatch.setattr(scatter, "_MAX_PAIRWISE", pairwise)
    rows = np.int32([[7] * 60 + [0, 399, 400, -1000], [3, 4] * 32])
    x, new = arrays_of("bf16[2,400,3] 200 300", "bf16[2,64,3] 0.97 1.03")
    assert not re.search(r"400x3xf32|3x400xf32", lowered("cuda", function, x, rows, new).text)
    got, expected = run_as("cuda", function, x, rows, new), by_numpy(function, x, rows, new)
    assert_same(got, expected, 2**-8)


def test_a_complex128_scatter_adds_its_parts_apart():
    def function(x, at, new):
        return x.at[at].add(new)

    arrays = arrays_of("c128[5]", "i32[9] -1 6", "c128[9]")
    assert lowered("cuda", function, *arrays).text.count('stablehlo.scatter"') == 2
    assert_same(run_as("cuda", function, *arrays), by_numpy(function, *arrays))


def with_ties(spec):
    """Rows with ties, and if they are of floats, zeros and NaNs of both signs."""
    (x,) = arrays_of(spec)
    if is_inexact(x):
        x = -abs(x.astype("f8").round(1)).astype(x.dtype)
        x[..., [2, 40, -1]], x[0, [70, -3, 5]] = 0.0, [np.nan, -np.nan, -np.inf]
    return x


def assert_same_bits(got, expected):
    assert [x.tobytes() for x in got] == [x.tobytes() for x in plax.tree.leaves(expected)]


@pytest.mark.parametrize("spec", ["f32[2,99]", "f64[2,99]", "bf16[2,99]", "i64[2,99]", "u8[2,99]"])
@pytest.mark.parametrize("long_row", [0, 100])
def test_a_sort_is_stable_in_each_form(spec, long_row, monkeypatch):
    def function(x):
        return xp.sort(x), xp.argsort(x), lax.sort_key_val(x, x[::-1]), lax.sort((x, -x, x), 1)

    monkeypatch.setattr(sort, "_MIN_RADIX_ROW", long_row)
    x = with_ties(spec)
    assert_same_bits(run_as("cuda", function, x), by_numpy(function, x))


@pytest.mark.parametrize("spec", ["f32[2,75]", "f64[64,2]", "c64[3,2]"])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_recurrence_goes_by_blocks(spec, reverse):
    def function(a, b):
        way = {"axis": int(np.argmax(b.shape)), "reverse": reverse}
        return [apply("recurrence", factors, b, **way) for factors in (a, abs(a) > 0.6)]

    a, b = arrays_of(f"{spec} 0.5 1", spec)
    np.moveaxis(a, np.argmax(a.shape), 0)[-1 if reverse else 0] = np.inf  # which is not used
    assert_same(run_as("cuda", function, a, b), by_numpy(function, a, b))


@pytest.mark.parametrize(("combine", "start"), [(lax.max, -np.inf), (lax.min, np.inf)])
def test_the_first_extremum_of_a_small_window_gets_its_gradient(combine, start):
    def pooled(x):
        return lax.reduce_window(x, start, combine, (2, 3), (1, 2), "SAME", None, (2, 1))

    function, x = plax.grad(lambda x: pooled(x).sum()), with_ties("f32[5,99]")
    assert_same(run_as("cuda", function, x), by_numpy(function, x), 0)


@pytest.mark.parametrize("spec", ["f32[2,1001]", "f64[2,1024]", "i32[2,700]"])
def test_the_top_of_a_long_row_is_found_among_its_best_runs(spec, monkeypatch):
    def function(x):
        return lax.top_k(x, 5), lax.top_k(x, 4, largest=False)

    monkeypatch.setattr(sort, "_MIN_KERNEL_ROW", 1)
    x = with_ties(spec)
    assert f"-> tensor<2x{-(-x.shape[1] // 32)}x" in lowered("cuda", function, x).text
    assert_same_bits(run_as("cuda", function, x), by_numpy(function, x))


@pytest.mark.parametrize("search", [lax.approx_max_k, lax.approx_min_k])
def test_a_tpus_approximate_search_as_xla_does_it_elsewhere(search):
    (x,), function = arrays_of("f32[3,50]"), lambda x: search(x, 4)
    module = lowered("tpu", function, x)
    text = module.text.replace(
        "mhlo.backend_config = {", "mhlo.backend_config = {is_fallback = true, "
    )
    assert text != module.text
    assert_same(run_text(text, module.output_types, x), by_numpy(function, x))
    with pytest.raises(ValueError, match="recall_target must be above 0"):
        search(x, 4, recall_target=0)


@pytest.fixture
def sent(monkeypatch):
    """Have jit run on the CPU what it would on a GPU. Gives the dtypes that collectives move."""
    dtypes = []

    def lower(tape, platform, *options):
        module = pipeline.lower(tape, "cuda", *options)
        for text in re.split(r'"stablehlo\.(?:all_\w+|reduce_scatter)"', module.text)[1:]:
            dtypes.append(re.search(r"\) -> tensor<(?:\d+x)*(\w+)>", text)[1])
        return module

    monkeypatch.setattr("plax._core.program.lower", lower)
    monkeypatch.setattr(collectives, "_MIN_BULK_BYTES", 16)
    return dtypes


def on_devices(count, function, x):
    mesh = plax.sharding.Mesh(np.array(plax.devices()[:count]), ("i",))
    mapped = plax.shard_map(function, mesh=mesh, in_specs=plax.P("i"), out_specs=plax.P("i"))
    return np.asarray(plax.jit(mapped)(x))


@pytest.mark.parametrize(
    ("count", "size", "dtypes"), [(4, 101, ["bf16", "bf16"]), (2, 101, ["bf16"]), (4, 3, ["f32"])]
)
def test_a_narrow_sum_is_sent_narrow_and_rounded_once(count, size, dtypes, sent):
    (x,) = arrays_of(f"bf16[{count},{size}] 1 300")
    sums = on_devices(count, lambda x: lax.psum(x, "i"), x)
    assert_same(sums, np.broadcast_to(x.astype("f4").sum(0).astype(BF16), x.shape), 0)
    assert sent == dtypes


def test_a_narrow_scattered_sum_is_sent_narrow_and_rounded_once(sent):
    (x,) = arrays_of("bf16[16,9] 1 300")
    sums = on_devices(4, lambda x: lax.psum_scatter(x, "i", tiled=True), x)
    assert_same(sums, x.astype("f4").reshape(4, 4, 9).sum(0).astype(BF16), 0)
    assert sent == ["bf16"]


@pytest.mark.parametrize(("reduce", "expected"), [(lax.pmax, np.max), (lax.pmin, np.min)])
def test_an_extremum_keeps_nan_in_one_exchange(reduce, expected, sent):
    (x,) = arrays_of("f32[4,5]")
    x[2, 0], x[1, 1], x[3, 2] = np.nan, -np.nan, -np.inf
    assert_same(on_devices(4, lambda x: reduce(x, "i"), x)[0], expected(x, 0), 0)
    assert sent == ["i32"]


@pytest.mark.parametrize("platform", [None, "cuda"])
def test_an_exported_extremum_keeps_its_derivative(platform):
    mesh = plax.sharding.Mesh(np.array(plax.devices()), ("i",))
    greatest = plax.shard_map(
        lambda x: lax.pmax(x, "i"), mesh=mesh, in_specs=plax.P("i"), out_specs=plax.P()
    )
    x = plax.device_put(np.float32([1, 4, 2, 3]), plax.NamedSharding(mesh, plax.P("i")))
    imported = plax.stablehlo.load(plax.stablehlo.export(greatest, x, platform=platform))
    assert_same(plax.grad(lambda x: imported(x)[0].sum())(x), np.float32([0, 1, 0, 0]))


@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize("spec", [("i",), (None, "i"), (None, None, None, "i")], ids=str)
def test_a_convolutions_gradients_on_a_mesh(spec, groups, sent):
    options = {"dimension_numbers": ("NHWC", "HWIO", "NHWC"), "feature_group_count": groups}
    function = with_gradient(lambda x, w: lax.conv_general_dilated(x, w, (2, 1), "SAME", **options))
    x, w = arrays_of("f32[4,8,5,4]", f"f32[3,2,{4 // groups},8]")
    sharded = plax.device_put(x, plax.NamedSharding(plax.make_mesh((4,), ("i",)), plax.P(*spec)))
    assert_same(plax.jit(function)(sharded, w), by_numpy(function, x, w), 1e-4)


def clipped_mean(w, xs):
    each = plax.vmap(plax.grad(lambda w, x: xp.tanh(x @ w).sum()), (None, 0))(w, xs)
    return (each / xp.maximum(xp.sqrt((each * each).sum((1, 2), keepdims=True)), 1)).mean(0)


@pytest.mark.parametrize("platform", ["cuda", "rocm", "tpu"])
def test_per_example_gradients_come_from_their_factors_once_they_are_large(platform):
    def verdicts(side):
        types, log = [plax.ShapeDtypeStruct((n, side), "f4") for n in (side, 64)], []
        pipeline.prepare(plax.make_tape(clipped_mean)(*types), Target(platform), log=log)
        return {x.verdict for x in log if x.rewrite == "outer_product"}

    assert verdicts(2048) == {"applied"} and verdicts(128) == {"unprofitable"}


def test_per_example_gradients_have_their_values():
    arrays = arrays_of("f32[128,128] -0.1 0.1", "f32[4,128]")
    target = Target("cuda", has_thresholds=False)
    assert "stablehlo.case" in lowered(target, clipped_mean, *arrays).text
    assert_same(run_as(target, clipped_mean, *arrays), by_numpy(clipped_mean, *arrays))


@pytest.mark.parametrize("elements", [2**27, 200], ids=["one step", "several"])
def test_grouped_products_take_batches_of_tiles(elements, monkeypatch):
    def function(x, w, sizes):
        return with_gradient(lambda x, w: lax.ragged_dot(x, w, sizes))(x, w)

    monkeypatch.setattr(grouped_batches, "_MAX_ELEMENTS", elements)
    x, w = arrays_of("f32[70,3]", "f32[4,3,2]")
    x[-1] = w[1] = np.inf  # a row in no group, and a group with no row
    arrays = x, w, np.int32([35, 0, 1, 32])
    assert "batching_dims" in lowered("cuda", function, *arrays).text
    assert_same(run_as("cuda", function, *arrays), by_numpy(function, *arrays), 1e-5)


@pytest.mark.parametrize("reduce", [xp.any, xp.all])
@pytest.mark.parametrize("axes", [(0,), (1, 2), (0, 3), (0, 1, 2, 3)])
def test_a_mask_is_reduced_without_its_copies(reduce, axes):
    def function(mask):
        return reduce(xp.broadcast_to(mask, (5, 2, 7, 3)), axes)

    mask = np.array([[[True, False, True]], [[False, False, True]]])
    assert "5x2x7x3" not in lowered("cuda", function, mask).text
    assert_same(run_as("cuda", function, mask), by_numpy(function, mask))


@pytest.mark.parametrize("activation", [plax.nn.gelu, plax.nn.silu])
def test_an_activation_and_its_slope_share_their_gate(activation):
    tape = plax.make_tape(with_gradient(activation))(np.ones(3, "f4"))
    assert str(pipeline.prepare(tape, Target("cuda"))).count("= logistic ") == 1
