"""Work out over which mesh axes each value of a `shard_map` varies, and make mixing explicit.

Where a value that is the same on all devices meets one that is not, it is in effect broadcast over
them, and its cotangent is a sum over them. This pass puts a `pcast` there, whose transpose is that
sum. So the transposes of collectives are right with no hidden reductions, and no type rule need
know of meshes.
"""

from txpr.builder import Builder
from txpr.mesh import Varying
from txpr.primitive import PRIMITIVES, Tracking
from txpr.tape import Op, Tape, cached_on_tape
from txpr.values import Fixed, Value

SAME: Varying = frozenset()


@cached_on_tape
def vary(
    tape: Tape,
    inputs: tuple[Varying, ...],
    how: Tracking,
    wanted: tuple[Varying, ...] | None = None,
) -> tuple[Tape, tuple[Varying, ...]]:
    """`tape` with its casts, and how its outputs vary: at least as they are `wanted` to."""
    walk = Walk(tape.name, how)
    walk.varying.update(zip(tape.inputs, inputs, strict=True))
    walk.expected.update(zip(tape.outputs, wanted or (), strict=False))
    for op in tape.ops:
        walk.step(op)
    pairs = list(zip(tape.outputs, wanted or [SAME] * len(tape.outputs), strict=True))
    outputs = [walk.cast(x, axes) for x, axes in pairs]
    return Tape(tape.name, tape.inputs, walk.ops, outputs), tuple(
        walk.of(x) | axes for x, axes in pairs
    )


def varied(
    tape: Tape, inputs: tuple[Varying, ...], how: Tracking, wanted: tuple[Varying, ...]
) -> Tape:
    """As `vary`, but only the tape."""
    return vary(tape, inputs, how, wanted)[0]


class Walk(Builder):
    """The pass, an operation at a time, which lets it follow a tape that is still being traced."""

    def __init__(self, name: str, how: Tracking) -> None:
        super().__init__(name)
        self._how = how
        self.varying: dict[Value, Varying] = {}
        self.expected: dict[Value, Varying] = {}
        self._casts: dict[tuple[Value, Varying], Value] = {}
        self._broadcasts: dict[Value, Op] = {}

    def of(self, x: Value) -> Varying:
        """The mesh axes along which `x` varies."""
        return self.varying.get(x, SAME)

    def step(self, op: Op) -> None:
        """Record `op`, after casting those of its operands that must vary more than they do."""
        expected = [self.expected.get(x) for x in op.results]
        op, needs, results = op.primitive.vary_op(
            op, tuple(map(self.of, op.operands)), self._how, expected
        )
        self.source = op.source
        self.ops.append(op._replace(operands=tuple(map(self.cast, op.operands, needs))))
        self.varying.update(zip(op.results, results, strict=True))
        if op.primitive.is_expansion and op.operands:
            self._broadcasts[op.results[0]] = op

    def cast(self, x: Value, axes: Varying) -> Value:
        """`x`, made to vary along `axes` at least."""
        missing = axes - self.of(x)
        if not missing or not x.type.is_inexact or isinstance(x, Fixed):
            return x
        if (x, missing) not in self._casts:
            if op := self._broadcasts.get(x):  # sum the small cotangent, and not the large one
                (new,) = self.repeat(op, [self.cast(op.operands[0], missing)])
            else:
                (new,) = self.record(PRIMITIVES["pcast"], [x], {"axes": tuple(sorted(missing))})
            self._casts[x, missing], self.varying[new] = new, self.of(x) | missing
        return self._casts[x, missing]
