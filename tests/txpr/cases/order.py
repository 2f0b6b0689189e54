"""Sorting, selecting, searching, and running reductions."""

import jax
import numpy as np

import plax
from tests.txpr.cases.table import case, with_options

NAN, INF = np.nan, np.inf
AWKWARD = np.float32([0.0, -NAN, INF, -0.0, NAN, -2, 0.0, -INF])

for spec in ("f32[4,3]", "i8[5,2]", "bool[5,2]", "c64[4,2]", "f32[0,2]"):
    with_options("sort", [0], spec)
with_options("sort", [], "bf16[2,40] 1 1.1", is_smooth=False)
with_options("sort_key_val", [], "i32[2,9] 0 3", "f32[2,9]")
with_options("sort_key_val", [0], "u32[6] 0 4e9", "i8[6]")
with_options("sort_key_val", [0], "u64[6] 0 1.8e19", "bool[6]")
with_options("sort_key_val", [], AWKWARD, "i32[8]", is_smooth=False)
with_options("sort_key_val", [], AWKWARD.astype("f8"), "i32[8]", is_smooth=False)
case("sort", lambda lax, *x: lax.sort(x, num_keys=2), "bool[9]", "i32[9] 0 2", "f32[9]")
case("argsort", lambda lax, x: lax.argsort(x, 0, descending=True), "i8[7,2] 0 3", like_jax=False)

for spec in ("f32[2,3,5]", "i32[2,9] -2 2", "i64[5]", "bool[7]", "f32[0,3]"):
    with_options("top_k", [3], spec)
with_options("top_k", [0], "i32[2,3]")
with_options("top_k", [2, 0, False], "f32[4,3]", like_jax=False)
with_options("approx_max_k", [2, 0], "f32[4,3]", is_smooth=False)
with_options("approx_min_k", [2], "f32[4,3]", is_smooth=False)


def library(lax):
    return plax if lax is plax.lax else jax


def search(*options, method):
    return lambda lax, table, queries: library(lax).numpy.searchsorted(
        lax.sort(table), queries, *options, method=method
    )


for method in ("scan", "scan_unrolled", "sort", "compare_all"):
    case("searchsorted", search("left", method=method), "i32[8] 0 5", "i32[2,4] -1 6")
    case("searchsorted", search("right", method=method), AWKWARD[1:], AWKWARD)
case("searchsorted", search(method="scan"), "c64[5]", "c64[3]")

for name in ("cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"):
    with_options(name, [1, True], "f32[2,6]")
for name in ("cumsum", "cummin"):
    with_options(name, [0], "i8[40]")
with_options("cumlogsumexp", [0], "bf16[2]")
with_options("cumprod", [0], "c64[3]")
with_options("cumprod", [0], "f32[0,2]")
with_options("cumprod", [0], np.float32([3, 0, 2, 0, 5]))
with_options("cummax", [0], "bool[5,2]", like_jax=False)
case("recurrence", lambda lax, x, d: library(lax).jvp(lax.cumprod, [x], [d]), *["f32[5,2]"] * 2)
