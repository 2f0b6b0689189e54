"""Stand-ins for names of JAX that a library mentions when it is imported, and plax does not serve.

A placeholder is a class without instances. So it can stand in an annotation, an `isinstance` or a
list of bases, and any real use of it is an error that names it.
"""

from typing import Any, NoReturn

from plax._as_jax.registry import serve_as
from txpr.errors import Error

WAY_OUT = "Run the program with `plax python --compiler-only`, where JAX itself does the tracing."


class NotServedError(Error, NotImplementedError):
    """A program has used a part of JAX that plax does not serve."""


class _NoAttributeError(NotServedError, AttributeError):
    """As `hasattr` and `inspect` must be able to look at a placeholder."""


def refuse(path: str) -> NoReturn:
    raise NotServedError(f"plax does not serve {path}.\n{WAY_OUT}")


def no_attribute(path: str) -> AttributeError:
    return _NoAttributeError(f"plax does not serve {path}.\n{WAY_OUT}")


class _Placeholder(type):
    _path: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(cls._path)

    def __getattr__(cls, name: str) -> NoReturn:
        raise no_attribute(f"{cls._path}.{name}")

    def __getitem__(cls, parameters: Any) -> "_Placeholder":
        return cls


def placeholder(path: str) -> type:
    module, _, name = path.rpartition(".")
    return _Placeholder(name, (), {"_path": path, "__module__": module})


def serve_placeholders(module: str, names: str) -> None:
    """Offer a placeholder in `module` for each of the words in `names`."""
    for name in names.split():
        serve_as(placeholder(f"{module}.{name}"), f"{module}.{name}")
