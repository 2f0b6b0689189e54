"""The contexts that set how JAX treats random keys. plax has only their default behaviour."""

import contextlib
from collections.abc import Iterator

from plax._as_jax.placeholders import refuse
from plax._as_jax.registry import serve


@serve("jax")
@contextlib.contextmanager
def enable_custom_prng(new_val: bool = True) -> Iterator[None]:
    """As a decorator, this runs on import. So it is the decorated function that refuses."""
    if new_val:
        refuse("jax.enable_custom_prng, under which PRNGKey gives what jax.random.key does")
    yield


@serve("jax")
@contextlib.contextmanager
def debug_key_reuse(new_val: bool = True) -> Iterator[None]:
    """Code that reuses a key on purpose turns the check off, which is how plax works."""
    if new_val:
        refuse("jax.debug_key_reuse, which checks that no key is used twice")
    yield
