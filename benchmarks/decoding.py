"""Time one token's products in a language model, as a share of the speed of reading its weights.

    python benchmarks/decoding.py [--rows N] [--transposed] [--layers N] [--rounds N]

The weights are random, with the shapes of SmolLM2-135M. The layers are unrolled, or stacked under a
`scan`. Between the products stands only what makes each depend on those before it.

Reading is a plain pass over the same bytes by a thread for each core: the fastest of NumPy's
maximum, and of C's `memchr` for a byte that is not there. All take turns, and each time is the
least of all rounds.
"""

import argparse
import ctypes
import os
import time
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np

import plax
from plax import lax

WIDTH, HIDDEN, KEYS, VOCABULARY = 576, 1536, 192, 49152
# The inputs and outputs of each matrix in a layer.
LAYER = {
    "query": (WIDTH, WIDTH),
    "key": (WIDTH, KEYS),
    "value": (WIDTH, KEYS),
    "output": (WIDTH, WIDTH),
    "gate": (WIDTH, HIDDEN),
    "up": (WIDTH, HIDDEN),
    "down": (HIDDEN, WIDTH),
}
ABSENT_BYTE = 0xFF


def random_weights(shape, dtype):
    values = np.random.default_rng(0).normal(0, 0.02, 100_003).astype(dtype)
    values.view(np.uint8)[values.view(np.uint8) == ABSENT_BYTE] = 0
    return np.resize(values, shape)


def token(transposed):
    """The products of one token, for layers in a list or stacked in a dictionary."""

    def layer(x, weights):
        def times(x, name):
            return x @ (weights[name].T if transposed else weights[name])

        pairs = times(x, "key") * times(x, "value")
        mixed = times(x, "query").reshape(len(x), -1, KEYS) + pairs[:, None]
        x = x + times(mixed.reshape(x.shape), "output")
        return x + times(times(x, "gate") * times(x, "up"), "down") / 8, None

    def products(x, layers, table):
        if isinstance(layers, dict):
            x, _ = lax.scan(layer, x, layers)
        else:
            for weights in layers:
                x, _ = layer(x, weights)
        return x @ table.T

    return plax.jit(products)


def readers(arrays, pool, threads):
    """Functions that read all of `arrays`, each thread a run of every one."""
    memchr = ctypes.CDLL(None).memchr
    memchr.argtypes = ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t
    runs = [np.array_split(np.asarray(x).reshape(-1).view(np.uint8), threads) for x in arrays]

    def reader(read):
        return lambda: list(pool.map(lambda own: [*map(read, own)], zip(*runs, strict=True)))

    return [reader(np.max), reader(lambda x: memchr(x.ctypes.data, ABSENT_BYTE, x.size))]


def seconds(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def compare(dtype, args, pool, threads):
    shapes = {name: shape[::-1] if args.transposed else shape for name, shape in LAYER.items()}
    stacks = {name: random_weights((args.layers, *x), dtype) for name, x in shapes.items()}
    listed = [{name: x[i].copy() for name, x in stacks.items()} for i in range(args.layers)]
    x, table = (random_weights((rows, WIDTH), dtype) for rows in (args.rows, VOCABULARY))
    x, table, stacks, listed = plax.device_put((x, table, stacks, listed))
    products, weights = token(args.transposed), [table, *stacks.values()]
    functions = [
        lambda: products(x, listed, table).block_until_ready(),
        lambda: products(x, stacks, table).block_until_ready(),
        *readers(weights, pool, threads),
    ]
    rounds = [[seconds(function) for function in functions] for _ in range(args.rounds + 1)]
    unrolled, scanned, *passes = np.min(rounds, axis=0)
    reading, size = min(passes), sum(x.nbytes for x in weights)
    print(
        f"{np.dtype(dtype).name:8}",
        f"reading {reading * 1e3:5.1f} ms ({size / reading / 1e9:.0f} GB/s)",
        f"unrolled {unrolled * 1e3:5.1f} ms ({reading / unrolled:.2f})",
        f"scanned {scanned * 1e3:5.1f} ms ({reading / scanned:.2f})",
        sep="   ",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=1, help="sequences decoded together")
    parser.add_argument("--transposed", action="store_true", help="store weights as PyTorch does")
    parser.add_argument("--layers", type=int, default=30, help="layers in the model")
    parser.add_argument("--rounds", type=int, default=20, help="turns that each side takes")
    args = parser.parse_args()
    if min(args.rows, args.layers, args.rounds) < 1:
        parser.error("--rows, --layers and --rounds must be at least 1.")
    threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with ThreadPoolExecutor(threads) as pool:
        for dtype in (np.float32, ml_dtypes.bfloat16):
            compare(dtype, args, pool, threads)


if __name__ == "__main__":
    main()
