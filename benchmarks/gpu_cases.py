"""The programs of gpu_programs.py. Each is written once, for `plax` or `jax` as `px`."""

import math


def convolution(stride, groups=1, layout=("NHWC", "HWIO", "NHWC")):
    def make(px):
        def loss(x, w):
            options = {"dimension_numbers": layout, "feature_group_count": groups}
            return (px.lax.conv_general_dilated(x, w, (stride,) * 2, "SAME", **options) ** 2).sum()

        return px.grad(loss, (0, 1))

    return make


def attention(px):
    def loss(q, k, v, bias):
        return (px.nn.dot_product_attention(q, k, v, bias).astype("float32") ** 2).sum()

    return px.grad(loss, (0, 1, 2))


def add_at(px):
    return lambda x, i, updates: x.at[i].add(updates)


def set_rows(px):
    def loss(x, i, updates):
        distinct = i % 12 + 12 * px.numpy.arange(len(i))  # which the compiler cannot tell
        return (x.at[distinct].set(updates) ** 2).sum()

    return px.grad(loss, (0, 2))


def embedding(px):
    return px.grad(lambda table, i: (table[i].astype("float32") ** 2).sum())


def clipped_gradients(px):
    def mean(w, examples):
        gradient = px.grad(lambda w, x: px.numpy.tanh(x @ w).sum())
        each = px.vmap(gradient, (None, 0))(w, examples)
        norms = px.numpy.sqrt((each * each).sum((1, 2), keepdims=True))
        return (each * px.numpy.minimum(1, 1 / norms)).mean(0)

    return mean


def experts(px):
    return lambda x, w, sizes: px.lax.ragged_dot(x, w, sizes % 512)


def with_gradients(make):
    """The sum of the squares of a function's result, and its gradient by each array of floats."""

    def make_both(px):
        def both(*arrays):
            def loss(*arrays):
                return (make(px)(*arrays).astype("float32") ** 2).sum()

            floats = [i for i, x in enumerate(arrays) if x.dtype.kind not in "iu"]
            return px.value_and_grad(loss, floats)(*arrays)

        return both

    return make_both


def batch_norm(px):
    def layer(x, gain, offset):
        normal = (x - x.mean((0, 1, 2))) / px.numpy.sqrt(x.var((0, 1, 2)) + 1e-5)
        return px.nn.relu(normal * gain + offset)

    return layer


def layer_norm(px):
    return lambda x, gain: (px.nn.standardize(x.astype("float32")) * gain).astype(x.dtype)


def max_pool(px):
    window, strides = (1, 3, 3, 1), (1, 2, 2, 1)
    return lambda x: px.lax.reduce_window(x, -math.inf, px.lax.max, window, strides, "SAME")


def long_convolution(px):
    fft = px.numpy.fft
    return lambda x, kernel: fft.irfft(fft.rfft(x) * fft.rfft(kernel))


def gated_layer(px):
    return lambda x, gate, up, down: (px.nn.silu(x @ gate) * (x @ up)) @ down


def cross_entropy(px):
    def loss(logits, labels):
        logs = px.nn.log_softmax(logits.astype("float32"))
        return -px.numpy.take_along_axis(logs, labels[:, None], -1).mean()

    return px.value_and_grad(loss)


def clipped_adam(px):
    def update(w, g, m, v):
        g = g * px.numpy.minimum(1, 1 / px.numpy.linalg.norm(g))
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        return w - 1e-3 * m / (px.numpy.sqrt(v) + 1e-8), m, v

    return update


def nucleus_sample(px):
    def sample(seed, logits):
        falling = -px.numpy.sort(-logits)
        count = (px.numpy.cumsum(px.nn.softmax(falling), -1) < 0.9).sum(-1, keepdims=True)
        is_out = logits < px.numpy.take_along_axis(falling, count, -1)
        return px.random.categorical(px.random.key(seed), px.numpy.where(is_out, -math.inf, logits))

    return sample


IMAGES, MATRIX, HEADS = "f32[64,56,56,128]", "f32[1024,1024]", "bf16[8,512,8,64]"
TOKENS, VECTOR, WEIGHTS = "f32[8192,1024]", "f32[1024]", "bf16[1024,1024]"
FIRST = ("NCHW", "OIHW", "NCHW")
# Each gives a function for `plax` or `jax`, and has the types of its arguments.
PROGRAMS = {
    "conv_stride_2": (convolution(2), IMAGES, "f32[3,3,128,128]"),
    "conv_stride_4": (convolution(4), IMAGES, "f32[4,4,128,128]"),
    "conv_nchw": (convolution(2, layout=FIRST), "f32[64,128,56,56]", "f32[128,128,3,3]"),
    "conv_depthwise": (convolution(1, 128), IMAGES, "f32[3,3,1,128]"),
    "cholesky": (lambda px: px.numpy.linalg.cholesky, MATRIX),
    "solve": (lambda px: px.numpy.linalg.solve, MATRIX, MATRIX),
    "qr": (lambda px: px.numpy.linalg.qr, MATRIX),
    "eigh": (lambda px: px.numpy.linalg.eigh, MATRIX),
    "svd": (lambda px: px.numpy.linalg.svd, MATRIX),
    "scatter_complex128": (add_at, "c128[4096]", "i32[1048576]", "c128[1048576]"),
    "scatter_bfloat16": (add_at, "bf16[50000,1024]", "i32[256]", "bf16[256,1024]"),
    "top_k": (lambda px: lambda x: px.lax.top_k(x, 8), "f32[32,50257]"),
    "conv_grouped": (convolution(2, 4), IMAGES, "f32[3,3,32,128]"),
    "tridiagonal": (lambda px: px.lax.linalg.tridiagonal_solve, *["f32[4096]"] * 3, "f32[4096,8]"),
    "irfft2": (lambda px: px.numpy.fft.irfft2, "c64[16,512,257]"),
    "attention_biased": (attention, HEADS, HEADS, HEADS, "bf16[8,512,512]"),
    "set_gradient": (set_rows, "f32[50000,256]", "i32[4096]", "f32[4096,256]"),
    "sort_columns": (lambda px: lambda x: px.numpy.sort(x, axis=0), MATRIX),
    "sort": (lambda px: px.numpy.sort, "f32[1048576]"),
    "embedding_gradient": (embedding, "bf16[50000,1024]", "i32[16,1024]"),
    "clipped_gradients": (clipped_gradients, MATRIX, "f32[256,1024]"),
    "ragged_dot": (experts, "bf16[8192,1024]", "bf16[16,1024,2048]", "i32[16]"),
    "lstsq": (lambda px: lambda *x: px.numpy.linalg.lstsq(*x)[0], "f32[2048,256]", "f32[2048,4]"),
    "median": (lambda px: lambda x: px.numpy.median(x, -1), MATRIX),
    "unique": (lambda px: lambda x: px.numpy.unique(x, size=1024), "i32[1048576]"),
    "cumlogsumexp": (with_gradients(lambda px: lambda x: px.lax.cumlogsumexp(x, 1)), MATRIX),
    "softmax": (with_gradients(lambda px: px.nn.softmax), TOKENS),
    "batch_norm": (with_gradients(batch_norm), "f32[32,56,56,64]", "f32[64]", "f32[64]"),
    "max_pool": (with_gradients(max_pool), "f32[32,56,56,64]"),
    "long_convolution": (with_gradients(long_convolution), TOKENS, VECTOR),
    "nucleus_sample": (nucleus_sample, "u32[]", "f32[32,32000]"),
    "sharded_examples": (with_gradients(gated_layer), "bf16[8192@,1024]", *[WEIGHTS] * 3),
    "sharded_weights": (
        with_gradients(gated_layer),
        "bf16[8192,1024]",
        *["bf16[1024,4096@]"] * 2,
        "bf16[4096@,1024]",
    ),
    "sharded_norm": (with_gradients(layer_norm), "bf16[8192@,1024]", VECTOR),
    "sharded_classes": (cross_entropy, "bf16[2048,32000@]", "i32[2048]"),
    "sharded_adam": (clipped_adam, *["f32[8192@,1024]"] * 4),
    "sharded_lookup": (embedding, "f32[50000,1024]", "i32[16@,1024]"),
}
