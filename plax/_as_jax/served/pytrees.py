"""The private names of JAX's pytrees."""

from lowering.runtime.pytrees import registry
from plax import flatten_util, tree_util
from plax._as_jax.placeholders import serve_placeholders
from plax._as_jax.registry import serve_as


class _NodeTypes:
    """Answers `cls in _registry`: whether instances of `cls` are nodes of pytrees."""

    def __contains__(self, cls: type) -> bool:
        return cls in (tuple, list, dict, type(None)) or bool(registry.is_node(cls))


serve_as(_NodeTypes(), "jax._src.tree_util._registry")
serve_as(tree_util.flatten_one_level, "jax._src.tree_util.flatten_one_level")
serve_as(flatten_util.ravel_pytree, "jax._src.flatten_util.ravel_pytree")
serve_placeholders("jax._src.tree_util", "prefix_errors")
