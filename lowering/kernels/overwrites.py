"""Letting a kernel write a result over an operand that nothing reads afterwards.

That spares memory and the fetching of lines that are about to be replaced. For a donated weight it
spares a copy as well. XLA copies the operand first unless all its other readers are sure to be
done, so the update of a weight is made to wait for them.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping

from lowering.kernels.owners import Owners
from lowering.kernels.plan import plan_for
from txpr.builder import Builder, bind
from txpr.passes.rewrite import map_regions
from txpr.tape import Op, Tape
from txpr.values import Value

# The sets of ancestors take memory that is quadratic in the length of a tape.
_MAX_OPS = 2**14
# For a smaller operand, the gain is less than the time to arrange it.
_MIN_BYTES = 2**14


def with_overwrites(tape: Tape, donated: Mapping[int, int] | None = None) -> Tape:
    """`tape`, with `overwrites` on its kernels. Each `donated` input has the place of an output."""
    if not any(op.regions for op in tape.ops):
        return tape
    ops = [
        _in_regions(op, tape, donated or {}) if op.regions and op.name != "kernel" else op
        for op in tape.ops
    ]
    if len(ops) <= _MAX_OPS and any(op.name == "kernel" for op in ops):
        ops = _Lifetimes(
            Tape(tape.name, tape.inputs, ops, tape.outputs), donated or {}
        ).changed_ops()
    return Tape(tape.name, tape.inputs, ops, tape.outputs)


def _in_regions(op: Op, tape: Tape, donated: Mapping[int, int]) -> Op:
    """A loop's carry is given to its step. So is a donated input to a `shard_map` that alone reads
    it and makes its output.
    """
    inner = {}
    if op.name in ("scan", "while"):
        inner = {op.params["shared"] + i: i for i in range(op.params["carried"])}
    if op.name == "shard_map" and donated:
        reads = Counter(x for other in tape.ops for x in other.operands)
        takes, gives = ({x: i for i, x in enumerate(side)} for side in (op.operands, op.results))
        pairs = ((tape.inputs[i], tape.outputs[j]) for i, j in donated.items())
        inner = {
            takes[x]: gives[y] for x, y in pairs if reads[x] == 1 and x in takes and y in gives
        }
    return map_regions(op, lambda body: with_overwrites(body, inner))


class _Lifetimes:
    def __init__(self, tape: Tape, donated: Mapping[int, int]) -> None:
        self._tape = tape
        self._owners = Owners(tape)
        self._makers: dict[Value, int] = {}
        self._readers: defaultdict[Value, list[int]] = defaultdict(list)
        for place, op in enumerate(tape.ops):
            self._makers.update(dict.fromkeys(op.results, place))
            if op.name != "reshape":
                for x in op.operands:
                    self._readers[self._owners[x]].append(place)
        self._outputs = {self._owners[x] for x in tape.outputs}
        self._replaced = {self._owners[tape.outputs[j]]: tape.inputs[i] for i, j in donated.items()}
        # For each operation, the places of all that it waits for and its own, as bits.
        self._ancestors: list[int] = []

    def changed_ops(self) -> list[Op]:
        with Builder(self._tape.name) as builder:
            for place, op in enumerate(self._tape.ops):
                ancestors = 1 << place
                for x in op.operands:
                    ancestors |= self._ancestors[self._makers[x]] if x in self._makers else 0
                self._ancestors.append(ancestors)
                builder.source = op.source
                changed = self._overwriting(op, place) if op.name == "kernel" else op
                builder.ops.append(changed)
        return builder.ops

    def _overwriting(self, op: Op, place: int) -> Op:
        plan = plan_for(op.params["name"], op.body)
        operands, results = list(op.operands), dict[int, int]()
        for result, candidates in plan.overwritable.items() if plan else ():
            for i in candidates:
                if i not in results and self._can_take(op.results[result], op.operands[i], place):
                    operands[i] = self._once_read(self._owners[op.operands[i]], place)
                    results[i] = result
                    break
        params = {**op.params, "overwrites": (tuple(results), tuple(results.values()))}
        return op._replace(operands=tuple(operands), params=params)

    def _can_take(self, result: Value, x: Value, place: int) -> bool:
        owner = self._owners[x]
        readers = self._readers[owner]
        if x.dtype != result.dtype or x.type.nbytes < _MIN_BYTES or owner in self._outputs:
            return False
        if readers.count(place) > 1 or readers[-1] != place:
            return False
        if result in self._outputs:
            return self._replaced.get(result) is owner
        return owner in self._makers and not self._unfinished(readers, place)

    def _unfinished(self, readers: list[int], place: int) -> list[int]:
        return [i for i in readers if not self._ancestors[place] >> i & 1]

    def _once_read(self, x: Value, place: int) -> Value:
        """`x`, for the operation at `place`, once its other readers are done."""
        waits = self._unfinished(self._readers[self._owners[x]], place)
        for i in waits:
            self._ancestors[place] |= self._ancestors[i]
        earlier = [y for i in waits for y in self._tape.ops[i].results[:1]]
        return bind("store", x, *earlier) if earlier else x
