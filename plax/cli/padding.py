"""The stage `pad`, of a function whose axes vary."""

import ast

from plax._core.array import from_fixed
from plax._core.program_mesh import sharding_on_mesh
from plax._staging.signature import Signature
from plax._transforms.jit.dynamic.axes import VaryingAxes, varying_axes
from plax._transforms.jit.dynamic.buckets import Buckets
from plax._transforms.jit.dynamic.cache import DynamicCache
from plax._transforms.jit.dynamic.programs import loop_tuning, shard_counts
from plax._transforms.jit.dynamic.remarks import refusal
from plax._transforms.jit.jit import Jitted
from plax.cli.errors import UsageError
from plax.cli.inputs import described
from plax.cli.program import Program
from txpr.axes import CannotPadError
from txpr.passes.pad.capacities import InputAxes
from txpr.passes.pad.series import TapeSeries
from txpr.types import Axes

STAGE = "pad"


def add_padding(program: Program, jitted: Jitted | None, flag: str | None) -> str:
    """Add the stage if the `flag` or the `jitted` target names axes, or else say why not."""
    cache = jitted._cache if jitted and isinstance(jitted._cache, DynamicCache) else None
    if flag is None and cache is None:
        return "the function has no dynamic_axes; name some, as in --dynamic-axes None,1"
    varying = _varying(program, cache.axes if cache and flag is None else _parsed(flag or ""))
    if not any(varying):
        return "no axis is known to vary; name some, as in --dynamic-axes None,1"
    series = TapeSeries((cache.buckets if cache else Buckets()).for_sizes)
    arrays, tuning = program.call.arrays(), loop_tuning(program.target)
    try:
        tape, extras, _ = series.pad(
            program.as_written(), InputAxes(varying), shard_counts(arrays), tuning
        )
    except CannotPadError as error:
        return f"{refusal(error)}, so the function compiles for each shape"
    shardings = map(sharding_on_mesh, [*arrays, *map(from_fixed, extras)])
    program.add_step(STAGE, tape, tuple(map(described, tape.input_types, shardings)))
    return ""


def _parsed(flag: str) -> VaryingAxes:
    try:
        return varying_axes(ast.literal_eval(flag))
    except (ValueError, SyntaxError):
        raise UsageError(
            f"--dynamic-axes takes an entry for each argument, as in None,1 or None,(0,1), "
            f"got {flag!r}."
        ) from None


def _varying(program: Program, axes: VaryingAxes) -> list[Axes]:
    """The `axes` of the function as it is written, in the arguments of its last transform."""
    function, args = program.steps["traced"].call
    call = Signature("jit", function, None, args, {}, is_abstract=True)
    own = [
        [axis - x.ndim for axis in chosen]
        for x, chosen in zip(call.arrays, axes.of(call), strict=True)
    ]
    own = [[] for _ in program.traced().contents] + own
    # A transform may add arguments after these, and axes before theirs.
    return [
        tuple(x.ndim + axis for axis in own[i]) if i < len(own) else ()
        for i, x in enumerate(program.call.arrays())
    ]
