"""JAX's check that no random key is used twice, which plax can only have off."""

import contextlib
from collections.abc import Iterator

from plax._as_jax.placeholders import refuse
from plax._as_jax.registry import serve


@serve("jax")
@contextlib.contextmanager
def debug_key_reuse(new_val: bool = True) -> Iterator[None]:
    """Code that reuses a key on purpose turns the check off, which is how plax works."""
    if new_val:
        refuse("jax.debug_key_reuse, which checks that no key is used twice")
    yield
