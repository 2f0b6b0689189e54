"""Patterns, phases and decisions, on rewrites that exist only here."""

import numpy as np
import pytest

import plax
import plax.numpy as pnp
import txpr
from lowering.pipeline import prepare, stages
from lowering.tuning.driver import run_phase
from lowering.tuning.patterns import any_op, literal, made_by, perhaps, value
from lowering.tuning.rules import Declined, Phase, Proposal, rewrite
from lowering.tuning.table import REWRITES
from plax import lax
from tests.tuning import NO_THRESHOLDS, REFERENCE, operations
from txpr.builder import bind

X, Y = value(), value()
ONES = np.ones(3, "f4")


def tape_of(function):
    return plax.make_tape(function)(ONES, ONES)


def names(tape):
    return [op.name for op in tape.ops]


@pytest.mark.parametrize(
    ("pattern", "function", "count"),
    [
        (made_by("mul", X, X), lambda x, y: (x * x, x * y), 1),
        (made_by("mul", X, Y), lambda x, y: (x * x, x * y), 2),
        (made_by("mul", literal(2), X), lambda x, y: (x * 2, 2 * y, x * 3), 2),
        (made_by("sub", literal(), X), lambda x, y: (x - 2, 2 - y), 1),
        (made_by(("sin", "cos")), lambda x, y: (pnp.sin(x), pnp.cos(x), pnp.tan(x)), 2),
        (made_by("sin", perhaps("neg", made_by("exp"))), lambda x, y: pnp.sin(-pnp.exp(x)), 1),
        (made_by("sin", perhaps("neg", made_by("exp"))), lambda x, y: pnp.sin(pnp.exp(x)), 1),
        (made_by("sin", perhaps("neg", made_by("exp"))), lambda x, y: pnp.sin(-x), 0),
        # The inner product fits at once, but only its other order lets the outer sum fit too.
        (made_by("add", made_by("mul", X, Y), X), lambda x, y: x * y + y, 1),
        (made_by("neg", X, Y), lambda x, y: -x, 0),
        (made_by("neg", value(where=lambda x: x.ndim == 0)), lambda x, y: (-x, -y.sum()), 1),
        (any_op(where=lambda op: op.primitive.is_comparison), lambda x, y: (x < y) & (x != 0), 2),
    ],
)
def test_what_a_pattern_matches(pattern, function, count):
    tape, log = tape_of(function), []
    declining = rewrite(pattern, Phase.ALGEBRA)(lambda match: Declined("no"))
    assert run_phase(tape, [declining], REFERENCE, log) is tape
    assert len(log) == count


def renaming(old, new, objection=None, **options):
    def rule(match):
        return Proposal(lambda: [bind(new, match[X])], objection)

    rule.__name__ = f"{old}_to_{new}"
    return rewrite(made_by(old, X), Phase.ALGEBRA, **options)(rule)


@pytest.mark.parametrize(
    ("rewrites", "name"),
    [
        ([renaming("sin", "cos"), renaming("sin", "tan")], "cos"),
        ([renaming("sin", "cos", "slow"), renaming("sin", "tan")], "tan"),
        ([renaming("sin", "cos"), renaming("cos", "tan")], "tan"),
        ([renaming("cos", "tan"), renaming("sin", "cos")], "cos"),
        ([renaming("cos", "tan"), renaming("sin", "cos", repeats=True)], "tan"),
        ([renaming("sin", "cos", when=lambda graph: graph.has("exp"))], "sin"),
    ],
)
def test_the_order_within_a_phase(rewrites, name):
    assert names(run_phase(tape_of(lambda x, y: pnp.sin(x)), rewrites, REFERENCE)) == [name]


def test_rewrites_that_undo_each_other_end():
    log, rewrites = [], [renaming("sin", "cos", repeats=True), renaming("cos", "sin", repeats=True)]
    txpr.verify(run_phase(tape_of(lambda x, y: pnp.sin(x)), rewrites, REFERENCE, log))
    assert len(log) == 17


def test_a_target_without_thresholds_overrules_only_objections():
    illegal = rewrite(made_by("sin"), Phase.ALGEBRA)(lambda match: Declined("wrong"))
    tape, rewrites = tape_of(lambda x, y: pnp.sin(x)), [illegal, renaming("sin", "cos", "slow")]
    for target, last in [(REFERENCE, ("unprofitable", "slow")), (NO_THRESHOLDS, ("applied", ""))]:
        run_phase(tape, rewrites, target, log := [])
        assert [(x.verdict, x.reason) for x in log] == [("illegal", "wrong"), last]
        assert {(x.primitive, x.source.file) for x in log} == {("sin", __file__)}


def test_regions_are_rewritten_and_effects_kept():
    def function(x, y):
        def step(carry, row):
            plax.debug.print("{}", pnp.sin(row))
            return carry, None

        return lax.scan(step, x, y)[0]

    tape = run_phase(tape_of(function), [renaming("sin", "cos")], REFERENCE)
    assert [len(operations(tape, name)) for name in ("sin", "cos", "print")] == [0, 1, 1]


def test_uses_follow_the_replacements():
    seen = []

    @rewrite(made_by("sin", made_by("neg", X)), Phase.ALGEBRA)
    def odd(match):
        return Proposal(lambda: [-bind("sin", match[X])])

    @rewrite(made_by("mul", X, Y), Phase.ALGEBRA)
    def count(match):
        seen.extend(map(match.graph.uses, (match[X], match[Y])))

    def function(x, y):
        e = pnp.exp(x)
        wave = pnp.sin(-e)
        return wave * e, wave, wave + y

    run_phase(tape_of(function), [odd, count], REFERENCE)
    assert seen == [3, 2]  # a value that a rule made, and one whose negation has gone


def test_each_rewrite_is_a_stage_and_the_last_stage_is_what_runs():
    def function(x, w):
        return (x.sum(1) > 0)[:, None] * w, (w > 0).any(0)

    tape = plax.make_tape(function)(np.ones((5000, 3), "f4"), np.ones((5000, 16), "f4"))
    found = dict(stages(tape, REFERENCE))
    tried = [x.name for x in REWRITES["cpu"] if not x.needs_kernels]
    assert [*found] == ["inline", "simplify", *tried, "outline"]
    assert found["outline"] == prepare(tape, REFERENCE)
    # These two share a walk.
    reductions = {x: {y for y in names(found[x]) if y.startswith("reduce")} for x in found}
    assert reductions["short_axes"] == {"reduce_or"}
    assert reductions["mask_columns"] == {"reduce_max"}


@pytest.mark.parametrize("platform", REWRITES)
def test_the_table_is_in_the_order_of_the_phases(platform):
    phases = [x.phase.value for x in REWRITES[platform]]
    assert phases == sorted(phases)
    assert len({x.name for x in REWRITES[platform]}) == len(phases)
