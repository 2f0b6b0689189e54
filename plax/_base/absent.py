"""What to say about a name that JAX has and plax does not."""

import sys
from typing import Any

_INTERNALS = """plax.api_util plax.extend.core plax.extend.linear_util plax.interpreters.ad
    plax.interpreters.mlir plax.interpreters.partial_eval plax.interpreters.pxla
    plax.interpreters.xla""".split()
_LEFT_OUT = {
    **{
        f"plax.export.{name}": "A program has fixed sizes: export one for each."
        for name in "SymbolicScope is_symbolic_dim symbolic_args_specs symbolic_shape".split()
    },
    **{
        f"plax.device_put_{name}": "So does JAX today: stack the parts, and shard that first axis."
        for name in ("replicated", "sharded")
    },
    "plax.experimental.pallas": "Call a native kernel through plax.ffi or plax.extend.",
    "plax.experimental.jax2tf": "Export a function with plax.stablehlo.export.",
    "plax.experimental.pjit": "Use plax.jit, which takes shardings.",
    **{
        f"plax.tree_{name}": f"So does JAX today: use plax.tree.{name}."
        for name in "flatten leaves map structure transpose unflatten".split()
    },
    **{
        f"plax.numpy.{name}": "Not every jaxlib can hold it: use a dtype of 2, 4 or 8 bits."
        for name in "float6_e2m3fn float6_e3m2fn int1 uint1".split()
    },
    "plax._src": "That is private to JAX. Import the name from its public module.",
    **dict.fromkeys(_INTERNALS, "Transforms here are passes over a tape: see plax.make_tape."),
}

# The public names of JAX 0.10.2, by module. Any that ends in "_p" is one of its primitives.
_LACKING = {
    "plax": """
        array_garbage_collection_guard debug_key_reuse
        jax2tf_associative_scan_reductions lib monitoring thread_guard version""",
    "plax.debug": "DebugEffect OrderedDebugEffect",
    "plax.core": "Atom Trace max_dim min_dim",
    "plax.experimental": """
        EArray array_serialization compilation_cache cur_qdd hijax jet
        primal_tangent_dtype sparse""",
    "plax.extend": "backend mlir random source_info_util",
    "plax.ffi": """
        build_ffi_lowering_function ffi_lowering register_ffi_target_as_batch_partitionable
        register_ffi_type_id""",
    "plax.sharding": "AbstractDevice make_single_device_sharding",
}


def _explanation(module: str, name: str) -> str | None:
    if way_out := _LEFT_OUT.get(f"{module}.{name}"):
        return f"plax leaves out {name}. {way_out}"
    if name in _LACKING.get(module, "").split() or name.endswith("_p"):
        return (
            f"JAX has {module.replace('plax', 'jax', 1)}.{name}, but plax does not provide it yet."
        )
    return None


def no_attribute(module: str, name: str) -> AttributeError:
    return AttributeError(
        _explanation(module, name) or f"module {module!r} has no attribute {name!r}"
    )


def is_only_asking() -> bool:
    """Whether the finder that calls this was asked by `importlib.util.find_spec`, not by `import`.

    That caller takes None for a no, and does not expect an error.
    """
    asker = sys._getframe(2).f_back  # beyond the finder and importlib's own loop over finders
    return asker is not None and asker.f_globals.get("__name__") == "importlib.util"


class Explainer:
    """An import finder, tried last, that explains why a module of JAX is missing from plax.

    `no_attribute` is not enough, as `import` drops the message of an `AttributeError`.
    """

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> None:
        module, _, name = fullname.rpartition(".")
        if module.partition(".")[0] != "plax" or is_only_asking():
            return
        if text := _explanation(module, name):
            raise ModuleNotFoundError(text)
