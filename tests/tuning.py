"""Checking the tuned tape of a function against the untuned one."""

from unittest import mock

import plax
import txpr
from lowering.pipeline import stages
from lowering.target import Target
from tests.support import assert_same, generator, sample

# Which rewrites a test expects must not depend on the machine that it runs on.
REFERENCE = Target("cpu")
NO_THRESHOLDS = Target("cpu", has_thresholds=False)


def rewritten(tape, target=REFERENCE):
    """The rewrites that change `tape`, and the tape that they leave."""
    names, tapes = zip(*stages(tape, target), strict=True)
    txpr.verify(tapes[-1])
    return {names[i] for i in range(2, len(names) - 1) if tapes[i] is not tapes[i - 1]}, tapes[-1]


def compiled(function, *args, target=REFERENCE):
    """`function`, compiled for arguments like `args` as it would be for `target`."""
    with mock.patch("lowering.pipeline.target_for", return_value=target) as asked:
        lowered = plax.jit(lambda *args: function(*args)).lower(*args)
    asked.assert_called()
    return lowered.compile()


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
        assert_same(compiled(function, *args)(*args), expected, tolerance)
    return changed, last


def operations(tape, name):
    """The uses of a primitive in `tape` and in its regions."""
    inner = [x for op in tape.ops for region in op.regions for x in operations(region, name)]
    return [op for op in tape.ops if op.name == name] + inner


def spec(dtype, *shape, limits="-1 1"):
    return f"{dtype}[{','.join(map(str, shape))}] {limits}"
