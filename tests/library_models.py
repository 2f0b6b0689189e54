"""What the accelerators' libraries compute, by NumPy and SciPy.

A model leaves NaN wherever the library promises nothing, and refuses what the library would.
test_library_calls.py runs JAX's own modules on these models, which shows that they are right.
"""

import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.special

from txpr.primitives.linalg.factorisation import routine


class Model(NamedTuple):
    # (options, result types, *operands) -> results
    function: Callable
    # Whether it reads and writes matrices by columns, whatever their layout.
    takes_columns: bool


MODELS = {}


def for_each(name):
    """Register `function(*operands, **options)`, which is given one matrix at a time."""

    def register(function):
        def on_batch(options, types, *operands):
            batch = operands[0].shape[:-2]
            each = [function(*(x[i] for x in operands), **options) for i in np.ndindex(batch)]
            return [np.reshape(x, batch + np.shape(x[0])) for x in zip(*each, strict=True)]

        MODELS[name] = Model(on_batch, takes_columns=True)
        return function

    return register


def spoilt(a):
    return np.full_like(a, np.nan)


@for_each("cusolver_potrf_ffi")
def potrf(a, lower):
    return routine("potrf", a.dtype)(a, lower=lower, clean=False)


@for_each("cusolver_getrf_ffi")
def getrf(a):
    factors, pivots, status = routine("getrf", a.dtype)(a)
    return factors, pivots + 1, status


def exchanged(pivots, size):
    order = np.arange(size)
    for i, j in enumerate(pivots):
        order[[i, j]] = order[[j, i]]
    return order


@for_each("LuDecomposition")
def lu_decomposition(a):
    factors, pivots, _ = routine("getrf", a.dtype)(a)
    return factors, pivots, exchanged(pivots, len(a))


@for_each("cusolver_geqrf_ffi")
def geqrf(a):
    return routine("geqrf", a.dtype)(a)[:2]


@for_each("cuhybrid_geqp3")
def geqp3(a, held, magma):
    assert not held.any()
    return routine("geqp3", a.dtype)(a)[:3]


@for_each("cusolver_orgqr_ffi")
def orgqr(a, weights):
    return routine("orgqr", a.dtype)(a, weights)[:1]


@for_each("cusolver_syevd_ffi")
def syevd(a, lower, algorithm):
    w, v = scipy.linalg.eigh(a, lower=lower, driver="evd")
    return v, w, 0


@for_each("Eigh")
def eigh(a, config):
    assert config.startswith("1,1,")
    return syevd(a, lower=True, algorithm=0)[:2]


@for_each("cusolver_gesvdj_ffi")
def gesvdj(a, full_matrices, compute_uv):
    assert full_matrices or min(a.shape) > 32
    assert np.isfinite(np.vdot(a, a)) and (not a.any() or np.vdot(a, a))
    u, s, vh = scipy.linalg.svd(a, full_matrices)
    bases = u, vh.conj().T
    return spoilt(a), s, *(bases if compute_uv else map(spoilt, bases)), 0


@for_each("cusolver_gesvd_ffi")
def gesvd(a, full_matrices, compute_uv, transposed):
    assert a.shape[0] >= a.shape[1]
    u, s, vh = scipy.linalg.svd(a, full_matrices)
    return spoilt(a), s, *((u, vh) if compute_uv else (np.nan, np.nan)), 0


@for_each("cusolver_geev_ffi")
def geev(a, left, right):
    assert not left
    *w, _, v, status = routine("geev", a.dtype)(a, compute_vl=False, compute_vr=right)
    w = w[0] if a.dtype.kind == "c" else w[0] + 1j * w[1]
    return spoilt(a), w, spoilt(a), v if right else spoilt(a), status


@for_each("cuhybrid_eig_real")
@for_each("cuhybrid_eig_comp")
def eig_on_the_host(a, left, right, magma):
    w, vl, vr = scipy.linalg.eig(a, left=True)
    parts = [w] if a.dtype.kind == "c" else [w.real, w.imag]
    return *parts, vl if left else spoilt(a), vr if right else spoilt(a), 0


def gtsv2(options, types, below, on, above, b):
    """A batch with one column each is solved without pivots."""
    size = on.shape[-1]
    assert size >= 3 and not below[..., 0].any() and not above[..., -1].any()
    if on.size == size or b.shape[-1] > 1:
        bands = zip((below, on, above), (-1, 0, 1), strict=True)
        return [np.linalg.solve(sum(x[..., None] * np.eye(size, k=k) for x, k in bands), b)]
    on, x = on.copy(), b[..., 0].copy()
    for i in range(1, size):
        multiple = below[..., i] / on[..., i - 1]
        on[..., i] -= multiple * above[..., i - 1]
        x[..., i] -= multiple * x[..., i - 1]
    for i in reversed(range(size)):
        x[..., i] = (x[..., i] - above[..., i] * x[..., (i + 1) % size]) / on[..., i]
    return [x[..., None]]


def pivots_to_permutation(options, types, pivots):
    return [np.apply_along_axis(exchanged, -1, pivots, types[0].shape[-1])]


MODELS["cusparse_gtsv2_ffi"] = Model(gtsv2, takes_columns=True)
MODELS["cu_lu_pivots_to_permutation"] = Model(pivots_to_permutation, takes_columns=False)


def attention_logits(options, q, k, bias):
    """The logits `[B,N,T,S]` of cuDNN's attention, and the factor on its products."""
    config = json.loads(options["config"])["cudnn_fmha_backend_config"]
    assert q.dtype == k.dtype and q.dtype.itemsize == 2 and q.shape[3] % 8 == 0
    logits = np.einsum("btnh,bsnh->bnts", *for_heads(q, q, k)) * config["fmha_scale"]
    assert list(map(int, config["intermediate_tensor_shape"]["dimensions"])) == [*logits.shape]
    for x in bias:
        assert x.dtype == q.dtype and x.shape[2:] == logits.shape[2:] and not np.isinf(x).any()
        logits += x.astype("f4")
    if config["mask_type"] == "CAUSAL":
        behind = np.subtract.outer(*map(np.arange, logits.shape[2:]))
        window = config["sliding_window_length"] or np.inf
        logits[..., (behind < 0) | (behind >= window)] = -np.inf
    return logits, config["fmha_scale"]


def for_heads(q, *arrays):
    return [np.repeat(x.astype("f4"), q.shape[2] // x.shape[2], 2) for x in arrays]


def attention(options, types, q, k, v, *bias):
    logits, _ = attention_logits(options, q, k, bias)
    out = np.einsum("bnts,bsnh->bnth", scipy.special.softmax(logits, -1), *for_heads(q, v))
    statistics = [scipy.special.logsumexp(logits, -1)] if len(types) == 3 else []
    return [out, *statistics, np.zeros(0)]


def attention_gradient(options, types, q, k, v, statistics, dout, *others):
    """As cuDNN does, it finds the weights again from the statistics, in float32."""
    *bias, out = others
    logits, scale = attention_logits(options, q, k, bias)
    groups = k.shape[2]
    q, k, v, dout, out = for_heads(q, q, k, v, dout, out)
    weights = np.exp(logits - statistics[..., None])
    means = np.einsum("btnh,btnh->bnt", out, dout)[..., None]
    dlogits = weights * (np.einsum("btnh,bsnh->bnts", dout, v) - means)
    dq = np.einsum("bnts,bsnh->bnth", dlogits, k) * scale
    by_key = (np.einsum("bnts,btnh->bnsh", *x) for x in ((dlogits * scale, q), (weights, dout)))
    dk, dv = (x.reshape(len(x), groups, -1, *x.shape[2:]).sum(2) for x in by_key)
    shared = (tuple(i for i in range(2) if x.shape[i] == 1) for x in bias[: len(types) - 4])
    return [dq, dk, dv, *(dlogits.sum(axes, keepdims=True) for axes in shared), np.zeros(0)]


for kind in ("Softmax", "ScaleBiasSoftmax"):
    MODELS[f"__cudnn$fmha{kind}"] = Model(attention, takes_columns=False)
    MODELS[f"__cudnn$fmha{kind}Backward"] = Model(attention_gradient, takes_columns=False)
