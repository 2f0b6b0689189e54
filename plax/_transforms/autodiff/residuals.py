"""Showing what reverse mode keeps for the backward pass."""

from collections.abc import Callable
from typing import Any

from plax._base.tracebacks import public
from plax._staging.functions import check_callable
from plax._staging.signature import Signature
from txpr.lists import chosen
from txpr.passes.inline import without_calls
from txpr.passes.reverse import linearize
from txpr.values import Fixed


@public
def print_saved_residuals(f: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    """Print each value that the gradient of a function keeps for its backward pass.

    It shows what a `checkpoint` and its policy do, before the compiler has had its say.

    Args:
        f: The function, which is traced and not run.
        *args, **kwargs: Its arguments, by all of which it is differentiated. A `ShapeDtypeStruct`
            may stand for an array.

    Examples:
        >>> import plax, plax.numpy as np
        >>> plax.ad_checkpoint.print_saved_residuals(lambda x, y: np.exp(x) * y, 1.0, 2.0)
        f32[] from the argument y
        f32[] output of exp from ...
    """
    check_callable(f, "print_saved_residuals")
    traced = Signature("print_saved_residuals", f, None, args, kwargs, is_abstract=True).trace()
    tape = traced.tape
    perturbed = [x.type.is_inexact and i >= len(traced.captured) for i, x in enumerate(tape.inputs)]
    parts = linearize(tape, tuple(perturbed), tuple(x.is_inexact for x in tape.output_types))
    forward = without_calls(parts.forward)
    makers = {x: op for op in forward.ops for x in op.results}
    saved = [*chosen(forward.inputs, parts.reread), *forward.outputs[len(tape.outputs) :]]
    for x in dict.fromkeys(saved):
        if (op := makers.get(x)) is not None:
            what = f"named {op.params['label']!r}" if op.name == "name" else f"output of {op.name}"
            print(f"{x.type} {what} from {op.source}")
        elif not isinstance(x, Fixed):
            print(f"{x.type} from the argument {x.name}")
