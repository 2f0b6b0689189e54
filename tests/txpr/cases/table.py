"""The table of primitives. Each row is a function of `lax`, ours or JAX's, and its arguments.

Add rows to a file beside this one, and a primitive gets every check in test_primitives.py.
"""

from typing import Any, NamedTuple


class Case(NamedTuple):
    name: str
    function: Any
    specs: tuple
    # False where JAX's answer differs on purpose, or it has none.
    like_jax: bool = True
    # False where the function jumps or rounds, so that finite differences say nothing.
    is_smooth: bool = True


CASES = []


def case(name, function, *specs, **flags):
    number = sum(row.name.startswith(f"{name}-") for row in CASES)
    CASES.append(Case(f"{name}-{number}", function, specs, **flags))


def calls(name, *specs, **flags):
    case(name, lambda lax, *args: getattr(lax, name)(*args), *specs, **flags)


def with_options(name, options, *specs, **flags):
    case(name, lambda lax, *args: getattr(lax, name)(*args, *options), *specs, **flags)
