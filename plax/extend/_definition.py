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
from plax.extend._rules import Lowering, UserPrimitive
from plax.ffi import ffi_call, register_ffi_target
from txpr.primitive import PRIMITIVES, register
from txpr.text.parameters import as_parameter
from txpr.types import ArrayType

F = TypeVar("F", bound=Callable[..., Any])


@public
def tensor_type(x: Any) -> str:
    """The StableHLO type of an array, for the text of a `def_stablehlo` rule.

    Args:
        x: Anything with a `shape` and a `dtype`, such as an operand of that rule.

    Returns:
        Text such as `tensor<2x3xf32>`.
    """
    return tensor(ArrayType(tuple(x.shape), as_dtype(x.dtype)))


class Primitive:
    """An operation of your own. Call it with arrays by position, and parameters by keyword.

    Its `def_` methods give it rules, and each rule gets the parameters by keyword. A parameter is a
    real number, a string, a dtype, None or a tuple of those. If the type rule gives a tuple there
    are several results, and the other rules give tuples too. A rule is needed only once something
    uses it, and `MissingRuleError` then names it.

    Args:
        name: An identifier for tapes and errors. If it is taken, `_2`, `_3` and so on is added.

    Examples:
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
        LOWERING_RULES[self.name] = self._primitive.lower

    @public
    def __call__(self, /, *operands: Any, **params: Any) -> Any:
        arrays = as_arrays(operands, self.name)
        params = {key: as_parameter(f"{self.name}: {key}", value) for key, value in params.items()}
        results = apply_all(self.name, arrays, (), params)
        described = self._primitive.run_type_rule([x.type for x in arrays], params)
        return tuple(results) if isinstance(described, tuple | list) else results[0]

    def __repr__(self) -> str:
        return f"Primitive({self.name!r})"

    @public
    def _define(self, name: str, rule: F) -> F:
        check_callable(rule, f"the {name} rule of {self.name}")
        self._primitive.rules[name] = rule
        return rule

    def def_type(self, rule: F) -> F:
        """Set the rule for the shape and dtype of the result, which every call needs.

        Args:
            rule: `rule(*operands, **params)` gets the `shape` and `dtype` of each operand. It
                returns a `ShapeDtypeStruct` or a tuple of them, or raises to refuse the call.

        Returns:
            `rule`, so that this can be a decorator.
        """
        return self._define("type", rule)

    def def_numpy(self, rule: F) -> F:
        """Set the rule that computes with NumPy, for small eager calls and for `txpr.interpret`.

        Args:
            rule: `rule(*arrays, **params)` gets copies of the operands as NumPy arrays, and returns
                a result of the type that the type rule gives.

        Returns:
            `rule`, so that this can be a decorator.
        """
        return self._define("NumPy", rule)

    def def_jvp(self, rule: F) -> F:
        """Set the rule for derivatives. Reverse mode is derived from it too.

        Args:
            rule: `rule(primals, tangents, **params)` gets two tuples of arrays, and returns
                `(result, tangent)`, computed with plax and linear in `tangents`. An operand that is
                held fixed has a tangent of zeros.

        Returns:
            `rule`, so that this can be a decorator.
        """
        return self._define("JVP", rule)

    def def_transpose(self, rule: F) -> F:
        """Set the rule that reverse mode needs if a JVP rule applies this primitive to a tangent.

        Args:
            rule: `rule(cotangent, *operands, **params)` gets a `Linear` in place of each operand in
                which the call is linear. It returns a cotangent for each of those, and None for
                each other operand.

        Returns:
            `rule`, so that this can be a decorator.
        """
        return self._define("transpose", rule)

    def def_batching(self, rule: F) -> F:
        """Set the rule for `vmap`.

        Args:
            rule: `rule(operands, batched, **params)` gets the arrays, and for each a bool that says
                whether its first axis is the batch. It returns the result with the batch first,
                or in an `Unbatched` if it is the same for the whole batch.

        Returns:
            `rule`, so that this can be a decorator.
        """
        return self._define("batching", rule)

    def def_stablehlo(self, rule: F, platform: str | None = None) -> F:
        """Set a lowering rule that writes StableHLO text.

        Args:
            rule: `rule(*operands, **params)` gets the `shape` and `dtype` of each operand, and
                returns text with a function `@main` of those types. See `tensor_type`.
            platform: The platform that it is for, such as "cpu". None is for any that has no rule
                of its own.

        Returns:
            `rule`, so that this can be a decorator.
        """
        self._primitive.lowerings[platform] = Lowering(rule, gives_text=True)
        return rule

    def def_lowering(self, rule: F, platform: str | None = None) -> F:
        """Set a lowering rule that computes with plax, for example by `ffi_call`.

        Args:
            rule: `rule(*arrays, **params)` returns the result. It is traced only when compiling, so
                it is never differentiated or batched.
            platform: The platform that it is for, such as "cpu". None is for any that has no rule
                of its own.

        Returns:
            `rule`, so that this can be a decorator.
        """
        self._primitive.lowerings[platform] = Lowering(rule, gives_text=False)
        return rule

    def def_kernel(self, handler: Any, platform: str = "cpu") -> None:
        """Lower this primitive to a call of a native kernel, whose attributes are the parameters.

        Args:
            handler: An XLA FFI handler, as for `ffi.register_ffi_target`.
            platform: Where the kernel runs, such as "cpu" or "cuda".
        """
        target = f"plax_{self.name}"
        register_ffi_target(target, handler, platform)

        def lowering(*arrays: Any, **params: Any) -> Any:
            results = self._primitive.run_type_rule([x.type for x in arrays], params)
            return ffi_call(target, results)(*arrays, **params)

        self.def_lowering(lowering, platform.lower())
