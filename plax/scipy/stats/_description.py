"""What `help()` says about a distribution of one variable, and about each of its functions."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field

# For each function: its summary, with a gap for the distribution; and what it returns.
_FUNCTIONS = {
    "pdf": ("The probability density of {}.", "The density, which is 0 outside the support."),
    "logpdf": (
        "The logarithm of the probability density of {}.",
        "The logarithm, which is -inf outside the support.",
    ),
    "pmf": (
        "The probability mass of {}.",
        "The probability of `k`, which is 0 outside the support.",
    ),
    "logpmf": (
        "The logarithm of the probability mass of {}.",
        "The logarithm of the probability of `k`, which is -inf outside the support.",
    ),
    "cdf": (
        "The cumulative distribution function of {}.",
        "The probability that a draw is at most `{}`.",
    ),
    "logcdf": (
        "The logarithm of the cumulative distribution function of {}.",
        "The logarithm of the probability that a draw is at most `{}`.",
    ),
    "sf": (
        "The survival function, `1 - cdf`, of {}.",
        "The probability that a draw is above `{}`, accurate where that is small.",
    ),
    "logsf": (
        "The logarithm of the survival function, `1 - cdf`, of {}.",
        "The logarithm of the probability that a draw is above `{}`.",
    ),
    "ppf": (
        "The quantile function, which inverts `cdf`, of {}.",
        "The least value in the support at which `cdf` reaches `{}`.",
    ),
    "isf": (
        "The inverse of the survival function of {}.",
        "The value that a draw is above with probability `{}`.",
    ),
    "entropy": (
        "The entropy of {}.",
        "The mean of `-logpmf`, in nats. It does not depend on `loc`.",
    ),
}
QUANTILES = ("ppf", "isf")


@dataclass(frozen=True)
class Description:
    """A distribution in words. Nothing is wrapped, so each line must be short enough to read.

    Attributes:
        title: Its name in a sentence, such as "the normal distribution".
        formula: The density `f(z)` or the mass `f(j)` in the standard variable, and its support.
        shapes: The name and the meaning of each shape parameter, in the order of the arguments.
        loc, scale: What those two mean for this distribution. A discrete one has no scale.
        note: A paragraph with whatever else there is to know.
        examples: A doctest for some of the functions, by their names.
    """

    title: str
    formula: str
    shapes: Mapping[str, str] = field(default_factory=dict)
    loc: str = "The amount by which the distribution is shifted."
    scale: str | None = None
    note: str = ""
    examples: Mapping[str, str] = field(default_factory=dict)

    def module_docstring(self) -> str:
        return f"{self.title[0].upper()}{self.title[1:]}.\n\n{self._definition()}\n"

    def function_docstring(self, key: str, argument: str | None) -> str:
        """The docstring of the function `key`, such as "cdf", whose first argument is named."""
        summary, result = _FUNCTIONS[key]
        meanings = {}
        if argument is not None and key in QUANTILES:
            meanings[argument] = "Probabilities. One below 0 or above 1 gives NaN."
        elif argument is not None:
            meanings[argument] = "Values of the random variable."
        meanings |= {**self.shapes, "loc": self.loc}
        if self.scale is not None:
            meanings["scale"] = f"{self.scale} It must be positive."
        sections = [
            summary.format(self.title),
            self._definition(),
            "Args:" + "".join(f"\n    {name}: {text}" for name, text in meanings.items()),
            f"Returns:\n    {result.format(argument)}\n"
            "    The arguments broadcast together, and a parameter out of its range gives NaN.",
        ]
        if key in self.examples:
            example = textwrap.dedent(self.examples[key]).strip()
            sections.append("Examples:\n" + textwrap.indent(example, "    "))
        return "\n\n".join(sections) + "\n"

    def _definition(self) -> str:
        if self.scale is None:
            lead = "The probability of `loc + j` is `f(j)`, where"
        else:
            lead = "The density at `loc + scale * z` is `f(z) / scale`, where"
        return f"{lead}\n\n    {self.formula}\n\n{self.note}".rstrip()
