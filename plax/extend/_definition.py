"""Defining a primitive, one rule at a time."""

import itertools
import re
from collections.abc import Callable
from typing import Any, TypeVar

from lowering.emit.emitter import LOWERING_RULES
from lowering.emit.syntax import tensor
from plax._base.tracebacks import public
from plax._core.coercion import as_arrays
from plax._core.dispatch import apply_all
from plax._core.dtypes import as_dtype
from plax._staging.functions import check_callable
from plax.errors import ArgumentError
from plax.extend._rules import UserPrimitive
from plax.ffi import ffi_call, register_ffi_target
from txpr.primitive import PRIMITIVES, register
from txpr.text.parameters import as_parameter
from txpr.types import ArrayType

F = TypeVar("F", bound=Callable[..., Any])


@public
def tensor_type(x: Any) -> str:
    """How StableHLO spells the type of `x`, such as `tensor<2x3xf32>`."""
    return tensor(ArrayType(tuple(x.shape), as_dtype(x.dtype)))


class Primitive:
    """An operation of your own. Call it with arrays by position, and parameters by keyword.

    Every rule gets the parameters by keyword. Where the type rule gives a tuple there are several
    results, and the other rules give tuples too. A rule is needed only once something uses it.

    >>> import numpy, plax
    >>> cube = plax.extend.Primitive("cube")
    >>> _ = cube.def_type(lambda x: x)
    >>> _ = cube.def_numpy(lambda x: x**3)
    >>> _ = cube.def_jvp(lambda xs, dxs: (cube(*xs), 3 * xs[0] ** 2 * dxs[0]))
    >>> print(*plax.value_and_grad(cube)(2.0))
    8.0 12.0
    """

    @public
    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ArgumentError(f"Primitive: the name must be an identifier, got {name!r:.60}.")
        # A notebook defines it again, and tapes that hold the first must keep their meaning.
        names = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(2)))
        self.name = self.__name__ = next(
            x for x in names if x not in PRIMITIVES.complete() and x != "return"
        )
        self._primitive = UserPrimitive(self.name)
        register(self._primitive)
        LOWERING_RULES[self.name] = self._primitive.spell

    @public
    def __call__(self, /, *operands: Any, **params: Any) -> Any:
        arrays = as_arrays(operands, self.name)
        params = {key: as_parameter(f"{self.name}: {key}", value) for key, value in params.items()}
        results = apply_all(self.name, arrays, (), params)
        described = self._primitive.described([x.type for x in arrays], params)
        return tuple(results) if isinstance(described, tuple | list) else results[0]

    def __repr__(self) -> str:
        return f"Primitive({self.name!r})"

    @public
    def _define(self, name: str, rule: F) -> F:
        check_callable(rule, f"the {name} rule of {self.name}")
        self._primitive.rules[name] = rule
        return rule

    def def_type(self, rule: F) -> F:
        """`rule(*operands)` gives the result's shape and dtype from theirs, or raises."""
        return self._define("type", rule)

    def def_numpy(self, rule: F) -> F:
        """`rule(*arrays)` computes with NumPy, for small eager calls and the interpreter."""
        return self._define("NumPy", rule)

    def def_jvp(self, rule: F) -> F:
        """`rule(primals, tangents)` gives `(result, its tangent)`, for forward and reverse mode."""
        return self._define("JVP", rule)

    def def_transpose(self, rule: F) -> F:
        """`rule(cotangent, *operands)` gives a cotangent for each `Linear` operand, else None.

        It is needed only if a JVP rule applies this primitive to a tangent.
        """
        return self._define("transpose", rule)

    def def_batching(self, rule: F) -> F:
        """`rule(operands, batched)` gives the result with the batch as its first axis.

        `batched` says of each operand whether it has that axis.
        """
        return self._define("batching", rule)

    def def_stablehlo(self, rule: F, platform: str | None = None) -> F:
        """`rule(*operands)` gives StableHLO with a function `@main`, for their types."""
        self._primitive.lowerings[platform] = True, rule
        return rule

    def def_lowering(self, rule: F, platform: str | None = None) -> F:
        """`rule(*arrays)` computes with plax, for example by `ffi_call`, in compiled programs."""
        self._primitive.lowerings[platform] = False, rule
        return rule

    def def_kernel(self, handler: Any, platform: str = "cpu") -> None:
        """Compile to a native XLA FFI handler, whose attributes are the parameters."""
        target = f"plax_{self.name}"
        register_ffi_target(target, handler, platform)

        def lowering(*arrays: Any, **params: Any) -> Any:
            results = self._primitive.described([x.type for x in arrays], params)
            return ffi_call(target, results)(*arrays, **params)

        self.def_lowering(lowering, platform.lower())
