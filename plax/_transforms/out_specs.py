"""Checking that the results of a `shard_map` lie on its devices as `out_specs` says."""

from collections.abc import Sequence

from lowering.runtime.pytrees import registry
from lowering.runtime.sharding import NamedSharding
from plax._staging.functions import leaf_names
from plax._staging.traced import Traced
from plax.errors import ShardingError, ShardingTypeError
from txpr.builder import bind, plain_types
from txpr.mesh import MeshAxes
from txpr.passes.retype import retype, with_shardings, without_axes
from txpr.passes.rewrite import rewrite
from txpr.primitive import Producers, Values
from txpr.primitives.regions.shard_map import varying_by
from txpr.sharding import AxisSet, names_of
from txpr.tape import Op, Tape
from txpr.types import ArrayType


def _by_values(tape: Tape) -> Tape:
    """`tape` without its casts, and with each gathered value cast to be the same on all devices."""

    def rule(op: Op, operands: Values, producer: Producers) -> Values | None:
        if op.name == "pcast" and op.params["to"] != "same":
            return operands
        if op.name == "all_gather" and op.params["groups"] is None:
            gathered = bind(op.name, *operands, **op.params)
            return [bind("pcast", gathered, axes=op.params["axes"], to="same")]
        return None

    return rewrite(tape, rule, _by_values)


def _truly_varying(tape: Tape, manual: MeshAxes) -> list[AxisSet]:
    """Along which axes each output may differ. A gathered or cast one only counts as varying."""
    inputs = [x.with_sharding(x.sharding.without(x.sharding.reduced)) for x in tape.input_types]
    with plain_types():
        bare = _by_values(without_axes(tape, frozenset(manual)))
    return [x.sharding.varying for x in retype(with_shardings(bare), inputs).output_types]


def check_results(traced: Traced, outs: Sequence[NamedSharding], manual: MeshAxes) -> None:
    """Raise unless each output lies along the `manual` axes as its spec says."""
    tape, exact = traced.tape, None
    tree = traced.outputs.assemble(list(traced.result_types))
    pairs = zip(leaf_names([("result", tree)]), registry.flatten(tree)[0], strict=True)
    typed = [(name, type) for name, type in pairs if isinstance(type, ArrayType)]
    typed += [(f"the reference to {type.plain}", type) for type in tape.output_types[len(typed) :]]
    for position, ((name, type), out) in enumerate(zip(typed, outs, strict=True)):
        role = "out_specs" if position < len(traced.outputs.weak) else "in_specs"
        subject, own = f"shard_map: {role} says that {name} of {tape.name} is", type.sharding
        if same := out.in_type.unreduced - own.varying:
            raise ShardingTypeError(
                f"{subject} unreduced along {sorted(names_of(same))}, but it is the same on all "
                "devices there.\nLeave that out, or use lax.pcast if the copies are to be added."
            )
        spare = set(manual) - varying_by(out.dims, manual) - out.in_type.unreduced
        if spare & own.varying:
            exact = exact or _truly_varying(tape, manual)
            if differing := spare & exact[position]:
                raise ShardingError(
                    f"{subject} replicated along {sorted(names_of(differing))}, but it may differ "
                    "there.\nReduce it with psum or pmean, name that axis in its spec, or pass "
                    "check_vma=False."
                )
