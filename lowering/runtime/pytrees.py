"""jaxlib's pytrees, in a registry of our own so that jax's is left alone."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from lowering.runtime.bindings.versions import core

if TYPE_CHECKING:  # jaxlib comes without types

    class PyTreeDef:
        num_leaves: int
        num_nodes: int

        def children(self) -> list["PyTreeDef"]: ...
        def compose(self, inner: "PyTreeDef", /) -> "PyTreeDef": ...
        def flatten_up_to(self, tree: object) -> list[Any]: ...
        def node_data(self) -> tuple[type, Any] | None: ...
        def unflatten(self, leaves: Iterable[object], /) -> Any: ...
        def walk(
            self,
            on_node: Callable[[Any, Any], object],
            on_leaf: Callable[[Any], object] | None,
            leaves: Iterable[object],
            /,
        ) -> Any: ...
        @staticmethod
        def from_node_data_and_children(
            registry: "PyTreeRegistry",
            node_data: tuple[type, Any] | None,
            children: Iterable["PyTreeDef"],
        ) -> "PyTreeDef": ...

    class PyTreeRegistry:
        __name__: str

        def flatten(
            self, tree: object, is_leaf: Callable[[Any], object] | None = None, /
        ) -> tuple[list[Any], PyTreeDef]: ...
        def flatten_with_path(
            self, tree: object, is_leaf: Callable[[Any, Any], object] | None = None, /
        ) -> tuple[list[tuple[tuple[Any, ...], Any]], PyTreeDef]: ...
        def flatten_one_level_with_keys(
            self, tree: object
        ) -> tuple[Iterable[tuple[Any, Any]], Any] | None: ...
        def is_node(self, type: type) -> bool: ...
        def register_dataclass_node(
            self, type: type, data_fields: Sequence[str], meta_fields: Sequence[str], /
        ) -> None: ...
        def register_node(
            self,
            type: type,
            flatten: Callable[[Any], object],
            unflatten: Callable[[Any, Any], object],
            flatten_with_keys: Callable[[Any], object] | None = None,
            /,
        ) -> None: ...

else:
    PyTreeDef, PyTreeRegistry = core.pytree.PyTreeDef, core.pytree.PyTreeRegistry

registry = PyTreeRegistry()
# A pickled structure refers to its registry by name.
registry.__module__, registry.__name__ = __name__, "registry"

DictKey: Any = core.pytree.DictKey
FlattenedIndexKey: Any = core.pytree.FlattenedIndexKey
GetAttrKey: Any = core.pytree.GetAttrKey
SequenceKey: Any = core.pytree.SequenceKey
