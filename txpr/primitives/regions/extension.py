"""An operation whose rules are a Python object, which may hold parameters of any kind."""

import abc
from collections.abc import Sequence
from typing import Any

from txpr.builder import current
from txpr.cost import total_flops
from txpr.errors import ArgumentError, ShapeError
from txpr.host import HostObject
from txpr.interpret import run
from txpr.lists import split_list, spread
from txpr.passes.jvp import are_nonzero, nonzero
from txpr.passes.linearity import gives_zeros
from txpr.primitive import Cotangents, Operands, Primitive, Types, Values, declared_types, primitive
from txpr.primitives.regions.call import check_takes
from txpr.tangents import ZERO, Cotangent, Dependence, Linear, Tangent
from txpr.tape import Op, Params, Region, Rule, Tape
from txpr.types import DType, Flags, NDArray, Shape, describe
from txpr.values import Value


class Rules(abc.ABC):
    """The rules of an `extension`, for operands of fixed types. Each gives a tape."""

    @abc.abstractmethod
    def jvp(self, perturbed: Flags) -> tuple[Tape, Flags]:
        """`(*operands, *tangents) -> (*results, *tangents)`, and which results have a tangent."""

    @abc.abstractmethod
    def transpose(self, linear: Flags, given: Flags) -> tuple[Tape, Flags]:
        """`(*other operands, *given cotangents) -> cotangents`, and which operands get one."""

    @abc.abstractmethod
    def batch(self, size: int, batched: Flags) -> tuple[Tape, Flags]:
        """The operation on `batched` operands, and which of its results have the batch axis."""

    @abc.abstractmethod
    def eager(self) -> Tape | None:
        """The tape to run outside a compiled program, unless that is the lowering."""


@primitive("extension")
class Extension(Primitive):
    """The parameter `rules` names a `Rules` and keeps it alive. The region is the lowering.

    That takes the operation's place once no transform is left, so a compiled program holds no
    Python object, and text that is read back in another process can still be run. It is a `Rule`,
    and so traced only when needed, unless it has effects.
    """

    is_opaque = True

    def infer_types(
        self,
        types: Types,
        regions: tuple[Tape | Rule],
        *,
        rules: str,
        shapes: tuple[Shape, ...],
        dtypes: tuple[DType, ...],
    ) -> Types:
        results = tuple(declared_types(self.name, shapes, dtypes))
        lowering = regions[0].traced if isinstance(regions[0], Rule) else regions[0]
        if lowering is not None:
            check_takes(self.name, lowering, types)
            if tuple(x.plain for x in lowering.output_types) != results:
                raise ShapeError(
                    f"{self.name}: {lowering.name} must give {describe(results)}, "
                    f"got {describe(lowering.output_types)}."
                )
        return results

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[Region], **params: Any
    ) -> Sequence[NDArray]:
        return run(self.decomposition(regions, params), arrays)

    def decomposition(self, regions: tuple[Region, ...], params: Params) -> Tape:
        return _eager(params) or _lowering(regions[0])

    def has_lowering(self, op: Op) -> bool:
        return _eager(op.params) is None

    def inlined(self, op: Op) -> Tape:
        return _lowering(op.regions[0])

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        tape, has_tangent = _rules(op.params).jvp(are_nonzero(tangents))
        both = current().replay(tape, [*primals, *nonzero(tangents)])
        results, out_tangents = split_list(both, len(op.results))
        return results, spread(has_tangent, out_tangents, ZERO)

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        linear = tuple(isinstance(x, Linear) for x in operands)
        if not any(cotangents) and not _passes_on_state(op, linear):
            return [None] * len(operands)
        tape, has = _rules(op.params).transpose(linear, tuple(x is not None for x in cotangents))
        known = [x for x in operands if isinstance(x, Value)]
        given = [x.settled() for x in cotangents if x is not None]
        return spread(has, map(Cotangent, current().replay(tape, [*known, *given])), None)

    def transposes_zeros(self, op: Op) -> bool:
        return True

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        tape, out_batched = _rules(op.params).batch(size, batched)
        return current().replay(tape, operands), out_batched

    def dependence_op(self, op: Op, operands: Sequence[Dependence]) -> Sequence[Dependence]:
        """It may be linear in any operand, and so is taken to give zero for a zero."""
        for dependence in (Dependence.LINEAR, Dependence.ZERO):
            if dependence in operands:
                return [dependence] * len(op.results)
        return [Dependence.OTHER] * len(op.results)

    def with_shared_operand(self, op: Op, value: Value) -> Op:
        raise ArgumentError(
            f"{_name(op.params)}: the lowering of a primitive cannot use a collective over the "
            "axis of a vmap.\nApply the collective outside the primitive."
        )

    def count_flops(self, op: Op) -> int:
        return total_flops(self.inlined(op))


def _passes_on_state(op: Op, linear: Flags) -> bool:
    """Whether the transpose of `op` gives something though all its cotangents are zero."""
    try:
        tape, _ = _rules(op.params).transpose(linear, (False,) * len(op.results))
    except Exception:  # such as a rule that is there to forbid a derivative
        return False
    return not gives_zeros(tape, len(tape.inputs))


def _eager(params: Params) -> Tape | None:
    return _rules(params).eager() if isinstance(params["rules"], HostObject) else None


def _lowering(region: Region) -> Tape:
    return region.force() if isinstance(region, Rule) else region


def _name(params: Params) -> str:
    return str(params["rules"].rpartition("#")[0])


def _rules(params: Params) -> Rules:
    found = getattr(params["rules"], "value", None)
    if not isinstance(found, Rules):
        raise ArgumentError(
            f"the rules of {_name(params)} are Python functions, which the text of a tape does not "
            "hold.\nTransform the Python function, and write the tape of the result."
        )
    return found
