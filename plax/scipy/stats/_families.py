"""From the description of a distribution to its functions.

A description gives formulae in the standard variable and the shape parameters. They need to hold
only inside the support and for valid parameters. The other functions, the location and the scale,
the values outside the support, and NaN for invalid parameters are added here.
"""

import functools
import inspect
import math
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeAlias

from plax import lax
from plax import numpy as xp
from plax._core.array import Array
from plax.scipy._elementwise import elementwise

Formula: TypeAlias = Callable[..., Array]
# shape parameters -> the least and the greatest value
Support: TypeAlias = Callable[..., tuple[Any, Any]]

INF = math.inf

_SUMMARIES = {
    "pdf": "density",
    "pmf": "probability of each value",
    "cdf": "probability of a value up to this",
    "sf": "probability of a value over this",
    "ppf": "inverse of `cdf`",
    "isf": "inverse of `sf`",
    "entropy": "entropy",
}
# What each function is below the support and above it.
_BEYOND = {"cdf": (0, 1), "sf": (1, 0), "logcdf": (-INF, 0), "logsf": (0, -INF)}
_MIRRORS = {"cdf": "sf", "sf": "cdf", "logcdf": "logsf", "logsf": "logcdf", "ppf": "isf"}
_MIRRORS |= {"isf": "ppf", "logpdf": "logpdf"}
_QUANTILES = ("ppf", "isf")


def distribution(name: str, summary: str, **functions: Callable[..., Any]) -> Any:
    """A module of `functions`, which can be imported as if it were a file."""
    module = sys.modules[f"{__package__}.{name}"] = ModuleType(f"{__package__}.{name}", summary)
    for key, function in functions.items():
        function.__name__ = function.__qualname__ = key
        function.__module__ = module.__name__
    vars(module).update(functions, __all__=sorted(functions))
    return module


def mirrored(formulae: dict[str, Formula]) -> dict[str, Formula]:
    """The formulae for minus the variable."""

    def mirror(key: str, formula: Formula) -> Formula:
        if key in _QUANTILES:
            return lambda q, *shapes: 0 - formula(q, *shapes)
        return lambda x, *shapes: formula(-x, *shapes)

    return {_MIRRORS[key]: mirror(key, formula) for key, formula in formulae.items()}


def _then(formula: Formula, function: Formula) -> Formula:
    return lambda *args: function(formula(*args))


def _logarithm(tail: Formula, other_tail: Formula) -> Formula:
    def formula(*args: Array) -> Array:
        other = other_tail(*args)
        return xp.where(other < 0.5, lax.log1p(-other), lax.log(tail(*args)))

    return formula


def _completed(formulae: dict[str, Formula]) -> dict[str, Formula]:
    """Add what follows from the formulae without loss of precision."""
    known = dict(formulae)
    for key in ("pdf", "pmf", "cdf", "sf"):
        if f"log{key}" in formulae:
            known.setdefault(key, _then(formulae[f"log{key}"], lax.exp))
    for tail, other in (("cdf", "sf"), ("sf", "cdf")):
        if f"log{other}" in formulae:
            known.setdefault(tail, _then(formulae[f"log{other}"], lambda y: -lax.expm1(y)))
    if "cdf" in known:
        known.setdefault("logcdf", _logarithm(known["cdf"], known["sf"]))
        known.setdefault("logsf", _logarithm(known["sf"], known["cdf"]))
    return known


def _function(
    name: str, key: str, formula: Formula, required: Sequence[str], **defaults: int
) -> Formula:
    def function(*args: Array) -> Array:
        return formula(*args)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [
        inspect.Parameter(x, kind, default=defaults.get(x, inspect.Parameter.empty))
        for x in (*required, *defaults)
    ]
    vars(function)["__signature__"] = inspect.Signature(parameters)
    function.__name__ = f"{name}.{key}"
    summary = _SUMMARIES[key.removeprefix("log")]
    function.__doc__ = f"The {'logarithm of the ' * key.startswith('log')}{summary}."
    return elementwise(function)


def _all_positive(*shapes: Array) -> Array:
    return functools.reduce(xp.logical_and, [x > 0 for x in shapes], xp.asarray(True))


def continuous(
    name: str,
    summary: str,
    shapes: str = "",
    *,
    support: Support | None = None,
    is_valid: Formula = _all_positive,
    is_symmetric: bool = False,
    probability: str = "q",
    **given: Formula,
) -> Any:
    """A family with a location and a scale. `probability` names the argument of its quantiles."""
    formulae = _completed(mirrored(given) | given if is_symmetric else given)

    def evaluate(key: str, value: Array, *parameters: Array) -> Array:
        *shapes, loc, scale = parameters
        scale = xp.where((scale > 0) & is_valid(*shapes), scale, math.nan)
        if key in _QUANTILES:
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
        required = [probability if key in _QUANTILES else "x", *shapes.split()]
        formula = functools.partial(evaluate, key)
        functions[key] = _function(name, key, formula, required, loc=0, scale=1)
    return distribution(name, summary, **functions)


def discrete(
    name: str, summary: str, shapes: str, *, support: Support, is_valid: Formula, **given: Formula
) -> Any:
    """A family on the integers, with a location."""
    formulae = _completed(given)

    def evaluate(key: str, *arguments: Array) -> Array:
        *shapes, loc = arguments if key == "entropy" else arguments[1:]
        least, greatest = support(*shapes)
        value = arguments[0]
        if key == "entropy":
            result = formulae[key](*shapes)
        elif key in _QUANTILES:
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
        first = [] if key == "entropy" else ["q" if key in _QUANTILES else "k"]
        formula = functools.partial(evaluate, key)
        functions[key] = _function(name, key, formula, [*first, *shapes.split()], loc=0)
    return distribution(name, summary, **functions)
