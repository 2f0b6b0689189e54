"""JAX's primitives that hold jaxprs: calls, custom rules, branches and loops."""

from collections.abc import Sequence
from typing import Any, NoReturn

from plax import lax
from plax._as_jax.placeholders import refuse
from plax._as_jax.registry import EXTEND_PRIMITIVES, serve_as
from plax._as_jax.served.jaxpr import ClosedJaxpr, Jaxpr
from plax._as_jax.served.jaxpr_view import (
    as_tape,
    closed_view,
    eval_jaxpr,
    jaxpr_as_fun,
    operands_of,
    show_as,
)
from plax._as_jax.served.lax_primitives import serve_in_lax
from plax._as_jax.served.linear_util import wrap_init
from plax._as_jax.served.primitives import Builtin
from plax._core.array import Array
from plax._core.dispatch import apply_all
from txpr.lists import split_list
from txpr.tape import Op, Rule, Tape
from txpr.types import ArrayType
from txpr.values import Value


def _serve_in_extend(name: str, primitive: Builtin) -> Builtin:
    serve_as(primitive, f"{EXTEND_PRIMITIVES}.{name}_p")
    return primitive


def _region(closed: ClosedJaxpr, args: Sequence[Any], name: str) -> tuple[list[Array], Tape]:
    """The tape of `closed`, and all its operands."""
    captured, tape = as_tape(closed, name)
    return operands_of(tape.input_types, [*captured, *args], name), tape


def _jit(*args: Any, jaxpr: ClosedJaxpr, name: str = "jit", **hints: Any) -> list[Array]:
    operands, tape = _region(jaxpr, args, name)
    return apply_all("call", operands, (tape,), {})


def _jit_params(op: Op) -> dict[str, Any]:
    """Shardings are constraints inside the jaxpr, and an inner call donates nothing."""
    inputs, outputs = (None,) * len(op.operands), (None,) * len(op.results)
    return {
        "jaxpr": closed_view(op.body),
        "name": op.body.name,
        "in_shardings": inputs,
        "out_shardings": outputs,
        "donated_invars": (False,) * len(op.operands),
        "inline": False,
    }


jit_p = _serve_in_extend("jit", Builtin("jit", _jit, multiple_results=True))
show_as("call", jit_p, _jit_params)
show_as("call_as", jit_p, _jit_params)


def _call(*args: Any, subfuns: Sequence[Any] = (), call_jaxpr: Any = None, **hints: Any) -> Any:
    if subfuns:
        return subfuns[0].call_wrapped(*args)
    if isinstance(call_jaxpr, Jaxpr):
        return eval_jaxpr(call_jaxpr, (), *args)
    return jaxpr_as_fun(call_jaxpr)(*args)


for _name in ("call", "closed_call"):
    _serve_in_extend(_name, Builtin(_name, _call, multiple_results=True)).call_primitive = True


def _remat(
    *args: Any, jaxpr: Jaxpr, prevent_cse: bool, differentiated: bool, policy: Any
) -> list[Array]:
    operands, tape = _region(ClosedJaxpr(jaxpr, []), args, "checkpoint")
    params = {"saves": policy or (), "prevent_cse": prevent_cse, "recomputes": differentiated}
    return apply_all("checkpoint", operands, (tape,), params)


show_as(
    "checkpoint",
    _serve_in_extend("remat", Builtin("remat2", _remat, multiple_results=True)),
    lambda op: {
        "jaxpr": closed_view(op.body).jaxpr,
        "prevent_cse": op.params["prevent_cse"],
        "differentiated": op.params["recomputes"],
        "policy": op.params["saves"] or None,
    },
)


def _with_unused_inputs(tape: Tape, types: tuple[ArrayType, ...]) -> Tape:
    return Tape(tape.name, [*map(Value, types), *tape.inputs], tape.ops, tape.outputs)


def _custom_jvp(
    *args: Any, call_jaxpr: ClosedJaxpr, jvp_jaxpr_fun: Rule, num_consts: int, **hints: Any
) -> list[Array]:
    operands, tape = _region(call_jaxpr, args, "custom_jvp_call")
    added, rule = tape.input_types[: len(operands) - len(args)], jvp_jaxpr_fun
    if added:
        rule = rule.transformed(_with_unused_inputs, added)
    return apply_all("custom_jvp", operands, (tape, rule), {"captured": len(added) + num_consts})


class _CustomJvpCall(Builtin):
    def get_bind_params(self, params: dict[str, Any]) -> dict[str, Any]:
        """Interpreters that drop the rule call the first of the `subfuns`."""
        return {**params, "subfuns": (wrap_init(jaxpr_as_fun(params["call_jaxpr"])),)}


custom_jvp_call_p = _CustomJvpCall("custom_jvp_call", _custom_jvp, multiple_results=True)
serve_as(custom_jvp_call_p, "jax.custom_derivatives.custom_jvp_call_p")
show_as(
    "custom_jvp",
    _serve_in_extend("custom_jvp_call", custom_jvp_call_p),
    lambda op: {
        "call_jaxpr": closed_view(op.body),
        "jvp_jaxpr_fun": op.regions[1],
        "num_consts": op.params["captured"],
        "symbolic_zeros": False,
    },
)


def _custom_vjp(*args: Any, **params: Any) -> NoReturn:
    """On a tape a `custom_vjp` is a `custom_jvp`, so no equation has this primitive."""
    refuse("binding custom_vjp_call_p")


_serve_in_extend("custom_vjp_call", Builtin("custom_vjp_call", _custom_vjp, multiple_results=True))


def _cond(index: Any, *args: Any, branches: Sequence[ClosedJaxpr]) -> Any:
    return lax.switch(index, list(map(jaxpr_as_fun, branches)), *args)


show_as(
    "cond",
    serve_in_lax(Builtin("cond", _cond, multiple_results=True)),
    lambda op: {"branches": tuple(map(closed_view, op.tapes))},
)


def _scan(
    *args: Any, jaxpr: ClosedJaxpr, num_consts: int, num_carry: int, **how: Any
) -> list[Array]:
    consts, init, xs = split_list(args, num_consts, num_carry)

    def body(carry: list[Array], row: list[Array]) -> tuple[list[Array], list[Array]]:
        results = jaxpr_as_fun(jaxpr)(*consts, *carry, *row)
        return results[:num_carry], results[num_carry:]

    carry, ys = lax.scan(body, list(init), list(xs), **how)
    return [*carry, *ys]


show_as(
    "scan",
    serve_in_lax(Builtin("scan", _scan, multiple_results=True)),
    lambda op: {
        "jaxpr": closed_view(op.body),
        "num_consts": op.params["shared"],
        "num_carry": op.params["carried"],
        **{name: op.params[name] for name in ("length", "reverse", "unroll")},
    },
)


def _while(
    *args: Any,
    cond_jaxpr: ClosedJaxpr,
    cond_nconsts: int,
    body_jaxpr: ClosedJaxpr,
    body_nconsts: int,
    max_steps: int | None = None,
) -> Any:
    for_cond, for_body, init = split_list(args, cond_nconsts, body_nconsts)
    return lax.while_loop(
        lambda carry: jaxpr_as_fun(cond_jaxpr)(*for_cond, *carry)[0],
        lambda carry: jaxpr_as_fun(body_jaxpr)(*for_body, *carry),
        list(init),
        max_steps,
    )


def _while_params(op: Op) -> dict[str, Any]:
    """plax's loop carries its condition first, so the `cond_jaxpr` has only to read that."""
    carry, limit = [Value(x.type) for x in op.results], op.params["max_steps"]
    return {
        "cond_jaxpr": closed_view(Tape("condition", carry, (), carry[:1])),
        "cond_nconsts": 0,
        "body_jaxpr": closed_view(op.body),
        "body_nconsts": op.params["shared"],
        **({} if limit is None else {"max_steps": limit}),
    }


show_as("while", serve_in_lax(Builtin("while", _while, multiple_results=True)), _while_params)
