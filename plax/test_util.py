"""Checking derivatives against finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from ml_dtypes import finfo

from plax._base.absent import no_attribute
from plax._base.tracebacks import public
from plax._core.array import Array, from_host
from plax._core.coercion import as_arrays
from plax._core.dtypes import float0
from plax._staging.traced import is_float0
from plax._transforms.autodiff.grad import jvp, vjp
from plax.errors import ArgumentError
from plax.tree_util import tree_flatten, tree_leaves, tree_map
from txpr.types import NDArray, real_dtype

__all__ = ["check_grads", "check_jvp", "check_vjp"]

# The step of a finite difference and the error that it leaves, by the size of a float in bytes.
_STEPS = {1: 0.25, 2: 5e-2, 4: 2e-3, 8: 1e-5}
_TOLERANCES = {1: 0.5, 2: 0.1, 4: 2e-3, 8: 1e-5}


def _as_arrays(tree: Any) -> Any:
    leaves, structure = tree_flatten(tree)
    return structure.unflatten(as_arrays(leaves, "check_grads"))


def _inexact(tree: Any) -> list[Array]:
    """The floating leaves of `tree`, which a rule of the user's may have computed with NumPy."""
    leaves = [x for x in tree_leaves(tree) if not is_float0(x)]
    return [x for x in as_arrays(leaves, "check_grads") if x.type.is_inexact]


def _in_double(x: Array) -> NDArray:
    return np.asarray(x).astype(np.complex128 if x.type.kind == "c" else np.float64)


class _Checker:
    def __init__(self, atol: float | None, rtol: float | None, eps: float | None) -> None:
        self._atol, self._rtol, self._eps = atol, rtol, eps
        self._generator = np.random.default_rng(0)

    def _random_like(self, tree: Any) -> Any:
        def one(x: Array) -> Any:
            if not x.type.is_inexact:
                return np.zeros(x.shape, float0)
            real, imaginary = self._generator.standard_normal((2, *x.shape))
            values = real + 1j * imaginary if x.type.kind == "c" else real
            return from_host(np.asarray(values).astype(x.dtype))

        return tree_map(one, tree)

    def check(
        self,
        f: Callable[..., Any],
        args: Any,
        modes: Sequence[str],
        order: int,
        title: str,
        rule: Callable[..., Any] | None = None,
    ) -> None:
        """Test `f` in each of `modes`. A `rule` stands for its `jvp` or its `vjp`."""
        result = _as_arrays(f(*args))
        width = min((real_dtype(x.dtype).itemsize for x in _inexact((args, result))), default=8)
        step = self._eps or _STEPS[width]
        atol, rtol = (_TOLERANCES[width] if x is None else x for x in (self._atol, self._rtol))

        # Along a direction where `f` happens to be flat only rounding shows, so take the steeper.
        directions = (self._random_like(args) for _ in range(2))
        direction, slopes = max(
            ((d, _finite_differences(f, args, d, step)) for d in directions),
            key=lambda pair: _norm(pair[1]),
        )

        # The error in a finite difference that comes from rounding the function's values.
        noise = max(
            (
                np.abs(_in_double(y)).max(initial=0) * float(finfo(y.dtype).eps) / step
                for y in _inexact(result)
            ),
            default=0,
        )

        def compare(got: Any, wanted: Any, size: float, subject: str) -> None:
            message = f"{subject} differs from finite differences"
            np.testing.assert_allclose(
                got, wanted, rtol, atol * max(size, 1) + noise, False, message
            )

        def check_result(got: Any) -> None:
            for ours, wanted in zip(_inexact(_as_arrays(got)), _inexact(result), strict=True):
                message = f"the rule's result differs from that of {title}"
                np.testing.assert_allclose(
                    _in_double(ours), _in_double(wanted), rtol, atol, True, message
                )

        if "fwd" in modes:
            value, tangents = rule(args, direction) if rule else jvp(f, args, direction)
            if rule:
                check_result(value)
            for tangent, slope in zip(_inexact(tangents), slopes, strict=True):
                compare(
                    _in_double(tangent), slope, np.abs(slope).max(initial=0), f"the jvp of {title}"
                )
            if order > 1:
                forward = lambda *x: _inexact(jvp(f, x, direction)[1])  # noqa: E731
                self.check(forward, args, modes, order - 1, f"the jvp of {title}")
        if "rev" in modes:
            # Weights that happen to be orthogonal to the slopes would pass a gradient of zero.
            draws = (self._random_like(result) for _ in range(4))
            weights = max(draws, key=lambda drawn: abs(_inner(slopes, drawn)))

            def backward(*x: Any) -> list[Array]:
                value, pullback = rule(*x) if rule else vjp(f, *x)
                if rule:
                    check_result(value)
                return _inexact(pullback(weights))

            got = _inner(list(map(_in_double, backward(*args))), direction)
            # The norm is what a projection on random weights usually comes to.
            compare(got, _inner(slopes, weights), _norm(slopes), f"the vjp of {title}")
            if order > 1:
                self.check(backward, args, modes, order - 1, f"the vjp of {title}")


def _finite_differences(
    f: Callable[..., Any], args: Any, direction: Any, step: float
) -> list[NDArray]:
    """The central difference of each floating result of `f`, along `direction`."""

    def at(shift: float) -> list[Array]:
        moved = tree_map(lambda x, d: x + shift * d if type(d) is Array else x, args, direction)
        return _inexact(_as_arrays(f(*moved)))

    pairs = zip(at(step), at(-step), strict=True)
    return [(_in_double(ahead) - _in_double(behind)) / (2 * step) for ahead, behind in pairs]


def _norm(arrays: Sequence[NDArray]) -> float:
    return float(np.sqrt(sum(np.sum(np.abs(x) ** 2) for x in arrays)))


def _inner(arrays: Sequence[NDArray], tree: Any) -> float:
    """The real part of the inner product of `arrays` with the floating leaves of `tree`."""
    return float(
        sum(np.sum(x * _in_double(y)).real for x, y in zip(arrays, _inexact(tree), strict=True))
    )


@public
def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Test the derivatives of a function against finite differences, as for a custom rule.

    The test is along seeded random directions, so it gives the same answer each time. It is
    sharpest in float64.

    Args:
        f: A function of pytrees, with any pytree as its result. Integers are held fixed.
        args: A tuple of the arguments at which to test it.
        order: The highest order of derivative to test, at least 1.
        modes: "fwd" tests `jvp`, and "rev" tests `vjp`. Higher orders try every mixture of them.
        atol, rtol: The absolute and relative tolerances. The defaults suit the narrowest dtype:
            2e-3 for float32 and 1e-5 for float64. `atol` is scaled up for derivatives above 1.
        eps: The step of the central differences, with the same defaults for those two dtypes.

    Raises:
        AssertionError: If a derivative differs. The message says which.

    Examples:
        >>> import plax
        >>> plax.test_util.check_grads(plax.numpy.tanh, (0.5,), order=2)
    """
    modes = [modes] if isinstance(modes, str) else modes
    if not modes or not set(modes) <= {"fwd", "rev"} or order < 1:
        raise ArgumentError(
            f'check_grads: needs modes among "fwd" and "rev" and a positive order, '
            f"got {modes} and {order}."
        )
    _Checker(atol, rtol, eps).check(f, _as_arrays(tuple(args)), modes, order, "f")


@public
def check_jvp(
    f: Callable[..., Any],
    f_jvp: Callable[..., Any],
    args: Sequence[Any],
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
    err_msg: str = "",
) -> None:
    """Test a forward derivative that is written by hand against finite differences.

    Args:
        f: A function of pytrees.
        f_jvp: From `(primals, tangents)` to the result and its tangent, as `jvp` gives them.
        args: A tuple of the arguments at which to test it.
        atol, rtol, eps: As for `check_grads`.
        err_msg: What to call `f` in the error.

    Raises:
        AssertionError: If the result or the derivative differs.
    """
    checker = _Checker(atol, rtol, eps)
    checker.check(f, _as_arrays(tuple(args)), ["fwd"], 1, err_msg or "f", f_jvp)


@public
def check_vjp(
    f: Callable[..., Any],
    f_vjp: Callable[..., Any],
    args: Sequence[Any],
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
    err_msg: str = "",
) -> None:
    """Test a reverse derivative that is written by hand against finite differences.

    Args:
        f: A function of pytrees.
        f_vjp: From the arguments to the result and its pullback, as `vjp` gives them.
        args: A tuple of the arguments at which to test it.
        atol, rtol, eps: As for `check_grads`.
        err_msg: What to call `f` in the error.

    Raises:
        AssertionError: If the result or the derivative differs.
    """
    checker = _Checker(atol, rtol, eps)
    checker.check(f, _as_arrays(tuple(args)), ["rev"], 1, err_msg or "f", f_vjp)


def __getattr__(name: str) -> Any:
    raise no_attribute(__name__, name)
