"""Operations that act while a program runs: printing, calling back and checking."""

from collections.abc import Sequence
from typing import Any

from plax._core.array import Array, from_host
from plax._core.concrete import value_of
from plax._core.dispatch import apply_all
from plax._core.eager import execute
from plax._core.perturbation import differentiating_trace
from plax._core.trace import current_trace
from plax._core.trace_state import Kind
from txpr.primitive import PRIMITIVES


def apply_effect(name: str, operands: Sequence[Array], **params: Any) -> list[Array]:
    """Record an effect, or carry it out now if it is only inside derivatives such as `grad`."""
    trace = current_trace()
    if trace and all(
        outer.kind is Kind.DERIVATIVE and not outer.findings.has_effects for outer in trace.stack()
    ):
        # The values can be had and nothing is waiting, so it happens even if `grad` then fails.
        primitive = PRIMITIVES[name]
        if not (params.get("shapes") and any(map(differentiating_trace, operands))):
            return execute(primitive, [from_host(value_of(x, name)) for x in operands], params)
    return apply_all(name, operands, (), params)


def check(ok: Array, format: str, *shown: Array, fault: str = "assertion") -> None:
    """Raise when the program runs, unless the scalar `ok` holds. `format` shows the others."""
    apply_effect("check", [ok, *shown], format=format, fault=fault)
