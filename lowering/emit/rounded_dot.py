"""A product by a dot algorithm, written out so that it rounds alike on every platform."""

from typing import Any

from lowering.emit.emitter import Emitter, Ssa, lowering_rule
from txpr.primitives.rounded_dot import in_parts
from txpr.tape import Op


@lowering_rule("rounded_dot")
def _rounded_dot(emitter: Emitter, op: Op, x: Ssa, y: Ssa, dtype: None, **params: Any) -> list[Ssa]:
    return emitter.expand(lambda x, y: in_parts(x, y, **params), x, y)
