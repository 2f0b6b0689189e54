"""The forward rule of a `custom_vjp`, which gives way to its function if no residual is used."""

from txpr.builder import bind_all
from txpr.errors import ShapeError
from txpr.passes.retype import retype
from txpr.primitive import Expected, Retyped, Types, Values, primitive
from txpr.primitives.regions.call import Wrapper, call_op, check_takes
from txpr.tape import Op, Tape
from txpr.types import Flags


@primitive("forward_rule")
class ForwardRule(Wrapper):
    """A call of the first region, whose results are those of the second and then residuals.

    Pruning drops the work for unused residuals by itself, unless that is inside a kernel or a
    callback. The second region, the function without its rule, then has a cheaper one.
    """

    def infer_types(self, types: Types, regions: tuple[Tape, Tape]) -> Types:  # type: ignore[override]
        rule, function = regions
        for tape in regions:
            check_takes(self.name, tape, types)
        first = rule.output_types[: len(function.outputs)]
        if [x.plain for x in first] != [x.plain for x in function.output_types]:
            raise ShapeError(f"{self.name}: {rule.name} must first give what {function.name} does.")
        return rule.output_types

    def again(self, op: Op, body: Tape, operands: Values) -> Values:
        return bind_all("call", operands, (body,))

    def retype_op(self, op: Op, expected: Expected) -> Retyped:
        types, (rule, function) = [x.type for x in op.operands], op.tapes
        rule = retype(rule, types)
        function = retype(function, types, rule.output_types[: len(function.outputs)])
        return Retyped(op._replace(regions=(rule, function)), types)

    def prune_op(self, op: Op, used: Flags) -> Op:
        function = op.tapes[1]
        count = len(function.outputs)
        if any(used[count:]):
            return op
        call = call_op(function, op.operands, op.results[:count], op.source)
        return call.primitive.prune_op(call, used[:count])
