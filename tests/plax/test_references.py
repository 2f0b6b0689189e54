"""Mutable references, under each transform."""

import copy
import pickle

import numpy as onp
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plax
from plax import P, lax, new_ref
from plax import numpy as np
from plax.errors import (
    ArgumentError,
    CheckError,
    DeletedArrayError,
    DTypeError,
    ShapeError,
    ShardingError,
)
from plax.errors import UnexpectedTracerError as Escaped
from plax.experimental import checkify
from plax.test_util import check_grads

START = onp.array([0.5, 1.0, 1.5], "float32")


def step(ref, x):
    """Reads before and after it writes, so that any change of order shows."""
    before = ref[0]
    ref[...] = ref[...] * x + 1
    ref[1] += before
    return np.sin(ref[1]) * before


def purely(state, x, times):
    total = 0
    for _ in range(times):
        before, state = state[0], state * x + 1
        state = state.at[1].add(before)
        total += np.sin(state[1]) * before
    return total, state


def in_while(ref, x):
    def body(carry):
        return carry[0] + 1, carry[1] + step(ref, x)

    return lax.while_loop(lambda carry: carry[0] < 2, body, (0, 0.0), max_steps=3)[1]


def counting_in_condition(ref, x):
    count = new_ref(0)

    def condition(_):
        count[...] += 1
        return count[...] <= 2

    return lax.while_loop(condition, lambda total: total + step(ref, x), 0.0, max_steps=3)


def skip(ref, x):
    return x * 0


def with_rule(ref, x):
    @plax.custom_jvp
    def closing(unused):
        return step(ref, x)

    closing.defjvp(lambda primals, _: (closing(*primals), 0.0))
    return closing(1.0)


# Each takes a reference and a number, and makes so many steps.
WAYS = {
    "plainly": (step, 1),
    "jit argument": (plax.jit(step), 1),
    "jit closure": (lambda r, x: plax.jit(lambda: step(r, x))(), 1),
    "jit twice": (lambda r, x: plax.jit(step)(r, x) + plax.jit(step)(r, x), 2),
    "jit of a pytree": (lambda r, x: plax.jit(lambda d: step(d["r"], d["a"]))({"r": r, "a": x}), 1),
    "scan": (lambda r, x: lax.scan(lambda c, _: (c, step(r, x)), None, length=3)[1].sum(), 3),
    "fori_loop": (lambda r, x: lax.fori_loop(0, 2, lambda _, c: c + plax.jit(step)(r, x), 0.0), 2),
    "while_loop": (in_while, 2),
    "while condition": (counting_in_condition, 2),
    "cond operand": (lambda r, x: lax.cond(x > 0, step, skip, r, x), 1),
    "cond not taken": (lambda r, x: lax.cond(x < 0, step, skip, r, x), 0),
    "switch closure": (lambda r, x: lax.switch(x > 0, [lambda: r[0], lambda: step(r, x)]), 1),
    "checkpoint": (plax.checkpoint(step), 1),
    "checkify": (lambda r, x: checkify.checkify(step)(r, x)[1], 1),
    "custom_jvp closure": (with_rule, 1),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_writes_reach_the_caller(way):
    function, times = WAYS[way]
    total, state = purely(np.array(START), 0.5, times)
    for run in (function, plax.jit(function)):
        ref = new_ref(START)
        assert_allclose(run(ref, np.float32(0.5)), total, rtol=1e-5)
        assert_allclose(ref[...], state, rtol=1e-6)


@pytest.mark.parametrize("way", WAYS)
def test_derivatives_and_batches_go_through_a_reference(way):
    function, times = WAYS[way]

    def loss(start, x):
        ref = new_ref(start)
        return function(ref, x) + (plax.freeze(ref) ** 2).sum()

    def expected(start, x):
        total, state = purely(start, x, times)
        return total + (state**2).sum()

    xs = np.array([0.5, 0.25])
    got, wanted = (plax.vmap(plax.grad(f, (0, 1)), (None, 0))(START, xs) for f in (loss, expected))
    for a, b in zip(got, wanted, strict=True):
        assert_allclose(a, b, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "key",
    [1, -1, (1, 2), onp.s_[1:], onp.s_[::-2, 1:3], (..., 0), (), ([0, 2], [1, 3]), (None, 1)],
    ids=str,
)
def test_indexing_is_numpys(key):
    array = onp.arange(12.0, dtype="float32").reshape(3, 4)
    ref = new_ref(array)
    assert_array_equal(plax.ref.swap(ref, key, -1), array[key])
    array[key] = -1
    plax.jit(lambda: plax.ref.addupdate(ref, key, 5))()
    array[key] += 5
    assert_array_equal(plax.ref.get(ref), array)


def test_a_part_writes_through():
    ref = new_ref(np.zeros((2, 3), int))
    plax.jit(lambda i: ref.at[i].at[1:].set(7))(1)
    ref.at[0][::2] += 1
    assert_array_equal(ref[...], [[1, 0, 1], [0, 7, 7]])


def test_jit_updates_in_place_and_traces_once():
    a, b, traces = new_ref(np.zeros(1000)), new_ref(np.ones(1000)), []

    @plax.jit
    def update(a, i):
        traces.append(None)
        total = a[...] + b[...]
        b[i] += 1
        a[...] += 1
        return total

    addresses = [ref.unsafe_buffer_pointer() for ref in (a, b)]
    for i in range(40):
        total = update(a, i % 2)
        assert a[i] == i + 1
    assert [ref.unsafe_buffer_pointer() for ref in (a, b)] == addresses
    assert_array_equal(total[:3], [60, 59, 40])
    other = new_ref(np.full(1000, 5.0))
    update(other, 0)
    assert (other[0], a[0], len(traces)) == (6, 40, 1)


@pytest.mark.parametrize(
    "keep",
    [
        lambda ref: ref[...],
        lambda ref: onp.asarray(ref[:2]),
        lambda ref: plax.jit(lambda: ref[...])(),
        lambda ref: plax.vjp(lambda x: x * ref[...], np.ones(2))[1].opaque_residuals[0],
        lambda ref: lax.cond(np.array(True), lambda: ref[...], lambda: -ref[...]),
        lambda ref: plax.freeze(copy.deepcopy(ref)),
        lambda ref: plax.freeze(pickle.loads(pickle.dumps(ref))),
    ],
)
def test_no_array_changes_when_a_reference_does(keep):
    first = plax.jit(np.ones, static_argnums=0)(2)
    ref = new_ref(first)
    double = plax.jit(lambda: ref.set(ref[...] * 2))
    double()
    kept = keep(ref)
    double()
    ref[...] = written = plax.jit(np.negative)(ref[...])
    double()
    assert_array_equal([first, kept, written, ref[...]], [[1, 1], [2, 2], [-4, -4], [-8, -8]])


def made_from(x):
    return new_ref(x), x


def written_with(x):
    (ref := new_ref(np.zeros(2)))[...] = x
    return ref, x


def read_by(read):
    def share(x):
        plax.jit((ref := new_ref(-x)).set)(x)
        return ref, read(ref)

    return share


@pytest.mark.parametrize(
    "share",
    [
        made_from,
        written_with,
        read_by(lambda ref: ref[...]),
        read_by(lambda ref: plax.grad(lambda x: (x, ref[...]), has_aux=True)(1.0)[1]),
        lambda x: (new_ref(x), new_ref(x), x)[::2],
    ],
)
def test_a_reference_outlives_the_donation_of_an_array(share):
    double, ones = plax.jit(lambda x: 2 * x, donate_argnums=0), plax.jit(lambda: np.ones(2) + 0)
    for _ in range(20):  # the later calls are native
        ref, x = share(ones())
        assert_array_equal([double(x), ref[...]], [[2, 2], [1, 1]])
        assert x.is_deleted()


@pytest.mark.parametrize("key", [3, (..., slice(5, 9)), (onp.array([4, 0]), 1), plax.ds(7, 2)])
def test_a_write_outside_jit_is_in_place(key):
    expected = np.zeros((600, 500))
    ref = new_ref(expected)
    ref[key] = 1
    address, before = ref.unsafe_buffer_pointer(), ref[key]
    ref[key] += 1
    ref.addupdate(2, key)
    ref.at[key][...] *= 2
    with pytest.raises(ShapeError):
        ref[key] = np.ones(7)
    assert ref.unsafe_buffer_pointer() == address
    whole = ref[...]
    ref[key] = -1
    for got, value in [(whole, 8), (ref[...], -1)]:
        assert_array_equal(got, expected.at[key].set(value))
    assert (before == 1).all()


def test_a_failed_check_leaves_a_reference_as_it_was(capsys):
    ref = new_ref(np.ones(2))

    @plax.jit
    def add(x):
        ref[...] += x
        plax.debug.check(x > 0, "negative")
        plax.debug.print("{}", ref)

    add(1.0)
    with pytest.raises(CheckError, match="negative"):
        add(-1.0)
    assert_array_equal(plax.block_until_ready(ref)[...], [2, 2])
    assert capsys.readouterr().out == "[2. 2.]\n"


def test_the_stages_of_jit_take_references():
    closed = new_ref(0)

    def function(ref, x):
        closed[...] += 1
        ref[...] += x
        return -x

    abstract = plax.ShapeDtypeStruct((2,), "float32", is_ref=True)
    assert plax.eval_shape(function, abstract, 1.0).shape == ()
    assert len(plax.make_tape(function)(abstract, 1.0).outputs) == 3
    traced, ref = plax.jit(function).trace(abstract, 1.0), new_ref(np.zeros(2))
    assert (traced.lower().compile()(ref, 2.0), traced(ref, 3.0)) == (-2, -3)
    assert (closed[...], ref[0], str(plax.typeof(ref))) == (2, 5, "Ref{float32[2]}")


def test_a_sharded_reference_keeps_its_sharding():
    rows = plax.NamedSharding(plax.make_mesh((2,), ("i",), (plax.sharding.AxisType.Auto,)), P("i"))
    ref, count = new_ref(plax.device_put(np.arange(4.0), rows)), new_ref(0)

    @plax.jit
    def center():
        ref[...] = ref[...].mean()
        count[...] += 1

    for _ in range(3):
        center()
    assert_array_equal(ref[...], [1.5] * 4)
    assert (ref.sharding, count[...]) == (rows, 3)


def on_two_devices(x, kind):
    mesh = plax.make_mesh((2,), ("i",), (plax.sharding.AxisType[kind],))
    return mesh, plax.device_put(x, plax.NamedSharding(mesh, P("i")))


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_shard_map_splits_a_reference(kind, check_vma):
    mesh, x = on_two_devices(np.arange(4.0), kind)
    blocks, total, shift = new_ref(x), new_ref(0.0), new_ref(x)

    def on_device(block, total):
        local = new_ref(0.0)
        lax.fori_loop(0, 2, lambda i, _: plax.jit(plax.ref.addupdate)(local, (), block[i]), None)
        total[...] += lax.psum(local[...], "i")
        block[...] = block[::-1] + shift[1]

    specs = {"in_specs": (P("i"), P()), "out_specs": None, "check_vma": check_vma}
    mapped = plax.shard_map(on_device, mesh=mesh, **specs)
    mapped(blocks, total)
    assert_array_equal(blocks[...], [2, 1, 4, 3])
    plax.jit(mapped)(blocks, total)
    assert_array_equal(blocks[...], [2, 3, 4, 5])
    assert (total[...], blocks.sharding) == (16, x.sharding)


def test_a_reference_that_comes_to_vary_has_the_gradient_of_each_device():
    mesh, x = on_two_devices(np.array([1.0, 2.0]), "Explicit")

    @plax.shard_map(mesh=mesh, in_specs=P("i"), out_specs=P("i"))
    def descend(target):
        w = new_ref(np.zeros(1))
        slope = plax.grad(lambda w: ((w - target) ** 2).sum())
        lax.fori_loop(0, 2, lambda *_: w.set(w[...] - 0.25 * slope(w[...]) + 0 * target), None)
        return w[...]

    assert_allclose(descend(x), [0.75, 1.5])


def test_a_reference_keeps_the_sharding_of_its_type():
    mesh, x = on_two_devices(np.arange(4.0).reshape(2, 2), "Explicit")
    split, whole = new_ref(x), new_ref(np.zeros((2, 2)))

    def exchange(split):
        split[...], whole[...] = whole[...] + 1, split[...]
        plax.vmap(lambda column: column.addupdate(1.0), 1)(split)
        plax.vmap(lambda row: row.addupdate(row[0]))(split)

    with plax.set_mesh(mesh):
        exchange(split), plax.jit(exchange)(split)
        assert [plax.typeof(ref).sharding.spec[0] for ref in (split, whole)] == ["i", None]
        assert_array_equal([split[...], whole[...]], [[[4, 5], [8, 9]], [[4, 4], [4, 4]]])


def test_pmap_maps_a_reference():
    ref = new_ref(np.zeros((2, 3)))
    plax.pmap(lambda row, x: row.set(x, 1))(ref, np.array([4.0, 5.0]))
    assert_array_equal(ref[...], [[0, 4, 0], [0, 5, 0]])


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_vmap_maps_a_reference(axis):
    array = onp.arange(9.0, dtype="float32").reshape(3, 3)
    ref, shared = new_ref(array), new_ref(10.0)

    def function(row, x):
        row[0] = x
        row[1] += shared[...]

    plax.vmap(function, (axis, 0))(ref, -np.arange(3.0))
    rows = onp.moveaxis(array, axis, 0)
    rows[:, 0], rows[:, 1] = -onp.arange(3), rows[:, 1] + 10
    assert_array_equal(ref[...], array)


@pytest.mark.parametrize("is_compiled", [True, False])
def test_scan_goes_along_a_reference(is_compiled):
    def running_sums(x):
        def body(total, element):
            element[...] += total
            return element[...], None

        ref = new_ref(x)
        lax.scan(body, 0.0, ref, reverse=True)
        return plax.freeze(ref)

    with plax.disable_jit(not is_compiled):
        assert_array_equal(running_sums(START), [3, 2.5, 1.5])
        check_grads(running_sums, (np.array(START),), 1)


@pytest.mark.parametrize("transform", [plax.grad, plax.jacfwd, plax.jacrev, plax.hessian])
def test_a_derivative_writes_once_to_a_reference_from_outside(transform):
    seen = new_ref(1.0)

    @plax.checkpoint
    def function(x):
        seen[...] += x
        return seen[...] ** 2

    assert transform(function)(2.0) == (2 if transform is plax.hessian else 6)
    assert seen[...] == 3


def test_no_derivative_flows_through_a_reference_of_that_kind():
    assert plax.grad(lambda x: x * new_ref(x, kind="no_grad_no_remat")[...])(3.0) == 3


def test_derivatives_by_a_reference():
    def square(ref):
        ref[...] = ref[...] ** 2
        return 5 * ref[...]

    ref, tangent = new_ref(3.0), new_ref(1.0)
    assert plax.jvp(square, (ref,), (tangent,)) == (45, 30)
    assert (ref[...], tangent[...], plax.grad(square)(ref)) == (9, 6, 90)
    cotangent = new_ref(2.0)
    plax.vjp(square, new_ref(3.0))[1].with_refs(cotangent)(1.0)
    assert cotangent[...] == (5 + 2) * 6


def test_a_pullback_accumulates_in_references():
    total = new_ref(np.zeros(3))

    def add_gradient(_, x):
        pullback = plax.vjp(lambda w, b, c: (w * x * b + c).sum(), np.ones(3), 2.0, 0.0)[1]
        return None, pullback.with_refs(total, plax.ad.GradValue(), plax.ad.DontWant())(1.0)

    _, (of_w, of_b, of_c) = lax.scan(add_gradient, None, np.arange(6.0).reshape(2, 3))
    assert_array_equal(total[...], [6, 10, 14])
    assert_array_equal(of_b, [3, 12])
    assert (of_w, of_c) == (plax.ad.GradRef(), plax.ad.DidntWant())


def test_the_arguments_that_a_pullback_keeps_can_be_put_back():
    pullback = plax.vjp(lambda x, y: x * x + y, 3.0, 1.0)[1]
    assert pullback.args_res == [3, plax.ad.NotNeeded()]
    pullback.args_res[0] = None
    with pytest.raises(ArgumentError, match="Put back"):
        pullback(1.0)
    pullback.args_res[0] = 4.0
    assert plax.jit(lambda f: f(1.0))(pullback) == (8, 1)


def logging_function(symbolic_zeros=False):
    """The identity, whose backward rule appends its cotangent to a log and counts its calls."""
    logged = plax.custom_vjp(lambda log, count, x: x)

    def forward(*args):
        log, count, x = (x.value for x in args) if symbolic_zeros else args
        return x, (log, count)

    def backward(refs, cotangent):
        log, count = refs
        log[count[...]] = cotangent
        count[...] += 1
        return None, None, cotangent

    logged.defvjp(forward, backward, symbolic_zeros)
    return logged


def twice(f, x):
    return f(2 * f(x))


AROUND = {
    "plainly": twice,
    "jit": lambda f, x: plax.jit(twice, static_argnums=0)(f, x),
    "checkpoint": lambda f, x: plax.checkpoint(lambda x: twice(f, x))(x),
    "scan": lambda f, x: lax.scan(lambda x, k: (f(k * x), None), x, np.array([1.0, 2.0]))[0],
    "cond": lambda f, x: lax.cond(x > 0, lambda: twice(f, x), lambda: x),
}


@pytest.mark.parametrize("symbolic_zeros", [False, True])
@pytest.mark.parametrize("way", AROUND)
def test_backward_rules_use_references_in_their_order(way, symbolic_zeros):
    logged = logging_function(symbolic_zeros)

    def loss(x, log, count):
        return 5 * AROUND[way](lambda x: logged(log, count, x), x)

    log, count, jitted = new_ref(np.zeros(5)), new_ref(1), plax.jit(loss)
    assert (jitted(1.0, log, count), count[...]) == (10, 1)
    assert plax.grad(loss)(1.0, log, count) == plax.grad(jitted)(1.0, log, count) == 10
    assert_array_equal(log[...], [0, 5, 10, 5, 10])


def test_backward_rules_use_parts_of_references():
    logged = logging_function()
    logs, counts = new_ref(np.zeros((2, 2))), new_ref(np.zeros(2, int))
    plax.grad(lambda x: lax.scan(lambda x, r: (3 * logged(*r, x), None), x, (logs, counts))[0])(1.0)
    plax.grad(lambda x: plax.vmap(logged)(logs, counts, x) @ np.array([7.0, 8.0]))(np.ones(2))
    assert_array_equal(logs[...], [[9, 7], [3, 8]])


def test_a_backward_rule_closes_over_a_reference_or_reads_a_local_one():
    largest = new_ref(0.0)
    scaled = plax.custom_vjp(lambda scale, x: x)

    def backward(scale, cotangent):
        largest[...] = np.maximum(largest[...], cotangent)
        return None, cotangent * scale[...]

    scaled.defvjp(lambda scale, x: (x, scale), backward)
    assert (plax.grad(lambda x: 2 * scaled(new_ref(3.0), x))(1.0), largest[...]) == (6, 2)
    watched = plax.custom_gradient(lambda x: (x, lambda g: largest.swap(g) * g))
    assert (plax.grad(lambda x: 7 * watched(x))(1.0), largest[...]) == (14, 7)


def test_a_jvp_rule_gets_references_for_tangents():
    @plax.custom_jvp
    def double(ref):
        ref[...] *= 2

    @double.defjvp
    def rule(primals, tangents):
        double(*primals)
        tangents[0][...] *= 10
        return None, None

    def function(x):
        double(ref := new_ref(x))
        return ref[...]

    assert plax.value_and_grad(plax.jit(function))(3.0) == (6, 10)


def leaked():
    kept = []
    plax.jit(lambda: kept.append(new_ref(0.0)))()
    return kept[0]


def frozen(ref):
    plax.freeze(ref)
    return ref


def aliased_in_a_later_call(ref):
    function = plax.jit(lambda other: other.set(ref[...]))
    function(new_ref(np.ones(2))), function(new_ref(np.ones(2))), function(ref)


def written_by_each_device(ref, check_vma):
    mesh, x = on_two_devices(np.ones(2), "Auto")
    plax.shard_map(ref.set, mesh=mesh, in_specs=P("i"), out_specs=None, check_vma=check_vma)(x)


def compiled_for_another_device(ref):
    compiled = plax.jit(lambda r: r.set(1.0)).lower(ref).compile()
    compiled(new_ref(plax.device_put(ref[...], plax.devices()[1])))


def late_rule(ref):
    function = plax.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, None), lambda _, g: (ref.swap(g)[0],))
    jitted = plax.jit(function)
    jitted(1.0), plax.grad(jitted)(1.0)


MISTAKES = [
    (np.sin, ArgumentError, r"Read it with ref\[...\]"),
    (bool, ArgumentError, "got a reference"),
    (lambda r: 1 + r, ArgumentError, "got a reference"),
    (new_ref, ArgumentError, "got a reference"),
    (lambda r: plax.ref.get(r[...]), ArgumentError, "expected a reference"),
    (lambda r: r.set(1j), DTypeError, "cannot put"),
    (lambda r: r.set(np.ones(3)), ShapeError, "cannot broadcast"),
    (lambda r: r[:1].__setitem__(0, 1.0), ArgumentError, "Index once"),
    (plax.jit(lambda r: {"a": r}), ArgumentError, "result.a is a reference"),
    (plax.custom_gradient(lambda r: (r, None)), ArgumentError, "cannot return"),
    (lambda r: plax.jit(lambda a, b: None)(r, r), ArgumentError, "passed as both a and b"),
    (lambda r: plax.vmap(lambda a, b: None)(r, r), ArgumentError, "passed as both a and b"),
    (lambda r: plax.jit(lambda a: r[...])(r), ArgumentError, "closed over and passed as .* a"),
    (lambda r: lax.scan(lambda c, a: (c, r[0]), 0, r), ArgumentError, "closed over and passed"),
    (aliased_in_a_later_call, ArgumentError, "closed over and passed as the argument other"),
    (lambda r: lax.fori_loop(0, 1, lambda _, c: c, r), ArgumentError, "may close over"),
    (lambda r: plax.vmap(r.set)(np.ones(3)), ShapeError, "is not mapped"),
    (lambda r: lax.map(lambda _: r.addupdate(1), np.ones(3), batch_size=2), ShapeError, "mapped"),
    (compiled_for_another_device, ArgumentError, "was compiled for"),
    (lambda r: written_by_each_device(r, True), ShardingError, "may differ there"),
    (lambda r: written_by_each_device(r, False), ShardingError, "Pass it as an argument"),
    (plax.jit(plax.freeze), ArgumentError, "has not made it"),
    (lambda r: frozen(r)[...], DeletedArrayError, "frozen at .*test_references.py"),
    (lambda r: leaked()[...], Escaped, "made at .*test_references.py"),
    (lambda r: plax.jit(lambda r: r[...])(leaked()), Escaped, "has escaped"),
    (lambda r: plax.closure_convert(r.set, 1.0), ArgumentError, "closure_convert does not allow"),
    (lambda r: plax.stablehlo.export(r.set, 1.0), ArgumentError, "export"),
    (late_rule, ArgumentError, "or its contents, as an argument"),
]


@pytest.mark.parametrize(("mistake", "error", "words"), MISTAKES)
def test_mistakes(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake(new_ref(np.zeros(2)))
