"""Known pitfalls: transforms, control flow and what passes through them."""

import functools

import numpy as np

import plax
import plax.numpy as pnp
from plax import lax
from plax.experimental import io_callback
from tests.reported.support import assert_close


def test_vmap_negative_axes_constant_output():
    """Negative in_axes and out_axes count from the end, also for an output that ignores the mapped
    input.
    """
    x, const = np.arange(24, dtype=np.float32).reshape(2, 3, 4), np.float32([7, 8])

    def f(a):
        return (pnp.cumsum(a, axis=-1), pnp.asarray(const), pnp.asarray(const))

    a, b, c = plax.vmap(f, in_axes=-2, out_axes=(-1, -1, None))(x)
    assert_close(a, x.cumsum(-1).transpose(0, 2, 1))
    assert_close(b, [[7, 7, 7], [8, 8, 8]])
    assert_close(c, const)


def test_vmap_nested_gather():
    """Indexing under two vmaps is right when the index is mapped by only one of them."""
    x, idx = np.arange(36, dtype=np.float32).reshape(3, 3, 4), np.int32([3, 0, -2])

    def pick(row, i):
        return row[i]

    assert_close(
        plax.vmap(plax.vmap(pick, (0, None)), (0, 0))(x, idx), [x[a, :, idx[a]] for a in range(3)]
    )
    assert_close(plax.vmap(plax.vmap(pick, (0, 0)), (0, None))(x, idx), x[:, np.arange(3), idx])


def test_vmap_clamped_read_grad():
    """Batching a clamped read keeps the gradient on the elements that were read."""
    x, starts = pnp.ones(5, pnp.float32), np.int32([1, 9])

    def window(x, i):
        return lax.dynamic_slice(x, (i,), (2,))

    def single(x, i):
        return x.at[i].get(mode="clip")

    for read, want in ((window, [0, 1, 1, 1, 1]), (single, [0, 1, 0, 0, 1])):
        assert_close(
            plax.grad(lambda x, read=read: plax.vmap(read, (None, 0))(x, starts).sum())(x), want
        )


def test_vmap_cond_untaken_branch_grad():
    """A cond that guards a singular branch keeps its gradient finite whichever of vmap and grad
    comes first.
    """

    def f(x):
        return lax.cond(x > 0, pnp.sqrt, lambda v: 3 * v, x)

    x = np.float32([-4, 0, 16])
    assert_close(plax.vmap(plax.grad(f))(x), [3, 3, 0.125])
    assert_close(plax.grad(lambda x: plax.vmap(f)(x).sum())(x), [3, 3, 0.125])


def test_custom_jvp_rule_more_batched():
    """A custom JVP rule may depend on a mapped argument that the function itself ignores."""
    f = plax.custom_jvp(lambda x, gain: 2 * x)
    f.defjvp(lambda p, t: (2 * p[0], p[1] * t[0]))
    gains = pnp.asarray(np.float32([1, 10, 100]))

    def batched(x):
        return plax.vmap(f, (None, 0))(x, gains)

    for run in (batched, plax.jit(batched)):
        out, tangent = plax.jvp(run, (pnp.float32(3),), (pnp.float32(1),))
        assert_close(out, [6, 6, 6])
        assert_close(tangent, gains)


def test_custom_vjp_under_vmap_and_scan():
    """A custom VJP survives scan and vmap, and a shared argument gets the sum over the batch."""
    f = plax.custom_vjp(lambda x, shift: x + shift)
    f.defvjp(lambda x, shift: (f(x, shift), None), lambda _, g: (2 * g, 10 * g))

    def twice(x, shift):
        return lax.scan(lambda c, _: (f(c, shift), None), x, None, length=2)[0]

    def loss(x, shift):
        return plax.vmap(twice, (0, None))(x, shift).sum()

    dx, dshift = plax.grad(loss, (0, 1))(np.float32([1, 2, 3]), np.float32(1))
    assert_close(dx, [4, 4, 4])
    assert_close(dshift, 3 * (10 + 20))


def test_perturbation_confusion():
    """An inner derivative treats a closed-over outer variable as constant, in every pairing of
    modes and through jit.
    """

    def forward(f):
        return lambda x: plax.jvp(f, (x,), (pnp.ones_like(x),))[1]

    modes = (forward, plax.grad, lambda f: plax.grad(plax.jit(f)))
    for outer in modes:
        for inner in modes:
            # The inner derivative is 2*x*y at y = x, so the outer function is 2*x**3.
            assert_close(
                outer(lambda x, inner=inner: x * inner(lambda y: x * y * y + x)(x))(pnp.float32(3)),
                54,
            )
            assert_close(outer(lambda x, inner=inner: x * inner(lambda y: x)(x))(pnp.float32(3)), 0)


def test_loops_with_no_iterations():
    """A loop with no iterations returns its initial carry, with empty outputs and an identity
    gradient.
    """

    def run(c):
        return lax.scan(lambda c, row: (c * row.sum(), c * row), c, pnp.zeros((0, 3), pnp.float32))

    for f in (run, plax.jit(run)):
        carry, ys = f(pnp.float32(4))
        assert_close(carry, 4)
        assert_close(ys, np.zeros((0, 3)))
        assert_close(plax.grad(lambda c, f=f: f(c)[0] + f(c)[1].sum())(pnp.float32(4)), 1)

    def count(hi):
        return lax.fori_loop(5, hi, lambda i, c: c + 1, 7)

    assert_close([count(2), plax.jit(count)(2)], [7, 7])


def test_scan_reverse_jacobian():
    """A reversed scan stores outputs in input order and has an upper-triangular Jacobian, unrolled
    or not.
    """
    x = np.float32([1, 2, 3, 4, 5])
    want = np.triu(2.0 ** (np.arange(5) - np.arange(5)[:, None]))
    for unroll in (1, 2):

        def f(xs, unroll=unroll):
            return lax.scan(
                lambda c, v: (2 * c + v,) * 2, pnp.float32(0), xs, reverse=True, unroll=unroll
            )[1]

        assert_close(f(x), want @ x)
        assert_close(plax.jacrev(f)(x), want)


def test_scan_weak_carry_chain():
    """Python-scalar carries take the scanned dtype even when it needs several steps to
    reach them.
    """

    def step(s, v):
        return ((s[0] + v, s[0], s[1]), None)

    out, _ = lax.scan(step, (0.0, 0.0, 0.0), np.float16([1, 2, 3, 4]))
    assert_close(out, [10, 6, 3])
    assert [o.dtype for o in out] == [np.float16] * 3


def test_static_scalar_type_in_cache_key():
    """The arguments 1, 1.0 and True each get their own compiled function, static or not."""
    for f in (
        plax.jit(lambda v: pnp.asarray(v), static_argnums=0),
        plax.jit(lambda v: pnp.asarray(v)),
    ):
        assert [f(v).dtype for v in (1, 1.0, True)] == [np.int32, np.float32, np.bool_]


def test_static_tuple_type_in_cache_key():
    """Static tuples that compare equal but hold different scalar types do not share a compiled
    function.
    """
    f = plax.jit(lambda x, opts: x * opts[0], static_argnums=1)
    x = np.int8([100])
    assert_close(f(x, (1,)), [100])
    got = f(x, (1.0,)).dtype
    assert got == np.float32, f"{got}, want float32"


def test_device_put_copies_numpy_input():
    """An array does not change when the NumPy buffer it was made from is overwritten later."""
    raw = np.zeros(4096 + 16, np.float32)
    host = raw[-raw.ctypes.data % 64 // 4 :][:4096]  # aligned, so that zero-copy is possible
    makers = {
        "array": pnp.array,
        "asarray": pnp.asarray,
        "device_put": plax.device_put,
        "jit": plax.jit(lambda v: v),
    }
    made = {name: plax.block_until_ready(make(host)) for name, make in makers.items()}
    host[:] = 1
    aliased = [name for name, arr in made.items() if np.asarray(arr).any()]
    assert not aliased, f"aliased: {aliased}"


def test_numpy_constant_mutated_while_tracing():
    """Each use of a NumPy scratch buffer sees the contents it had at that moment, under jit and
    grad too.
    """

    def f(x):
        scratch, total = np.zeros(3, np.float32), 0.0
        for i in range(3):
            scratch[i] = i + 1
            total = plax.block_until_ready(total + pnp.sum(x * scratch))
        return total

    x = pnp.ones(3, pnp.float32)
    assert_close(f(x), 10)
    assert_close(plax.jit(f)(x), 10)
    assert_close(plax.grad(f)(x), [3, 4, 3])


def test_partial_of_functools_partial():
    """What a functools.partial holds stays static inside a Partial, so it may be a string."""
    scaled = plax.tree_util.Partial(functools.partial(lambda mode, a, x: a * x, "fast"), 3.0)
    assert plax.tree.leaves(scaled) == [3.0], plax.tree.leaves(scaled)
    assert_close(plax.jit(lambda f, x: f(x))(scaled, 2.0), 6)


def test_vmap_leaves_forwarded_values_unmapped():
    """What all branches, or every step, pass on unchanged stays unmapped under a mapped
    predicate.
    """

    def branch(n, w):
        return lax.cond(n < 1, lambda n, w: (2 * n, w), lambda n, w: (3 * n, w), n, w)

    def loop(n, w):
        return lax.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1]), (0, w))

    for f in (loop, branch):
        assert_close(plax.vmap(f, (0, None), (0, None))(pnp.arange(3), pnp.ones(2))[1], [1, 1])


def test_pullback_takes_its_own_integer_result():
    """A pullback ignores an integer given as an integer result's cotangent, so it takes the
    function's result.
    """
    out, pullback = plax.vjp(lambda x: (2 * x, pnp.arange(2)), 1.0)
    assert_close(pullback(out)[0], 4)


def test_float0_through_jit():
    """The cotangent of an integer can be an argument of a jitted pullback."""
    _, pullback = plax.vjp(lambda n: n + 1, 2)
    assert plax.jit(pullback)(np.zeros((), plax.float0))[0].dtype == plax.float0


def test_register_plain_class_with_named_fields():
    """register_dataclass takes any class whose fields are named."""

    class Box:
        def __init__(self, value):
            self.value = value

    plax.tree_util.register_dataclass(Box, data_fields=["value"], meta_fields=[])
    assert plax.tree.leaves(Box(1)) == [1]


def test_callback_returns_none_for_empty_tuple():
    """A callback that is declared to return () may return None."""
    assert_close(plax.jit(lambda x: (io_callback(lambda x: None, (), x), x)[1])(1.0), 1)
    plax.effects_barrier()


def test_checkpoint_traces_once():
    """Eager calls of a checkpointed function share one trace."""
    traces = []
    f = plax.checkpoint(lambda x: (traces.append(1), pnp.sin(x))[1])
    for _ in range(3):
        plax.grad(f)(2.0)
    assert len(traces) == 1, traces
