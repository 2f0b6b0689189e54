"""Effects, as calls back to the primitive's NumPy rule. A token passed along orders them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lowering.emit.emitter import TOKEN, Emitter, Ssa, spelling, types_of
from lowering.emit.syntax import commas
from lowering.errors import PlatformError
from txpr.primitive import Primitive
from txpr.tape import Op

_TARGETS = {"cpu": "cpu", "cuda": "gpu", "rocm": "gpu"}


@dataclass(frozen=True)
class _Callback:
    primitive: Primitive
    params: tuple[tuple[str, Any], ...]

    def __call__(self, token: Any, *arrays: Any) -> tuple[Any, ...]:
        self.primitive.evaluate([np.asarray(x) for x in arrays], (), **dict(self.params))
        return (token,)


@spelling("print")
def _call_back(emitter: Emitter, op: Op, *operands: Ssa, **params: Any) -> list[Ssa]:
    unit = emitter.unit
    if unit.platform not in _TARGETS:
        raise PlatformError(
            f"{op.name}: a compiled program cannot call back to Python on {unit.platform}.\n"
            "Return the value and print it outside the jitted function."
        )
    unit.callbacks.append(_Callback(op.primitive, tuple(params.items())))
    arguments = [*emitter.token, *operands]
    emitter.token = emitter.define_all(
        f"stablehlo.custom_call @xla_ffi_python_{_TARGETS[unit.platform]}_callback"
        f"({commas(arguments)}) {{api_version = 4 : i32, has_side_effect = true, "
        f"backend_config = {{index = {len(unit.callbacks) - 1} : ui64}}}} "
        f": ({types_of(arguments)}) -> !stablehlo.token",
        [TOKEN],
    )
    return []
