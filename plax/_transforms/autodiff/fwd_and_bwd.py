"""The two passes of reverse mode as two functions, for schedules such as a pipeline's."""

from collections.abc import Callable, Sequence
from typing import Any

from plax._base.tracebacks import public
from plax._staging.functions import wrapping
from plax._transforms.autodiff.argnums import Argnums
from plax._transforms.autodiff.pullback import pull_back_at
from plax._transforms.jit.jit import jit
from txpr.types import ANY


@public
def fwd_and_bwd(
    fun: Callable[..., Any],
    argnums: int | Sequence[int],
    has_aux: bool = False,
    jitted: bool = True,
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The forward and the backward pass of a function, each of which is compiled only once.

    Args:
        fun: A function of pytrees of arrays.
        argnums: The position of the argument to differentiate by, or a tuple of positions.
        has_aux: Whether `fun` returns a pair `(result, aux)`, of which `aux` is not differentiated.
        jitted: Whether the two functions are jitted.

    Returns:
        `(forward, backward)`. `forward` takes the arguments of `fun`, and gives `(result,
        residuals)`, with `aux` as a third item if `has_aux`. `backward(residuals, cotangent)` gives
        the cotangent of the argument; or a tuple of them, if `argnums` is one.

    Examples:
        >>> import plax
        >>> forward, backward = plax.fwd_and_bwd(lambda x, w: x * w, argnums=1)
        >>> y, residuals = forward(2.0, 3.0)
        >>> print(y, backward(residuals, 1.0))
        6.0 2.0
    """
    wrt = Argnums.of("fwd_and_bwd", fun, argnums, ANY)

    def forward(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        result, aux, pullback = pull_back_at(wrt.trace(fun, args, kwargs, has_aux))
        return (result, pullback, aux) if has_aux else (result, pullback)

    def backward(residuals: Callable[[Any], Any], cotangent: Any) -> Any:
        return wrt.shaped(residuals(cotangent))

    finished: Callable[..., Any] = jit if jitted else public
    return finished(wrapping(fun, forward)), finished(backward)
