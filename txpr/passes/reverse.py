"""Reverse mode, which is no pass of its own: JVP, split off the linear part, transpose that."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from txpr.builder import Builder
from txpr.errors import DerivativeError
from txpr.lists import chosen, split_list
from txpr.memory import collector_paused
from txpr.passes.jvp import jvp
from txpr.passes.prune import prune
from txpr.passes.split import split
from txpr.passes.transpose import pull_back
from txpr.primitive import Values
from txpr.tangents import Cotangent, Linear
from txpr.tape import Tape
from txpr.types import Flags
from txpr.values import Literal, Value


class Linearized(NamedTuple):
    """A tape as a forward pass, and a linear tape that reads what that has saved."""

    # inputs -> (*outputs, *residuals)
    forward: Tape
    # (*residuals, *reread inputs, *tangents) -> the tangents of the chosen outputs
    linear: Tape
    # Which inputs the linear tape reads itself.
    reread: Flags


# Told of each forward pass, with how many of its outputs are not residuals. Once the two passes are
# on one tape, nothing there says which values the first keeps for the second.
listener: ContextVar[Callable[[Tape, int], None] | None] = ContextVar("listener", default=None)


@collector_paused()
def linearize(tape: Tape, perturbed: Flags, differentiated: Flags) -> Linearized:
    """Linearize the `differentiated` outputs of `tape` in its `perturbed` inputs."""
    both, has_tangent = jvp(tape, perturbed, differentiated)
    inputs, outputs = len(tape.inputs), len(tape.outputs)
    both = prune(both, (True,) * outputs + tuple(chosen(differentiated, has_tangent)))
    parts = split(
        both,
        (False,) * inputs + (True,) * sum(perturbed),
        (False,) * outputs + (True,) * sum(differentiated),
    )
    if any(parts.unknown_outputs[:outputs]):
        raise DerivativeError(
            f"an output of {tape.name} depends on a tangent, so reverse mode cannot compute it.\n"
            "Make the first result of each custom_jvp rule a function of its primals alone."
        )
    if (tell := listener.get()) is not None:
        tell(parts.known, outputs)
    return Linearized(parts.known, parts.unknown, parts.reread[:inputs])


def backward(linear: Tape, saved: int) -> Tape:
    """The tape `(*saved values, *cotangents) -> cotangents`, from a `Linearized.linear`."""
    with Builder(f"backward_{linear.name}") as builder:
        known = [builder.input(x.type, x.name) for x in linear.inputs[:saved]]
        cotangents = [builder.input(x.type.cotangent) for x in linear.outputs]
        return prune(builder.finish(_pull_back(linear, known, cotangents)))


@collector_paused()
def value_and_gradient(tape: Tape, perturbed: Flags) -> Tape:
    """The tape `inputs -> (*outputs, *gradients)`, for the first output, which is a scalar."""
    count = len(tape.outputs)
    forward, linear, reread = linearize(tape, perturbed, (True,) + (False,) * (count - 1))
    outputs, residuals = split_list(forward.outputs, count)
    with Builder(f"grad_{tape.name}", forward.inputs, forward.ops) as builder:
        saved = [*residuals, *chosen(forward.inputs, reread)]
        gradients = _pull_back(linear, saved, [Literal(outputs[0].type.cotangent, 1)])
        return prune(builder.finish([*outputs, *gradients]))


def _pull_back(linear: Tape, saved: Values, cotangents: Sequence[Value]) -> list[Value]:
    tangents = [Linear(x.type) for x in linear.inputs[len(saved) :]]
    results = pull_back(linear, [*saved, *tangents], [Cotangent(x) for x in cotangents])
    return [
        Literal(tangent.type.cotangent, 0) if result is None else result.settled()
        for tangent, result in zip(tangents, results[len(saved) :], strict=True)
    ]
