"""jaxlib's pytrees, in a registry of our own so that jax's is left alone."""

from typing import Any

from lowering.runtime.versions import core

registry: Any = core.pytree.PyTreeRegistry()

PyTreeDef: Any = core.pytree.PyTreeDef
DictKey: Any = core.pytree.DictKey
FlattenedIndexKey: Any = core.pytree.FlattenedIndexKey
GetAttrKey: Any = core.pytree.GetAttrKey
SequenceKey: Any = core.pytree.SequenceKey
