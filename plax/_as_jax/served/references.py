"""`hijax`, the types that JAX builds on mutable references. plax has only the references.

Flax's NNX declares such types when it is imported, and uses them only on request. So they can be
declared, but no value of one can be made.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from plax._as_jax.placeholders import refuse, serve_placeholders
from plax._as_jax.registry import serve, serve_as
from plax.ref import AbstractRef

_HIJAX = "jax.experimental.hijax"

serve_as(AbstractRef, "jax._src.state.types.AbstractRef")
serve_placeholders("jax.experimental", "cur_qdd")
serve_placeholders(
    _HIJAX,
    """AbstractValue AvalMutableQDD AvalQDD HiType MutableHiType VJPHiPrimitive Zero
    instantiate_zeros is_undefined_primal""",
)


@serve(_HIJAX)
class HiPrimitive:
    def __init__(self, name: str) -> None:
        self.name = name

    def bind(self, *args: Any, **params: Any) -> NoReturn:
        refuse(f"{_HIJAX}.HiPrimitive, which {self.name!r} is")


@serve(_HIJAX)
class aval_method(NamedTuple):  # noqa: N801
    fun: Callable[..., Any]


@serve(_HIJAX)
class aval_property(NamedTuple):  # noqa: N801
    fget: Callable[..., Any]


@serve(_HIJAX)
def register_hitype(cls: type, typeof: Callable[[Any], Any]) -> None:
    """Nothing needs keeping: every transform refuses an instance of `cls`, as it is no array."""


@serve("jax.extend.core")
class Effect:
    """The base of the labels by which a library tells one kind of side effect from another."""


class _EffectTypes(set[type]):
    add_type = set.add


serve_as(_EffectTypes(), f"{_HIJAX}.control_flow_allowed_effects")
