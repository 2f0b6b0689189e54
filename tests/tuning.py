"""Checking the tuned tape of a function against the untuned one."""

import plax
import txpr
from lowering.pipeline import stages
from tests.support import assert_same, generator, sample


def rewritten(tape):
    """The rewrites that change `tape`, and the tape that they leave."""
    names, tapes = zip(*stages(tape, "cpu"), strict=True)
    txpr.verify(tapes[-1])
    return {names[i] for i in range(2, len(names) - 1) if tapes[i] is not tapes[i - 1]}, tapes[-1]


def tuned(function, *specs, compiles=True, tolerance=2e-4):
    """The rewrites that changed the tape, and the tape that they left, checked.

    The default tolerance is for sums of hundreds of float32 terms of size 1, in another order.
    """
    rng = generator(str(specs))
    arrays = [sample(spec, rng) for spec in specs]
    args = [plax.from_numpy(x) for x in arrays]
    tape = plax.make_tape(function)(*args)
    changed, last = rewritten(tape)
    expected = txpr.interpret(tape, *arrays)
    assert_same(txpr.interpret(last, *arrays), expected, tolerance)
    if compiles:
        assert_same(plax.jit(function)(*args), expected, tolerance)
    return changed, last


def operations(tape, name):
    """The uses of a primitive in `tape` and in its regions."""
    inner = [x for op in tape.ops for region in op.regions for x in operations(region, name)]
    return [op for op in tape.ops if op.name == name] + inner


def spec(dtype, *shape, limits="-1 1"):
    return f"{dtype}[{','.join(map(str, shape))}] {limits}"
