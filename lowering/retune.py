"""Rewriting a module that JAX has made for one CPU device, so that JAX can still call it.

The module is imported as a tape, and goes through the pipeline. Its entry function keeps its
types and their attributes, which tell XLA what is donated and how each array lies in memory.
"""

from typing import Any

from lowering.emit.module import emit
from lowering.emit.syntax import commas, string
from lowering.errors import StableHLOError
from lowering.importer import import_module
from lowering.importer.reader import Operation
from lowering.importer.verbatim import verbatim
from lowering.pipeline import prepare
from lowering.target import target_for
from txpr.errors import ArgumentError
from txpr.memory import collector_paused
from txpr.primitive import Values
from txpr.values import Value

_CALLBACK = "xla_ffi_python_cpu_callback"
_DONATIONS = ("tf.aliasing_output", "jax.buffer_donor")
# On one device a sharding says nothing. The name of a result would only split the cache.
_NEEDLESS_ATTRIBUTES = ("sdy.sharding", "mhlo.sharding", "jax.result_info")


def name_of(module: Any) -> str:
    return str(module.operation.attributes["sym_name"].value)


@collector_paused()
def retuned_text(module: Any, tuned: bool) -> str:
    """StableHLO that computes what `module` does. Raises a `StableHLOError` if plax cannot say."""
    main = next(
        op.operation
        for op in module.body.operations
        if op.operation.name == "func.func" and op.attributes["sym_name"].value == "main"
    )
    entry = _entry_function(main, "retuned")
    calls = {_CALLBACK: _callback, "annotate_device_placement": _move_between_memories}
    tape = prepare(import_module(module, calls=calls), target_for("cpu"), tuned)
    emitted = emit(tape, "cpu", _donated(main), holds_constants=True)
    if emitted.callbacks:
        raise StableHLOError("plax would call back to Python, where JAX does not.")
    functions = emitted.text.partition("\n")[2].replace("public @main(", "private @retuned(", 1)
    return f"module @{string(name_of(module))} {{\n{entry}\n{functions}"


def _donated(main: Any) -> tuple[int, ...]:
    """The arguments that JAX donates. `emit` pairs them with results as JAX does, in order."""
    arguments = main.attributes["arg_attrs"] if "arg_attrs" in main.attributes else ()  # noqa: SIM401
    return tuple(i for i, own in enumerate(arguments) if any(x.name in _DONATIONS for x in own))


def _entry_function(main: Any, callee: str) -> str:
    """A function with the signature of `main`, which only calls `callee`."""
    signature = main.attributes["function_type"].value
    inputs, results = list(map(str, signature.inputs)), list(map(str, signature.results))
    if any("token" in type for type in (*inputs, *results)):
        raise StableHLOError("it has ordered effects, whose tokens a tape does not keep.")
    arguments = [f"%argument{i}" for i in range(len(inputs))]
    values = [f"%result{i}" for i in range(len(results))]
    parameters = map("{}: {}".format, arguments, _with_attributes(main, "arg_attrs", inputs))
    call = f"call @{callee}({commas(arguments)}) : ({commas(inputs)}) -> ({commas(results)})"
    lines = [
        f"  func.func public @main({commas(parameters)}) "
        f"-> ({commas(_with_attributes(main, 'res_attrs', results))}) {{",
        f"    {commas(values)} = {call}" if values else f"    {call}",
        f"    return {commas(values)} : {commas(results)}" if values else "    return",
        "  }",
    ]
    return "\n".join(lines)


def _with_attributes(main: Any, role: str, types: list[str]) -> list[str]:
    """`types`, each followed by the attributes that `main` gives it under the name `role`."""
    if role not in main.attributes:
        return types
    declarations = []
    for type, attributes in zip(types, main.attributes[role], strict=True):
        kept = {x.name: str(x.attr) for x in attributes if x.name not in _NEEDLESS_ATTRIBUTES}
        if kept.get("mhlo.memory_kind", '"device"') != '"device"':
            raise StableHLOError(f"it has an array in the memory {kept['mhlo.memory_kind']}.")
        declarations.append(f"{type} {{{commas(f'{x} = {text}' for x, text in kept.items())}}}")
    return declarations


def _callback(op: Operation, *operands: Value) -> Values:
    """It names its Python function by a position in JAX's list, which XLA is given unchanged.

    Even a pure one may raise. So the tape has it as an effect, which no rewrite moves or drops.
    """
    if any(not op.reader.arrays_in(x.type) for x in (*op.mlir.operands, *op.mlir.results)):
        raise ArgumentError("a callback takes a token, which a tape does not keep.")
    return verbatim(op, operands, _CALLBACK, has_effect=True)


def _move_between_memories(op: Operation, *operands: Value) -> Values:
    raise ArgumentError("it moves an array to another memory.")
