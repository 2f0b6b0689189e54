"""jaxlib's pytrees, in a registry of our own so that jax's is left alone."""

from typing import Any

from lowering.runtime.bindings.versions import core

registry: Any = core.pytree.PyTreeRegistry()
# A pickled structure refers to its registry by name.
registry.__module__, registry.__name__ = __name__, "registry"

PyTreeDef: Any = core.pytree.PyTreeDef
DictKey: Any = core.pytree.DictKey
FlattenedIndexKey: Any = core.pytree.FlattenedIndexKey
GetAttrKey: Any = core.pytree.GetAttrKey
SequenceKey: Any = core.pytree.SequenceKey
