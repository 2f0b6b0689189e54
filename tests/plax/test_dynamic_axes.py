"""`jit(dynamic_axes=...)` gives the values of plain `jit`, from few programs.

The padding of the arguments is NaN here. `tests/txpr/test_padding.py` checks the pass by itself.
"""

import concurrent.futures
import gc
import importlib.util
import logging
import pickle
import re
import runpy
import weakref

import numpy as np
import pytest

import plax
import plax.numpy as pnp
import txpr
from lowering.runtime.buffers import writable_buffer
from plax import P, lax
from plax._transforms.jit.dynamic import cache, padded_program, resizing
from plax._transforms.jit.dynamic.buckets import Buckets
from tests.padding import with_garbage
from tests.support import ROOT, assert_same, python

RNG = np.random.default_rng(0)
W = RNG.normal(size=(6, 6)).astype("f4")
TABLE = RNG.normal(size=(30, 6)).astype("f4")
KERNEL = RNG.normal(size=(3, 6, 6)).astype("f4")


@pytest.fixture(autouse=True)
def garbage_in_the_padding(monkeypatch):
    def spoilt(type, device):
        buffer, memory = writable_buffer(type, device)
        memory[...] = with_garbage(np.empty((0,) * type.ndim, type.dtype), type.shape, RNG)
        return buffer, memory

    monkeypatch.setattr(resizing.buffers, "writable_buffer", spoilt)
    for module in (padded_program, resizing):
        monkeypatch.setattr(module, "extended", lambda x, shape: with_garbage(x, shape, RNG))


@pytest.fixture
def compilations(caplog):
    """A function that gives what `log_compiles` has said."""
    with plax.log_compiles(), caplog.at_level(logging.WARNING, "plax"):
        yield lambda: [x.getMessage() for x in caplog.records]


def rows(count, *shape):
    return np.random.default_rng(count).normal(size=(count, *(shape or [6]))).astype("f4")


def attention(x):
    is_earlier = pnp.tril(pnp.ones((len(x), len(x)), bool))
    return plax.nn.softmax(pnp.where(is_earlier, x @ W @ x.T, -1e30)) @ x


def sinusoids(x):
    angles = pnp.arange(len(x))[:, None] * 0.5 ** pnp.arange(3)
    return x + pnp.concatenate([pnp.sin(angles), pnp.cos(angles)], 1)


def as_rows(x):
    stacked = pnp.stack([x, x * x, -x])
    return pnp.tanh(stacked.reshape(-1, 6) @ W).reshape(stacked.shape).var(1)


def segments(x):
    receivers = (7 * pnp.arange(len(x)) + 3) % len(x) // 2
    return plax.ops.segment_sum(x[receivers - 1], receivers, len(x))


def recurrent(x, reverse=False):
    def step(h, row):
        return pnp.tanh(h @ W / 4 + row), h.sum()

    last, sums = lax.scan(step, pnp.zeros(6), x, reverse=reverse)
    return last * sums[:, None]


def convolved(x, stride):
    numbers = ("NWC", "WIO", "NWC")
    kernel = KERNEL * x.mean()
    return lax.conv_general_dilated(x[None], kernel, (stride,), "SAME", None, None, numbers)[0]


def pooled(x, size, start=-np.inf, combine=lax.max):
    return lax.reduce_window(x, start, combine, (size, 1), (2, 1), "SAME")


def in_chunks(x):
    chunks = pnp.pad(x, ((0, -len(x) % 2), (0, 0))).reshape(-1, 2, 6)
    return (chunks * chunks.sum(1, keepdims=True)).reshape(-1, 6)[: len(x)]


def greatest_and_its_row(x):
    def better(a, b):
        return lax.max(a[0], b[0]), lax.select(a[0] >= b[0], a[1], b[1])

    rows = lax.broadcasted_iota("f4", x.shape, 0)
    return pnp.multiply(*lax.reduce((x, rows), (-np.inf, -1.0), better, [0]))


def decayed(rates, x):
    def compose(first, second):
        return first[0] * second[0], second[0] * first[1] + second[1]

    return lax.associative_scan(compose, (rates, x), reverse=True, axis=1)[1]


def gaussian_process(x):
    covariance = x @ x.T / 6 + pnp.eye(len(x))
    spread = pnp.linalg.cholesky(covariance).sum(0)
    return pnp.linalg.solve(covariance + pnp.tri(len(x)) / 9, x) * spread[:, None]


@plax.custom_vjp
def clipped_gradient(x):
    return x


clipped_gradient.defvjp(lambda x: (x, None), lambda _, g: (g / (1 + pnp.linalg.norm(g)),))

# Functions of an array with a varying number of rows.
FUNCTIONS = {
    "moments": lambda x: (x - x.mean(0)) / x.std(0, ddof=1) + x.max() - pnp.prod(1 + x / 9, 0),
    "infinite in the padding": lambda x: (pnp.log(abs(x)) * lax.rsqrt(abs(x))).mean(),
    "numbers from the size": lambda x: x * len(x) ** -0.5 + np.log(len(x)) + len(x) // 3,
    "attention": attention,
    "sliced table": lambda x: x * pnp.asarray(TABLE)[: len(x)],
    "computed table": sinusoids,
    "NumPy constants": lambda x: (
        np.tri(len(x), dtype="f4") @ x * np.linspace(0, 1, len(x))[:, None]
    ),
    "batch as rows": as_rows,
    "shifted": lambda x: (x[1:] - x[:-1]) * x[-1] + x[-3:].sum() + x[0],
    "joined": lambda x: pnp.concatenate(
        [W, x, x[::-1], pnp.roll(x, 2, 0), pnp.pad(x[::2], 1)[:, 2:]]
    ),
    "updated": lambda x: x.at[-1].set(2).at[1:].add(x[:-1]),
    "running": lambda x: lax.cumsum(x, 0, reverse=True) + lax.cummax(x, 0) + lax.cumlogsumexp(x, 0),
    "ordered": lambda x: (
        pnp.sort(x, 0) + pnp.median(x, 0) + lax.top_k(x.T, 2)[0].sum() + x.argmax()
    ),
    "diagonal": lambda x: pnp.diag(plax.nn.log_softmax(x @ x.T)),
    "segments": segments,
    "scan": recurrent,
    "reverse scan": lambda x: recurrent(x, True),
    "loop over the size": lambda x: lax.fori_loop(0, len(x), lambda i, s: pnp.sin(s + x[i]), W[0]),
    "branch": lambda x: lax.cond(x[0, 0] > 0, lambda: x / len(x), lambda: x - x.mean()),
    "vmap": plax.vmap(lambda row: lax.cond(row[0] > 0, pnp.sin, pnp.cumsum, row)),
    "checkpoint": plax.checkpoint(attention),
    "custom rule": lambda x: clipped_gradient(x * x),
    "dropout": lambda x: x * plax.random.bernoulli(plax.random.key(0), 0.5, (2, *x.shape)),
    "keys": lambda x: (
        x + plax.vmap(plax.random.normal)(plax.random.split(plax.random.key(1), len(x)))[:, None]
    ),
    "convolution": lambda x: convolved(x, 1),
    "strided convolution": lambda x: convolved(x, 2),
    "transposed convolution": lambda x: lax.conv_transpose(
        convolved(x, 2)[None], KERNEL * x.mean(), (2,), "SAME"
    ),
    "regrouped before a product": lambda x: (y := x.reshape(6, -1)) @ x + x.T @ y.T,
    "pooling by pairs": lambda x: lax.reduce_window(
        x, 0.0, lax.add, (2, 1), (2, 1), np.eye(2, dtype=int)
    ),
    "pooling": lambda x: lax.reduce_window(x, -np.inf, lax.max, (3, 1), (1, 1), "SAME"),
    "strided pooling": lambda x: lax.reduce_window(x, -np.inf, lax.max, (2, 2), (2, 2), "VALID"),
    "SAME pooling": lambda x: pooled(pooled(pooled(x, 2), 3), 2, 0.0, lax.add),
    "global pooling": lambda x: lax.reduce_window(x, 0.0, lax.add, x.shape),
    "pooling to a size": lambda x: lax.reduce_window(x, -np.inf, lax.max, (len(x), 2)),
    "padded to a multiple": in_chunks,
    "cut to a multiple": lambda x: x[: len(x) // 2 * 2].reshape(-1, 2, 6).max(1),
    "down and up": lambda x: x * plax.image.resize(convolved(x, 2), x.shape, "nearest"),
    "own reduction": greatest_and_its_row,
    "ufunc": lambda x: pnp.logaddexp.reduce(x) + pnp.logaddexp2.accumulate(x),
    "power of the size": lambda x: (x / 30 - 1) ** len(x) + pnp.polyval(x[:, 0], W[0] / 9),
    "determinant": lambda x: pnp.linalg.det(x @ x.T / 99 + pnp.eye(len(x))),
    "QR": lambda x: pnp.concatenate(pnp.linalg.qr(x)),
    "tridiagonal": lambda x: lax.linalg.tridiagonal_solve(x[:, 0], x[:, 1] + 9, x[:, 2], x),
    "associative scan": lambda x: decayed(pnp.tanh(x.T), x.T),
    "FFT along another axis": lambda x: abs(pnp.fft.fft(x)),
    "Gaussian process": gaussian_process,
    "solves": lambda x: pnp.linalg.solve(x[:, :, None] * x[:, None] + 9 * pnp.eye(6), x[..., None]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_sizes_of_a_bucket_share_a_program(name):
    def with_gradient(x):
        y, pullback = plax.vjp(FUNCTIONS[name], x)
        return y, pullback(pnp.cos(y))

    padded = plax.jit(with_gradient, dynamic_axes=0)
    for count in (19, 26, 21, 28):
        x = rows(count)
        tape = plax.make_tape(with_gradient)(x)
        assert_same(padded(x), txpr.interpret(tape, x), 2e-4)
    assert padded._cache_size() == 1


def test_python_sees_each_true_size_once_and_the_default_buckets_are_few():
    seen = []

    def centred(x):
        seen.append(x.shape[0])
        return x - x.mean()

    padded = plax.jit(centred, dynamic_axes=(0,))
    for size in [*range(201), 7, 150]:
        x = np.arange(size, dtype="f4")
        assert_same(padded(x), x - np.float32(size - 1) / 2)
    assert seen == list(range(201)) and padded._cache_size() <= 12


def test_late_combinations_of_sizes_take_a_larger_program():
    padded, rng = plax.jit(lambda x, y: x.sum() - y.sum(), dynamic_axes=0), np.random.default_rng(0)
    for nodes in rng.permutation(200)[:80] + 10:
        edges = rng.integers(2 * nodes, 6 * nodes)
        assert padded(np.ones(nodes, "f4"), np.ones(edges, "f4")) == nodes - edges
    assert padded._cache_size() <= 12


@pytest.mark.parametrize(
    "edges_of", [lambda n: 3 * n, lambda n: 5 * n - 7, lambda n: n * n // 9 + 1]
)
def test_sizes_that_grow_together_get_room(edges_of):
    used = []
    for nodes in range(2, 257):
        sizes = nodes, edges_of(nodes), 32
        buckets = Buckets().for_sizes(sizes, used)
        assert all(n <= b <= max(3 * n, 8) for n, b in zip(sizes, buckets, strict=True))
        assert buckets[2] == 32
        used += [] if buckets in used else [buckets]
    assert len(used) <= 12


@pytest.mark.parametrize("size", [2, 3, 9])
def test_short_associative_scans(size):
    x = np.arange(1, size + 1, dtype="i4")
    padded = plax.jit(lambda x: lax.associative_scan(lambda a, b: a + b, x), dynamic_axes=0)
    assert_same(padded(x), np.cumsum(x, dtype="i4"))


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool", "complex64", "float4_e2m1fn"])
def test_what_sorts_last_still_comes_before_the_padding(dtype):
    last = {"float32": np.nan, "int8": 127, "complex64": complex(np.nan, np.nan)}.get(dtype, 6)
    x = pnp.array([last, 0, last, 0, last], dtype)
    assert plax.jit(pnp.argsort, dynamic_axes=0)(x).tolist() == [1, 3, 0, 2, 4]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["transformer", "graphs"])
def test_the_models_of_the_benchmark(name):
    """They are large enough for the native kernels, that of attention too."""
    model = runpy.run_path(str(ROOT / "benchmarks/varying_shapes.py"))["MODELS"][name]
    params, batch = model.parameters(RNG), next(model.batches(np.random.default_rng(0), 30))
    gradient = plax.value_and_grad(lambda params, batch: model.loss(plax, params, **batch))
    padded = plax.jit(gradient, dynamic_axes=(None, model.dynamic_axes))
    assert_same(padded(params, batch), plax.jit(gradient)(params, batch))


def test_a_recurrent_network_has_the_products_of_its_loops_taken_out():
    def loss(weights, x):
        def step(h, row):
            return (pnp.tanh(h @ weights[0] + pnp.log(row) @ weights[1]),) * 2

        return lax.scan(step, pnp.zeros((4, 32)), x)[1].mean()

    weights, gradient = (rows(32, 32) / 9, rows(32, 32).T / 9), plax.value_and_grad(loss)
    padded = plax.jit(gradient, dynamic_axes=(None, 0))
    for count in (7, 3, 8):
        x = abs(rows(count, 4, 32))
        assert_same(padded(weights, x), plax.jit(gradient)(weights, x), 1e-4)
    assert padded._cache_size() == 1
    if plax.default_backend() == "cpu":
        (tape,) = padded._cache._programs._padded
        assert [op.name for op in tape.ops].count("dot_general") == 3


def test_threads_may_call_at_once():
    padded = plax.jit(lambda x: x[len(x) // 3 :].sum() / len(x), dynamic_axes=0, buckets=[64])
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda size: float(padded(np.ones(size, "f4"))), range(9, 65)))
    np.testing.assert_allclose(got, [1 - size // 3 / size for size in range(9, 65)], 1e-6)


def test_frequent_calls_stay_right():
    padded = plax.jit(lambda x: x / len(x), dynamic_axes=0)
    compiled, sizes = padded.lower(pnp.ones(5)).compile(), [8, 5, 3] * 20
    results = [(padded(pnp.full(n, i, "f4")), compiled(pnp.ones(5))) for i, n in enumerate(sizes)]
    for i, (size, got) in enumerate(zip(sizes, results, strict=True)):
        assert_same(got, (np.full(size, i / size, "f4"), np.full(5, 0.2, "f4")))


@pytest.mark.parametrize("width", [6, 2000])
def test_calls_that_run_in_the_background_keep_their_arguments(width, monkeypatch):
    """Small arguments share a buffer, and the program reads large ones where they were padded."""
    monkeypatch.undo()
    big = pnp.ones((300, 300))
    padded = plax.jit(lambda big, x: (big @ big).mean() + x.sum(), dynamic_axes=(None, (0, 1)))
    x = np.empty((15, width), "f4")
    results = []
    for size in range(9, 16):
        x[...] = size
        results.append(padded(big, x[:size]))
    assert list(map(float, results)) == [300 + n * n * width for n in range(9, 16)]


def test_fixed_axes_are_not_padded_for_being_as_long_as_the_batch():
    def function(x):
        numbers = ("NWC", "WIO", "NWC")
        return lax.conv_general_dilated(x, KERNEL, (1,), "SAME", None, None, numbers).sum()

    text = plax.jit(function, dynamic_axes=0).lower(rows(33, 33, 6)).as_text()
    assert "48x33x6" in text and "48x48" not in text


def test_a_strided_convolution_makes_no_large_copy():
    text = plax.jit(lambda x: convolved(x, 2), dynamic_axes=0).lower(rows(61)).as_text()
    assert max(map(int, re.findall(r"\d+(?=x)", text))) < 80


def test_a_wrong_guess_costs_one_compilation():
    """At the first size, the slice looks as if it followed the size and the factor as if not."""
    big = np.ones((200, 200), "f4")
    padded = plax.jit(lambda x: (x[:9] * (len(x) + 0.37)).sum() + big @ big, dynamic_axes=0)
    for size in range(10, 33):
        assert_same(padded(pnp.ones(size)), 9 * np.float32(size + 0.37) + big @ big)
    assert padded._cache_size() <= 3


@pytest.mark.parametrize(
    ("buckets", "shapes"),
    [
        (None, ["f32[8]", "f32[48]", "f32[128]"]),
        ([50, 10], ["f32[10]", "f32[50]", "f32[128]"]),
        (lambda size: size + -size % 25, ["f32[25]", "f32[50]", "f32[100]"]),
    ],
)
def test_buckets(buckets, shapes, compilations):
    padded = plax.jit(lambda x: x.sum(), dynamic_axes=0, buckets=buckets)
    assert [int(padded(np.ones(size, "f4"))) for size in (3, 5, 40, 47, 99)] == [3, 5, 40, 47, 99]
    assert [re.search(r"padded to x: (.*)\.", line)[1] for line in compilations()] == shapes


@pytest.mark.parametrize(
    "axes",
    [
        (None, {"x": (0, 1), "y": 0}),
        [None, {"x": [-1, -2], "y": -1}],
        (None, {"x": (0, 1), "y": None}, None),
        {"batch": {"x": (0, 1), "y": 0}},
        "auto",
    ],
)
def test_ways_to_name_the_axes(axes):
    def function(scale, batch, power=1):
        return scale * (batch["y"] @ batch["x"]) ** power

    padded = plax.jit(function, static_argnames="power", dynamic_axes=axes)
    for height, width in ((9, 20), (12, 25), (15, 21), (11, 30)):
        batch = {"x": rows(height, width), "y": rows(height, 1)[:, 0]}
        assert_same(padded(2.0, batch=batch, power=2), function(2.0, batch, 2))
    assert padded._cache_size() == (2 if axes == "auto" else 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dynamic_axes": "all"}, 'must be "auto", or hold integers and None'),
        ({"dynamic_axes": (True, None)}, "hold integers"),
        ({"dynamic_axes": (0,)}, r"entry for each of the arguments \(x, pair\)"),
        ({"dynamic_axes": (0, None, 0)}, "entry for each"),
        ({"dynamic_axes": (2, None)}, r"has 2 for x, which has the shape \(3, 6\)"),
        ({"dynamic_axes": ((0, -2), None)}, "for x.*\n.*each once"),
        ({"dynamic_axes": 0}, r"has 0 for pair\.1, which has the shape \(\)"),
        ({"dynamic_axes": (None, (0, 0, 0))}, "for a part of pair"),
        ({"dynamic_axes": {"y": 0}}, r"names 'y', but the parameters .* are \(x, pair\)"),
        ({"dynamic_axes": (0, 0), "static_argnums": 1}, "for pair, which is static"),
        ({"buckets": [8]}, "buckets needs dynamic_axes"),
        ({"dynamic_axes": (0, None), "buckets": [0, 8]}, "buckets must be some positive sizes"),
        ({"dynamic_axes": (0, None), "buckets": 8}, "buckets must be"),
        ({"dynamic_axes": (0, None), "buckets": lambda size: 2}, "gave 2 for the size 3"),
    ],
)
def test_mistakes(options, message):
    pair = (1, 2) if "static_argnums" in options else (rows(3), 1.0)
    with pytest.raises(plax.errors.Error, match=message):
        plax.jit(lambda x, pair: x, **options)(rows(3), pair)


def test_transforms_of_the_jitted_function_keep_the_option():
    def function(x):
        return attention(x).mean()

    padded = plax.jit(function, dynamic_axes=0)
    for transform in (plax.grad, lambda f: plax.vmap(plax.value_and_grad(f))):
        for count in (9, 12):
            x = rows(count) if transform is plax.grad else rows(2, count, 6)
            assert_same(transform(padded)(x), transform(function)(x))
        assert transform(padded)._cache_size() == 1
    assert_same(plax.jit(lambda x: padded(x) + 1)(rows(5)), function(rows(5)) + 1)


def pulled_back(function, x):
    y, pullback = plax.vjp(function, W, x)
    return y, pullback(y)


@pytest.mark.parametrize(
    ("transformed", "programs"),
    [
        (lambda f, x: plax.grad(lambda w: f(w, x).sum())(W), 2),
        (pulled_back, 2),
        (lambda f, x: plax.jvp(f, (W, x), (W, x)), 1),
        (lambda f, x: plax.vmap(lambda w: f(w, x) + 1)(np.stack([W, -W])), 1),
    ],
)
def test_transforms_around_a_call_keep_the_option(transformed, programs, compilations):
    def function(w, x):
        return attention(pnp.tanh(x[1:] @ w / 3)) * x[:-1].mean(0)

    padded = plax.jit(function, dynamic_axes=(None, 0))
    for count in (19, 32, 26):
        assert_same(transformed(padded, rows(count)), transformed(function, rows(count)), 2e-4)
    assert padded._cache_size() == len(compilations()) == programs


def test_a_transform_around_a_call_that_cannot_be_padded(compilations):
    padded = plax.jit(lambda x: abs(pnp.fft.fft(x)) ** 2, dynamic_axes=0)
    x = rows(5, 1)[:, 0]
    assert_same(plax.grad(lambda x: padded(x).sum())(x), 10 * x)  # by Parseval's theorem
    assert "exact shapes, as fft" in compilations()[0]


def test_donation():
    step = plax.jit(
        lambda w, x: (w + x.sum(0), 2 * x), dynamic_axes=(None, 0), donate_argnums=(0, 1)
    )
    for count in (5, 8):
        w, x = pnp.ones(6), pnp.asarray(rows(count))
        assert_same(step(w, x), (1 + rows(count).sum(0), 2 * rows(count)))
        assert w.is_deleted() and x.is_deleted()


def test_references():
    total = plax.new_ref(pnp.zeros(6))

    @plax.jit(dynamic_axes=(None, 0))
    def add(ref, x):
        ref[...] += x.mean(0)

    for count in (3, 5, 7):
        add(total, rows(count))
    assert_same(total[...], sum(rows(count).mean(0) for count in (3, 5, 7)))
    assert add._cache_size() == 1


@pytest.mark.parametrize("axes", [0, {"ref": 0}, "auto"])
def test_a_reference_whose_shape_varies(axes):
    @plax.jit(dynamic_axes=axes)
    def centre(ref):
        ref[...] -= ref[...].mean(0)

    for count in (3, 5, 7, 6):
        centre(ref := plax.new_ref(pnp.asarray(rows(count))))
        ref[0] *= 2
        expected = rows(count) - rows(count).mean(0)
        expected[0] *= 2
        assert_same(ref[...], expected)
    assert centre._cache_size() == (2 if axes == "auto" else 1)


def test_lowering_gives_one_text_and_runs_on_the_true_shape():
    padded = plax.jit(lambda x: x - x.mean(0), dynamic_axes=0)
    lowered = [padded.lower(plax.ShapeDtypeStruct((count, 6), "f4")) for count in (9, 13)]
    assert lowered[0].as_text() == lowered[1].as_text() and "16x6xf32" in lowered[0].as_text()
    assert "16x6xf32" in lowered[0].as_text(debug_info=True)
    assert_same(lowered[1].compile()(rows(13)), rows(13) - rows(13).mean(0))


def test_pickling():
    padded = pickle.loads(pickle.dumps(plax.jit(attention, dynamic_axes=0, buckets=[20])))
    for count in (7, 20):
        assert_same(padded(rows(count)), attention(rows(count)))
    assert padded._cache_size() == 1


def test_a_primitive_without_a_rule_compiles_for_each_size(compilations):
    def spectrum(x):
        return abs(pnp.fft.rfft(x, axis=0))

    padded, line = plax.jit(spectrum, dynamic_axes=0), spectrum.__code__.co_firstlineno + 1
    for count in (5, 6, 5):
        assert_same(padded(rows(count)), abs(np.fft.rfft(rows(count), axis=0)))
    said = [x for x in compilations() if "spectrum" in x]
    assert len(said) == 2 and all(
        re.search(rf"exact shapes, as fft at \S*:{line} ", x) for x in said
    )


def test_operations_that_depend_on_the_size_are_named(compilations):
    def unrolled(x):
        return sum(x[i] * i for i in range(len(x)))

    padded = plax.jit(unrolled, dynamic_axes=0)
    assert [padded(np.ones(size, "f4")) for size in (5, 6)] == [10, 15]
    assert re.search(r"differs from the last such program in \w+ at ", compilations()[1])


def test_many_shapes_bring_a_suggestion(compilations):
    plain = plax.jit(lambda w, x: w * x.sum())
    for size in range(1, 5):
        plain(1.0, np.ones((2, size), "f4"))
    assert ["dynamic_axes=(None, 1)" in x for x in compilations()] == [False, False, False, True]


def test_callbacks_see_no_padding(capsys):
    seen = []

    @plax.jit(dynamic_axes=0)
    def padded(x):
        plax.debug.callback(lambda y: seen.append(y.tolist()), x)
        plax.debug.print("{} {}", x > 1, x.sum())
        lax.map(lambda one: plax.debug.callback(seen.append, one), x)
        return plax.pure_callback(np.flip, x, x) + x

    for x in (np.float32([1, 2, 4]), np.float32([1, 2, 4, 8])):
        assert_same(padded(x), x + x[::-1])
    assert seen == [[1, 2, 4], 1, 2, 4, [1, 2, 4, 8], 1, 2, 4, 8] and padded._cache_size() == 1
    assert capsys.readouterr().out == "[False  True  True] 7.0\n[False  True  True  True] 15.0\n"


def test_each_size_has_its_own_closures_and_messages(capsys):
    @plax.jit(dynamic_axes=0)
    def padded(x):
        size = len(x)
        plax.debug.print(f"{size} of them")
        plax.debug.check(x[0] > 0, "bad: {}", x)
        return plax.pure_callback(lambda y: y * size, x, x)

    for size in (3, 5, 3):
        gc.collect(0)
        assert padded(np.ones(size, "i4")).tolist() == [size] * size
    assert capsys.readouterr().out == "3 of them\n5 of them\n3 of them\n"
    with pytest.raises(plax.errors.CheckError, match=r"(?s)bad: \[0 1 2 3\].*test_dynamic_axes"):
        padded(np.arange(4, dtype="i4"))
    assert padded._cache_size() == 1


def test_checks_see_no_padding():
    @plax.jit(dynamic_axes=((0, 1),))
    def padded(x):
        plax.debug.check(pnp.all(x != 0), "has a zero")
        return pnp.sqrt(x)

    x = np.float32([[1, 4, 9], [16, 25, 36]])
    with plax.debug.checks():
        assert_same(padded(x), np.sqrt(x))
        with pytest.raises(FloatingPointError, match=r"index \[1 2\]"):
            padded(np.where(x == 36, -x, x))


def test_checks_share_a_program_and_state_the_true_size():
    padded = plax.jit(lambda x, i: (x * len(x) ** -0.5)[i], dynamic_axes=(0, None))
    with plax.debug.checks():
        for size in (9, 13, 11):
            with pytest.raises(IndexError, match=rf"index 14 .* axis of size {size}\."):
                float(padded(np.ones(size, "f4"), 14))
    assert padded._cache_size() == 1


def test_an_infinity_spreads_no_further_through_a_padded_window():
    x, window = np.float32([1, 2, 3, 4, 5, 6, np.inf]), np.float32([1, 2, 3])
    padded = plax.jit(lambda x, window: pnp.correlate(x, window), dynamic_axes=0)
    assert_same(padded(x, window), np.correlate(x, window))


def data_parallel(x):
    def per_device(x):
        return recurrent(x) - lax.pmean(x.mean(0), "i") + lax.all_gather(x, "i").sum((0, 1))

    return plax.shard_map(per_device, in_specs=P("i"), out_specs=P("i"))(x)


def weight_gradient(x):
    return plax.grad(lambda w: pnp.tanh(x @ w).mean())(pnp.asarray(W))


@pytest.mark.parametrize(
    ("kind", "spec", "function"),
    [
        ("Auto", P("i"), attention),
        ("Auto", P(None, "i"), lambda x: x[1:] / len(x)),
        ("Auto", P("i"), lambda x: x[1:] / len(x)),
        ("Auto", P(), lambda x: lax.with_sharding_constraint(x * x, P("i"))),
        ("Auto", P("i"), data_parallel),
        ("Explicit", P("i"), data_parallel),
        ("Explicit", P("i"), weight_gradient),
        (
            "Explicit",
            P("i"),
            lambda x: x / len(x) + plax.random.normal(plax.random.key(0), x.shape),
        ),
        ("Explicit", P(None, "i"), lambda x: FUNCTIONS["shifted"](x) + lax.map(pnp.sin, x)[1:]),
        ("Explicit", P(), lambda x: plax.reshard(as_rows(x).sum() * x, P("i"))),
        ("Explicit", P(None, "i"), lambda x: pnp.dot(x, x.T, out_sharding=P(unreduced={"i"}))),
    ],
)
def test_on_a_mesh(kind, spec, function):
    """Three devices do not divide the bucket."""
    mesh = plax.make_mesh((3,), ("i",), (plax.sharding.AxisType[kind],))
    padded, plain = plax.jit(lambda x: function(x), dynamic_axes=0), plax.jit(function)
    with plax.set_mesh(mesh):
        for count in (18, 27):
            x = plax.device_put(rows(count), spec)
            got, expected = padded(x), plain(x)
            assert_same(got, expected, 1e-4)
            assert got.sharding.is_equivalent_to(expected.sharding, 2)
            assert plax.typeof(got) == plax.typeof(expected)
    assert padded._cache_size() == 1


def test_what_is_kept_for_past_sizes_is_bounded(monkeypatch):
    monkeypatch.setattr(cache, "_MAX_BYTES", 50_000)
    made = []

    @plax.jit
    def inner(x):
        return x * np.arange(len(x), dtype="f4")

    def function(x):
        tape = inner.trace(x).tape
        made.append(weakref.ref(tape))
        return inner(x).sum()

    padded = plax.jit(function, dynamic_axes=0, buckets=[1000])
    for size in range(2, 60):
        assert padded(np.ones(size, "f4")) == size * (size - 1) // 2
    gc.collect()
    assert sum(x() is not None for x in made) == 1
    assert len(padded._fast_path._known) < 15 and padded._cache_size() == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "model"), [("flax", "linen"), ("flax", "nnx"), ("equinox",) * 2]
)
def test_an_unmodified_program_under_plax_python(library, model):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"{library} is not installed")
    words = "python", "--dynamic-axes", "tests/as_jax/programs/varying.py", model
    done = python("from plax_startup.command import main; main()", *words)
    assert done.returncode == 0, done.stderr
