"""What `compiled.collectives()` reports."""

import functools
import linecache

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from lowering.emit import Partition
from lowering.errors import PlatformError
from lowering.inspection.communication import collectives_in
from lowering.inspection.hlo import groups_of
from lowering.pipeline import lower
from lowering.runtime.bindings.mlir import parse
from plax import P, lax
from tests.support import generator, sample
from tests.txpr import cases
from txpr.source import Source

pytestmark = pytest.mark.skipif(plax.device_count() < 4, reason="needs four devices")


def lowered(function, *specs, order=(0, 1, 2, 3)):
    mesh = plax.sharding.Mesh(np.array(plax.devices())[list(order)].reshape(2, 2), ("a", "b"))
    with plax.set_mesh(mesh):
        return plax.jit(function).lower(*(plax.device_put(pnp.ones((8, 8)), x) for x in specs))


def collectives(function, *specs, **options):
    return lowered(function, *specs, **options).compile().collectives()


def manual(function):
    return plax.shard_map(function, out_specs=P("a", "b"))


def summary(found):
    return [(x.kind, "".join(x.axes), x.bytes, x.times) for x in found]


constrain = lax.with_sharding_constraint
BLOCKS = P("a", "b")
CASES = [
    (lambda x: x.sum(0), P("a"), "all_reduce", "a", 32),
    (lambda x: x.sum(0), P("b"), "all_reduce", "b", 32),
    (lambda x: x.max(), P(("b", "a")), "all_reduce", "ab", 4),
    (lambda x: x.T @ x, P("b"), "all_reduce", "b", 256),
    (lambda x: constrain(x, P("a")), BLOCKS, "all_gather", "b", 128),
    (lambda x: constrain(x, P(None, "a")), P("a"), "all_to_all", "a", 128),
    (lambda x: pnp.roll(x, 1, 0), P("a"), "ppermute", "a", 32),
    (manual(lambda x: lax.psum(x, "a")), BLOCKS, "all_reduce", "a", 64),
    (manual(lambda x: lax.all_gather(x > 0, "b")), BLOCKS, "all_gather", "b", 32),
    (manual(lambda x: lax.psum_scatter(x, "a", tiled=True)), BLOCKS, "reduce_scatter", "a", 32),
    (manual(lambda x: lax.all_to_all(x, ("b", "a"), 0, 0)), BLOCKS, "all_to_all", "ab", 64),
    (manual(lambda x: lax.ppermute(x, "b", [(0, 1)])), BLOCKS, "ppermute", "b", 64),
]


@pytest.mark.parametrize(("function", "spec", "kind", "axes", "size"), CASES)
def test_kind_axes_bytes_and_line(function, spec, kind, axes, size):
    found = collectives(function, spec, order=(2, 0, 3, 1))
    assert summary(found) == [(kind, axes, size, 1)]
    code = getattr(function, "__wrapped__", function).__code__
    assert (found[0].file, found[0].line) == (__file__, code.co_firstlineno)


def test_combined_collectives_keep_every_line():
    def f(x, y):
        first = x.sum(0)
        return first, y.T @ y

    (found,) = collectives(f, P("a"), P("a"))
    assert found.bytes == 32 + 256
    lines = {linecache.getline(x.file, x.line).strip() for x in found.sources}
    assert lines == {"first = x.sum(0)", "return first, y.T @ y"}


def test_loops_and_branches():
    def step(x):
        return x / x.sum(0)

    def repeated(f, count):
        return lambda x: lax.scan(lambda x, _: (f(x), None), x, length=count)[0]

    def unbounded(x):
        return lax.while_loop(lambda s: s[0] < 9, lambda s: (s[0] * 2, step(s[1])), (1.0, x))[1]

    def branching(x, y):
        return lax.cond(y[0, 0] > 0, step, pnp.sin, x)

    expected = [("all_reduce", "a", 32, times) for times in (15, None, 1)]
    found = [
        *collectives(repeated(repeated(step, 3), 5), P("a")),
        *collectives(unbounded, P("a")),
        *collectives(branching, P("a"), P()),
    ]
    assert summary(found) == expected
    assert {x.line for x in found} == {step.__code__.co_firstlineno + 1}


def test_a_gradient_is_told_by_the_line_that_it_differentiates():
    def loss(w, x):
        y = x @ w
        return pnp.sin(y).sum()

    found = collectives(plax.grad(loss), P(), P("a"))
    line = loss.__code__.co_firstlineno + 1
    assert str(found) == f"all_reduce over a: 256 bytes, at test_communication.py:{line}"


def test_any_file_name():
    file = '/a "b"/#1/c@d #0:é.py'
    (found,) = collectives(eval(compile("lambda x: x.sum(0)", file, "eval")), P("a"))
    assert (found.file, found.line) == (file, 1)


def test_none_without_communication_and_no_locations_on_one_device():
    assert collectives(pnp.sin, BLOCKS) == []
    alone = plax.jit(pnp.sum).lower(pnp.ones(4))
    assert "loc(" not in alone.as_text()
    assert str(alone.compile().collectives()) == "[]"


@pytest.mark.parametrize(
    ("text", "groups"),
    [
        ("{}", [[0, 1, 2, 3]]),
        ("{{0,3},{1,2}}", [[0, 3], [1, 2]]),
        ("[2,2]<=[4]", [[0, 1], [2, 3]]),
        ("[2,2]<=[2,2]T(1,0)", [[0, 2], [1, 3]]),
        ("mesh['a'=2,'b'=2] {'b','a'}", [[0, 2, 1, 3]]),
        ("mesh['a'=4,'b'=1] {'a':(1)2}", [[0, 2], [1, 3]]),
        ("mesh['a'=4] {'a':(2)2}", [[0, 1], [2, 3]]),
        ("mesh['a'=2,'b'=2], device_ids=([2,2]T(1,0)) {'a'}", [[0, 1], [2, 3]]),
        ("mesh['a'=2,'b'=2], device_ids=(3,0,1,2) {'b'}", [[3, 0], [1, 2]]),
    ],
)
def test_spellings_of_groups(text, groups):
    assert groups_of(f"channel_id=1, replica_groups={text}, dimensions={{0}}", 4) == groups


def test_an_unknown_spelling_is_refused():
    with pytest.raises(PlatformError, match="cannot read which devices"):
        groups_of("replica_groups=ring<4>", 4)


# The CPU's compiler makes none of these forms.
ASYNCHRONOUS = """
%wrapped (p: f32[8]) -> f32[4] {
  %p = f32[8]{0} parameter(0)
  ROOT %r = f32[4]{0} reduce-scatter(%p), replica_groups={{0,1}}, metadata={op_name="f.py:1#0"}
}

ENTRY %main (x: f32[8], y: bf16[2]) -> f32[4] {
  %x = f32[8]{0} parameter(0), metadata={op_name="f.py:2#1"}
  %y = bf16[2]{0} parameter(1)
  %a = (f32[8]{0}, bf16[2]{0}) all-reduce-start(%x, %y), replica_groups={}
  %b = (f32[8]{0}, bf16[2]{0}) all-reduce-done(%a)
  %c = ((f32[8]{0}, bf16[2]{0}), (f32[16]{0}, bf16[4]{0})) all-gather-start(%x, %y), replica_groups={}
  %d = (f32[16]{0}, bf16[4]{0}) all-gather-done(%c)
  %e = (f32[8]{0}, f32[8]{0}, u32[], u32[]) collective-permute-start(%x), source_target_pairs={{0,1}}
  %f = f32[8]{0} collective-permute-done(%e)
  %g = ((f32[8]{0}), f32[4]{0}) async-start(%x), calls=%wrapped
  ROOT %h = f32[4]{0} async-done(%g), calls=%wrapped
}
"""


def test_asynchronous_forms_count_once_and_borrow_a_neighbours_line():
    found = collectives_in(ASYNCHRONOUS, (("i", 2),), [Source("f.py", 1), Source("f.py", 2)])
    assert str(found).splitlines() == [
        "all_reduce over i: 36 bytes, at f.py:2",
        "all_gather over i: 72 bytes, at f.py:2",
        "ppermute over i: 32 bytes, at f.py:2",
        "reduce_scatter over i: 16 bytes, at f.py:1",
    ]


def test_operations_of_many_lines_take_a_location():
    def f(x):
        pooled = lax.reduce_window(x, -np.inf, lax.max, (2, 1), (2, 1), "VALID")
        picked = x.at[x.argmax(0)].add(lax.top_k(x, 8)[0])
        solved = pnp.linalg.solve(x + 9 * pnp.eye(8), pnp.sort(x, 0).cumsum(0))
        return pooled, picked, plax.grad(plax.checkpoint(lambda x: pnp.sin(x).sum()))(solved)

    found = collectives(f, BLOCKS)
    first = f.__code__.co_firstlineno
    assert {x.line - first for x in found} >= {2, 3}
    assert {x.file for x in found} == {__file__}


def test_every_primitive_is_well_formed_with_locations():
    for case in cases.CASES:
        args = [plax.from_numpy(sample(spec, generator(case.name))) for spec in case.specs]
        tape = plax.make_tape(functools.partial(case.function, lax))(*args)
        module = lower(tape, "cpu", partition=Partition((("i", 2),), {}))
        assert parse(module.text).operation.verify(), case.name
