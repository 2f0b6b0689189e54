"""A call whose inner values reverse mode computes again, instead of keeping them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from txpr.builder import Builder
from txpr.passes.split import split
from txpr.primitive import Halves, Types, Values, primitive
from txpr.primitives.casts import Identity
from txpr.primitives.regions.call import Call, halves
from txpr.tangents import Tangent
from txpr.tape import Op, Tape, kept_on_tape
from txpr.types import ArrayType, Flags
from txpr.values import Value


@dataclasses.dataclass(frozen=True)
class Policy:
    """Which results are kept: those of an operation that any of the `terms` describes.

    A term is a kind and names: of primitives for "primitive", of labels for "named", "named_but"
    and "all_but", and none for "unbatched_dot".
    """

    terms: tuple[tuple[str, ...], ...] = ()

    def __call__(self, op: Op) -> bool:
        return any(self._describes(op, term[0], term[1:]) for term in self.terms if term)

    @staticmethod
    def _describes(op: Op, kind: str, names: Sequence[str]) -> bool:
        label = op.params["label"] if op.name == "name" else None
        match kind:
            case "primitive":
                return op.name in names
            case "unbatched_dot":
                return op.name == "dot_general" and not op.params["batch"][0]
            case "named":
                return label in names
            case "named_but":
                return label is not None and label not in names
            case "all_but":
                return label not in names and not op.primitive.is_expansion
        return False


@primitive("checkpoint")
class Checkpoint(Call):
    """`saves` has the terms of a `Policy`.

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
        parts = split(_without_calls(op.regions[0]), unknown, is_saved=Policy(op.params["saves"]))
        known, (late,) = halves(op, unknown, parts)
        return Halves(
            known, [late._replace(primitive=self, params={**op.params, "recomputes": True})]
        )

    def inlined(self, op: Op) -> Tape | None:
        return None if op.params["recomputes"] and op.params["prevent_cse"] else op.regions[0]


@kept_on_tape
def _without_calls(tape: Tape) -> Tape:
    """`tape` with its plain calls opened, so that a policy sees what is in them."""
    new: dict[Value, Value] = {}
    builder = Builder(tape.name, tape.inputs)
    for op in tape.ops:
        operands = [new.get(x, x) for x in op.operands]
        results: Values
        if op.name == "call":
            results = builder.replay(_without_calls(op.regions[0]), operands)
        else:
            results = builder.repeat(op, operands)
        new.update(zip(op.results, results, strict=True))
    return builder.finish([new.get(x, x) for x in tape.outputs])


@primitive("name")
class Name(Identity):
    """The identity, with a label for a `Policy` to go by."""

    def infer(self, x: ArrayType, *, label: str) -> ArrayType:  # type: ignore[override]
        return x

    def compute(self, x: Any, *, label: str) -> Any:  # type: ignore[override]
        return x

    def jvp(self, out: Value, x: Value, dx: Value, *, label: str) -> Tangent:
        return dx

    def transpose(self, cotangent: Value, x: Any, *, label: str) -> list[Value]:  # type: ignore[override]
        return [cotangent]
