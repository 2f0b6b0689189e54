"""What the search for attention asks of a tape."""

from collections import defaultdict

import numpy as np

from lowering.tuning.attention.axes import MOVES, Labelled, Order, is_half
from lowering.tuning.graph import Graph
from txpr.interpret import evaluate
from txpr.primitives.elementwise import Elementwise
from txpr.types import REAL
from txpr.values import Constant, Literal, Value

_MAX_STEPS_OF_NUMBER = 8


class Index:
    """Where the operations of a tape are, and which read each value."""

    def __init__(self, graph: Graph) -> None:
        self.ops, self.outputs, self.producer = graph.tape.ops, graph.tape.outputs, graph.producer
        self.made_at = {x: i for i, op in enumerate(self.ops) for x in op.results}
        self.read_at: defaultdict[Value, list[int]] = defaultdict(list)
        for i, op in enumerate(self.ops):
            for x in op.operands:
                self.read_at[x].append(i)
        self._scalars: dict[object, Literal] = {}

    def origin(self, x: Value, order: Order) -> Labelled:
        """One and the same for all arrays that differ only in their arrangement."""
        found = Labelled(x, order).origin(self.producer)
        if not isinstance(found.value, Literal):
            return found
        scalar = Literal(found.value.type.with_shape(()), found.value.scalar)
        return Labelled(self._scalars.setdefault(scalar.key, scalar), ())

    def number(self, x: Value, steps: int = _MAX_STEPS_OF_NUMBER) -> float | None:
        """The one number that `x` is throughout, if that is known now."""
        if isinstance(x, Literal) or (isinstance(x, Constant) and x.type.size == 1):
            scalar = x.scalar if isinstance(x, Literal) else x.to_numpy()
            return float(scalar.item()) if x.type.kind in REAL else None
        op = self.producer(x)
        if op is None or not steps or x.type.kind not in REAL:
            return None
        if op.name in MOVES:
            return self.number(op.operands[0], steps - 1)
        if not isinstance(op.primitive, Elementwise):
            return None
        scalars = []
        for y in op.operands:
            if (number := self.number(y, steps - 1)) is None:
                return None
            scalars.append(np.asarray(number).astype(y.dtype))
        return float(evaluate(op.primitive, scalars, op.params, (), [x.type])[0])

    def is_only_rounded(self, x: Value) -> bool:
        """Whether `x` has 16 bits, or is read only on its way to being rounded to them."""
        readers = [self.ops[i] for i in self.read_at[x]]
        steps = ("reshape", "transpose", "convert_element_type")
        return is_half(x) or (
            x not in self.outputs
            and all(op.name in steps and self.is_only_rounded(op.results[0]) for op in readers)
        )
