"""A call whose inner values reverse mode computes again, instead of keeping them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from txpr.axes import ArrayAxes, PaddedValues, Padder
from txpr.closures import padded_region
from txpr.passes.inline import without_calls
from txpr.passes.split import split
from txpr.primitive import Expense, Halves, Primitive, Types, Values, primitive
from txpr.primitives.casts import Identity
from txpr.primitives.regions.call import Wrapper, halves
from txpr.tangents import Tangent
from txpr.tape import Op, Params, Tape
from txpr.types import ArrayType, Flags
from txpr.values import Value


@dataclasses.dataclass(frozen=True)
class Policy:
    """Which results `plax.checkpoint` saves. Called on an operation, it says whether to save it.

    It saves those of an operation that any of its `terms` describes. A term is a kind and names: of
    primitives for "primitive", of labels for "named", "named_but" and "all_but", and none for
    "unbatched_dot".

    Args:
        primitive: The primitive of the operation.
        *types: The types of its operands, which are ignored.
        **params: Its parameters.

    Returns:
        True to keep the results for the backward pass, and False to compute them again there.
    """

    terms: tuple[tuple[str, ...], ...] = ()

    def __call__(self, primitive: Primitive, /, *types: Any, **params: Any) -> bool:
        return any(
            self._describes(primitive, params, term[0], term[1:]) for term in self.terms if term
        )

    def saves(self, op: Op) -> bool:
        return self(op.primitive, **op.params)

    @staticmethod
    def _describes(primitive: Primitive, params: Params, kind: str, names: Sequence[str]) -> bool:
        label = params["label"] if primitive.name == "name" else None
        match kind:
            case "primitive":
                return primitive.name in names
            case "unbatched_dot":
                return primitive.name == "dot_general" and not params["batch"][0]
            case "named":
                return label in names
            case "named_but":
                return label is not None and label not in names
            case "all_but":
                return label not in names and not primitive.is_expansion
        return False


@primitive("checkpoint")
class Checkpoint(Wrapper):
    """A call that saves only the residuals that the `Policy` with the terms `saves` chooses.

    The half that `recomputes` stays a unit for XLA, which would otherwise merge it with the first.
    """

    def infer_types(
        self,
        types: Types,
        regions: tuple[Tape],
        *,
        saves: tuple[tuple[str, ...], ...] = (),
        prevent_cse: bool = True,
        recomputes: bool = False,
    ) -> Types:
        return super().infer_types(types, regions)

    def split_op(self, op: Op, unknown: Flags) -> Halves:
        parts = split(without_calls(op.body), unknown, is_saved=Policy(op.params["saves"]).saves)
        known, (late,) = halves(op, unknown, parts)
        return Halves(
            known, [late._replace(primitive=self, params={**op.params, "recomputes": True})]
        )

    def inlined(self, op: Op) -> Tape | None:
        return None if op.params["recomputes"] and op.params["prevent_cse"] else op.body

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        body, outside = padded_region(padder, 0, op.body)
        return self.again(op, body, [*outside, *(x.value for x in operands)])


@primitive("name")
class Name(Identity):
    """The identity, with a label for a `Policy` to go by."""

    expense = Expense.CHEAP
    is_view = True

    def infer(self, x: ArrayType, *, label: str) -> ArrayType:  # type: ignore[override]
        return x

    def compute(self, x: Any, *, label: str) -> Any:  # type: ignore[override]
        return x

    def jvp(self, out: Value, x: Value, dx: Value, *, label: str) -> Tangent:
        return dx

    def transpose(self, cotangent: Value, x: Any, *, label: str) -> list[Value]:  # type: ignore[override]
        return [cotangent]
