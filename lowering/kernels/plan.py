"""What a native kernel is told: a list of numbers, which `Plan` in native/call.h reads in order."""

import enum
import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Literal, TypeAlias, TypeVar

from lowering.kernels.views import Axis, Factor, View, Views
from txpr.primitive import PRIMITIVES
from txpr.registry import Registry
from txpr.source import Source
from txpr.tape import Op, Tape, cached_on_tape
from txpr.types import BOOL, DTYPES, F32, I32
from txpr.values import Constant, Fixed, Value

T = TypeVar("T")


class Element(enum.IntEnum):
    """How an element is stored, as in native/view.h."""

    WORD = 0
    BOOL = 1
    BFLOAT16 = 2
    FLOAT16 = 3
    POSITION = 4


ELEMENTS = {
    F32: Element.WORD,
    I32: Element.WORD,
    DTYPES["u32"]: Element.WORD,
    BOOL: Element.BOOL,
    DTYPES["bf16"]: Element.BFLOAT16,
    DTYPES["f16"]: Element.FLOAT16,
}


class UnplannableError(Exception):
    """The body is not one that the kernel can run, so XLA runs it instead."""


def require(condition: T | None) -> T:
    """`condition`, if it is true. Otherwise the body cannot be planned."""
    if not condition:
        raise UnplannableError
    return condition


class Plan:
    """The plan for a kernel with this `body`, which a planner fills in."""

    def __init__(self, body: Tape) -> None:
        self.body = body
        self.words: list[int] = []
        # The size of the memory that all tasks share.
        self.workspace_bytes = 0
        # For a result, the operands whose memory it could take, as each element is read first.
        self.overwritable: dict[int, list[int]] = {}
        self.producers = {x: op for op in body.ops for x in op.results}
        self.views = Views(self.producers.get)
        self._operands = {x: i for i, x in enumerate(body.inputs)}
        self._results = {x: len(body.inputs) + i for i, x in enumerate(body.outputs)}
        if len(self._results) < len(body.outputs) or not all(map(self.producers.get, body.outputs)):
            raise UnplannableError

    def add(self, *numbers: int) -> None:
        self.words += numbers

    def add_list(self, records: Collection[Iterable[int]]) -> None:
        """Their count, and then the fields of each."""
        self.words.append(len(records))
        for record in records:
            self.words += record

    def position(self, array: Value) -> int:
        """Where an input or an output of the body stands among the kernel's arrays."""
        found = self._operands.get(array, self._results.get(array))
        if found is None:
            raise UnplannableError
        return found

    def add_operand(self, view: View) -> None:
        """A stack of matrices to read, for `View::read_from`."""
        if view.array is not None and view.array not in self._operands:
            raise UnplannableError
        self._add_view(view)

    def add_result(self, view: View) -> None:
        """A stack of matrices to write."""
        if view.array not in self._results:
            raise UnplannableError
        self._add_view(view)

    def _add_view(self, view: View) -> None:
        array = view.array
        if array is None:
            self.add(Element.POSITION, 0, view.start)
        elif array.dtype in ELEMENTS and all(x.start in self._operands for x in view.shifts):
            self.add(ELEMENTS[array.dtype], self.position(array), view.start)
        else:
            raise UnplannableError
        self.add_list([(self.position(x.start), x.limit, x.stride) for x in view.shifts])
        matrices, rows, columns = view.axes
        for axis in (matrices, rows, columns):
            self.add_list(_with_a_factor(axis))


def _with_a_factor(axis: Axis) -> Axis:
    return axis or (Factor(1, 1),)


# Fills in the plan for its body, or raises `UnplannableError`.
Planner: TypeAlias = Callable[[Plan], None]
PLANNERS: Registry[Planner] = Registry(
    "lowering.kernels", on_demand="tiles.planner product convolution pooling substitution"
)


def planner(function: Planner) -> Planner:
    """Register the decorated function as the planner of the native kernel of its name."""
    PLANNERS[function.__name__] = function
    return function


def plan_for(name: str, body: Tape) -> Plan | None:
    """The plan by which the native kernel `name` runs `body`, if it can.

    A tape may come from a file, so this is what keeps a kernel within its arrays.
    """
    return _planned(body, name) or None


# The layers of a model have equal bodies, which share a plan.
@cached_on_tape
@functools.lru_cache(maxsize=256)
def _planned(body: Tape, name: str) -> Plan | Literal[False]:
    try:
        fill_in = PLANNERS[name]
    except KeyError:
        return False
    try:
        # A copy, as the plan is kept on the body, which must not hold itself.
        fill_in(plan := Plan(Tape(body.name, body.inputs, body.ops, body.outputs)))
    except UnplannableError:
        return False
    return plan


def kernel_op(name: str, ops: Sequence[Op], results: Sequence[Value], source: Source | None) -> Op:
    """A `kernel` that defines `results` by `ops`. Its operands are whatever else those read."""
    made: set[Value] = set()
    inputs: dict[Value, Value] = {}
    body = []
    for op in ops:
        for x in op.operands:
            if (
                x not in made
                and x not in inputs
                and (type(x) is Constant or not isinstance(x, Fixed))
            ):
                inputs[x] = Value(x.type) if type(x) is Constant else x
        made.update(op.results)
        if any(type(x) is Constant for x in op.operands):
            op = op._replace(operands=tuple(inputs.get(x, x) for x in op.operands))
        body.append(op)
    params = {"name": name, **PRIMITIVES["kernel"].defaults}
    regions = (Tape(name, inputs.values(), body, results),)
    return Op(PRIMITIVES["kernel"], tuple(inputs), params, regions, tuple(results), source)
