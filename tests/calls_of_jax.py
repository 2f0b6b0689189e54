"""Reading a module's custom calls, to compare them with those that JAX emits."""

import json

import jax

from lowering.importer.attributes import texts
from lowering.runtime.bindings import mlir

# JAX states these on one device too, and the version of the interface in another way.
OF_A_MESH = {"sdy.sharding_rule", "mhlo.frontend_attributes"}
DEFAULTS = {
    "api_version": "1 : i32",
    "backend_config": '""',
    "called_computations": "[]",
    "has_side_effect": "false",
    "output_operand_aliases": "[]",
}


def without_defaults(message):
    """A protocol buffer in JSON, less the fields that say nothing."""
    if not isinstance(message, dict):
        return message
    defaults = (0, "0", [], "PRIMITIVE_TYPE_INVALID")
    return {
        name: without_defaults(x)
        for name, x in message.items()
        # This one is a message of its own, and those are the entries of a map.
        if x not in defaults or name == "workspace_size" or name.isdigit()
    }


def custom_calls(text, left_out=OF_A_MESH):
    """For each distinct call, its operands' types, its results' types and its attributes."""
    from jaxlib.mlir import ir

    found = []

    def visit(op):
        if op.name == "stablehlo.custom_call":
            attributes = DEFAULTS | texts(op.attributes)
            if attributes["api_version"] == "4 : i32":
                attributes["mhlo.backend_config"] = attributes["backend_config"]
                attributes |= {x: DEFAULTS[x] for x in ("api_version", "backend_config")}
            attributes["called_computations"] = attributes["called_computations"].count("@")
            if "cudnn" in attributes["call_target_name"]:
                description = json.loads(op.attributes["backend_config"].value)
                attributes["backend_config"] = without_defaults(description)
            kept = {name: x for name, x in attributes.items() if name not in left_out}
            call = [str(x.type) for x in op.operands], [str(x.type) for x in op.results], kept
            if call not in found:
                found.append(call)
        return ir.WalkResult.ADVANCE

    mlir.parse(text).operation.walk(visit)
    return found


def text_of_jax(platform, function, *arrays):
    with jax.enable_x64():
        traced = jax.jit(function, keep_unused=True).trace(*arrays)
        return traced.lower(lowering_platforms=(platform,)).as_text()
