"""Names that libraries take from `jax._src`, and that plax has in a public module or not at all."""

from types import ModuleType
from typing import NoReturn

from plax import core, dtypes
from plax._as_jax.placeholders import refuse, serve_placeholders
from plax._as_jax.registry import serve, serve_as
from plax.experimental import checkify
from txpr.types import DType


def _serve_from(module: ModuleType, path: str, names: str) -> None:
    for name in names.split():
        serve_as(getattr(module, name), f"{path}.{name}")


_serve_from(checkify, "jax._src.checkify", "Error check checkify user_checks")
serve_placeholders("jax._src.checkify", "JaxException Out")

_serve_from(core, "jax._src.core", "ShapedArray")
_serve_from(dtypes, "jax._src.dtypes", "TypePromotionError extended finfo")
serve_as(DType, "jax._src.dtypes.DType")


@serve("jax._src.dtypes")
class ExtendedDType:
    """The base of a library's own dtypes. Flax makes one on import, but no array can have it."""

    @property
    def dtype(self) -> NoReturn:  # which NumPy reads from whatever is given as a dtype
        refuse(f"arrays of the dtype {self!r}, a jax._src.dtypes.ExtendedDType")
