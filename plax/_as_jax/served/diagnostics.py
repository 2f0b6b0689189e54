"""JAX's version, and the hooks by which libraries keep their own files out of messages."""

from collections.abc import Callable
from types import FrameType
from typing import ParamSpec, TypeVar

import plax
from lowering.runtime.bindings.versions import BUILD
from plax._as_jax.registry import serve, serve_as, serve_in
from plax._base import tracebacks
from txpr import source

P = ParamSpec("P")
T = TypeVar("T")

_TRACEBACKS = "jax._src.traceback_util"
_SOURCES = "jax.extend.source_info_util", "jax._src.source_info_util"

serve_as(plax.__version_info__, "jax.__version_info__", "jax.version.__version_info__")
serve_as(".".join(map(str, plax.__version_info__)), "jax.__version__", "jax.version.__version__")
# By its folder, a library tells which frames are not its caller's.
serve_as(plax.__file__, "jax.__file__")
serve_as(BUILD[0], "jax.lib.__version__")

# Flax also edits the list itself.
serve_as(tracebacks.hidden_paths, f"{_TRACEBACKS}._exclude_paths")
serve_as(tracebacks.hidden_paths.append, f"{_TRACEBACKS}.register_exclusion")
serve_in(_SOURCES, "register_exclusion", source.pass_over)


@serve(_TRACEBACKS)
def include_frame(frame: FrameType) -> bool:
    return not tracebacks.is_hidden(frame)


@serve(_TRACEBACKS)
def api_boundary(fun: Callable[P, T], *, repro_api_name: str | None = None) -> Callable[P, T]:
    return tracebacks.public(fun)
