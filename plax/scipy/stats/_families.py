"""From the formulae of a distribution to a module of its functions.

The formulae are in the standard variable and the shape parameters. They need to hold only inside
the support and for valid parameters. The other functions, the location and the scale, the values
outside the support, and NaN for invalid parameters are added here.
"""

import functools
import inspect
import math
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

from plax import lax
from plax import numpy as xp
from plax._core.array import Array
from plax.scipy._elementwise import elementwise
from plax.scipy.stats._description import QUANTILES, Description

Formula: TypeAlias = Callable[..., Array]
# shape parameters -> the least and the greatest value
Support: TypeAlias = Callable[..., tuple[Any, Any]]

INF = math.inf

# What each function is below the support and above it.
_BEYOND = {"cdf": (0, 1), "sf": (1, 0), "logcdf": (-INF, 0), "logsf": (0, -INF)}
# Which function of minus the variable each one gives.
_MIRRORS = {"cdf": "sf", "sf": "cdf", "logcdf": "logsf", "logsf": "logcdf", "ppf": "isf"}
_MIRRORS |= {"isf": "ppf", "logpdf": "logpdf"}


def distribution(name: str, docstring: str, **functions: Callable[..., Any]) -> Any:
    """A module of `functions`, which can be imported as if it were a file."""
    module = sys.modules[f"{__package__}.{name}"] = ModuleType(f"{__package__}.{name}", docstring)
    for key, function in functions.items():
        function.__name__ = function.__qualname__ = key
        function.__module__ = module.__name__
    vars(module).update(functions, __all__=sorted(functions))
    return module


def mirrored(formulae: dict[str, Formula]) -> dict[str, Formula]:
    """The formulae for minus the variable."""

    def mirror(key: str, formula: Formula) -> Formula:
        if key in QUANTILES:
            return lambda q, *shapes: 0 - formula(q, *shapes)
        return lambda x, *shapes: formula(-x, *shapes)

    return {_MIRRORS[key]: mirror(key, formula) for key, formula in formulae.items()}


def _compose(formula: Formula, function: Formula) -> Formula:
    return lambda *args: function(formula(*args))


def _log_of_tail(tail: Formula, other_tail: Formula) -> Formula:
    """The logarithm of `cdf` or `sf`, taken from the other of the two where it is near 1."""

    def formula(*args: Array) -> Array:
        other = other_tail(*args)
        return xp.where(other < 0.5, lax.log1p(-other), lax.log(tail(*args)))

    return formula


def _completed(formulae: dict[str, Formula]) -> dict[str, Formula]:
    """Add what follows from the formulae without loss of precision."""
    known = dict(formulae)
    for key in ("pdf", "pmf", "cdf", "sf"):
        if f"log{key}" in formulae:
            known.setdefault(key, _compose(formulae[f"log{key}"], lax.exp))
    for tail, other in (("cdf", "sf"), ("sf", "cdf")):
        if f"log{other}" in formulae:
            known.setdefault(tail, _compose(formulae[f"log{other}"], lambda y: -lax.expm1(y)))
    if "cdf" in known:
        known.setdefault("logcdf", _log_of_tail(known["cdf"], known["sf"]))
        known.setdefault("logsf", _log_of_tail(known["sf"], known["cdf"]))
    return known


def _public_function(
    name: str,
    key: str,
    formula: Formula,
    description: Description,
    argument: str | None,
    **defaults: int,
) -> Formula:
    """`formula` as the function `name.key`, with named parameters and a docstring.

    They are `argument` if there is one, then the shapes, then those that have `defaults`.
    """

    def function(*args: Array) -> Array:
        return formula(*args)

    required = [*description.shapes] if argument is None else [argument, *description.shapes]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [
        inspect.Parameter(x, kind, default=defaults.get(x, inspect.Parameter.empty))
        for x in (*required, *defaults)
    ]
    vars(function)["__signature__"] = inspect.Signature(parameters)
    function.__name__ = f"{name}.{key}"
    function.__doc__ = description.function_docstring(key, argument)
    return elementwise(function)


def _all_positive(*shapes: Array) -> Array:
    return functools.reduce(xp.logical_and, [x > 0 for x in shapes], xp.asarray(True))


def continuous(
    name: str,
    description: Description,
    *,
    support: Support | None = None,
    is_valid: Formula = _all_positive,
    is_symmetric: bool = False,
    probability: str = "q",
    **given: Formula,
) -> Any:
    """The module of a continuous distribution, with a location and a scale.

    Args:
        name: The module's name in `plax.scipy.stats`.
        description: Its documentation, which also names the shape parameters.
        support: From the shapes to the least and the greatest standard value. None means no bounds.
        is_valid: From the shapes to whether they are in range.
        is_symmetric: Whether the upper tail mirrors the lower, so that `sf` follows from `cdf`.
        probability: The name of the first argument of `ppf` and `isf`.
        **given: Formulae such as `logpdf` and `cdf`, in the standard variable and the shapes.
    """
    formulae = _completed(mirrored(given) | given if is_symmetric else given)

    def evaluate(key: str, value: Array, *parameters: Array) -> Array:
        *shapes, loc, scale = parameters
        scale = xp.where((scale > 0) & is_valid(*shapes), scale, math.nan)
        if key in QUANTILES:
            quantile = loc + scale * formulae[key](value, *shapes)
            return xp.where((value < 0) | (value > 1), math.nan, quantile)
        x = (value - loc) / scale
        result = formulae["logpdf" if key == "pdf" else key](x, *shapes)
        least, greatest = support(*shapes) if support else (-INF, INF)
        if key in _BEYOND:
            below, above = _BEYOND[key]
            return xp.where(x <= least, below, xp.where(x >= greatest, above, result))
        result = result - lax.log(scale)
        if support:
            result = xp.where((x < least) | (x > greatest) | xp.isinf(x), -INF, result)
        return lax.exp(result) if key == "pdf" else result

    functions = {}
    for key in formulae:
        argument = probability if key in QUANTILES else "x"
        formula = functools.partial(evaluate, key)
        functions[key] = _public_function(name, key, formula, description, argument, loc=0, scale=1)
    return distribution(name, description.module_docstring(), **functions)


def discrete(
    name: str, description: Description, *, support: Support, is_valid: Formula, **given: Formula
) -> Any:
    """The module of a distribution on the integers, with a location. See `continuous`."""
    formulae = _completed(given)

    def evaluate(key: str, *arguments: Array) -> Array:
        *shapes, loc = arguments if key == "entropy" else arguments[1:]
        least, greatest = support(*shapes)
        value = arguments[0]
        if key == "entropy":
            result = formulae[key](*shapes)
        elif key in QUANTILES:
            quantile = loc + formulae[key](value, *shapes)
            result = xp.where((value >= 0) & (value <= 1), quantile, math.nan)
        elif key in _BEYOND:
            k, (below, above) = lax.floor(value - loc), _BEYOND[key]
            inside = xp.where(xp.isnan(k), k, formulae[key](k, *shapes))
            result = xp.where(k < least, below, xp.where(k >= greatest, above, inside))
        else:
            k = value - loc
            is_outside = (k < least) | (k > greatest) | xp.isinf(k)
            result = xp.where(is_outside, 0 if key == "pmf" else -INF, formulae[key](k, *shapes))
        return xp.where(is_valid(*shapes), result, math.nan)

    functions = {}
    for key in formulae:
        argument = None if key == "entropy" else "q" if key in QUANTILES else "k"
        formula = functools.partial(evaluate, key)
        functions[key] = _public_function(name, key, formula, description, argument, loc=0)
    return distribution(name, description.module_docstring(), **functions)
