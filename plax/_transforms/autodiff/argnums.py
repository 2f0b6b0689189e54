"""`argnums`: the arguments by which `grad` or a Jacobian differentiates."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from plax._core.array import Array
from plax._core.static_arguments import as_ints
from plax._staging.functions import check_callable
from plax._transforms.autodiff.differentiable import Differentiable, trace_at
from plax.errors import ArgumentError, DTypeError


class Argnums(NamedTuple):
    """The arguments by which a transform differentiates, and the kinds of dtype they may have."""

    transform: str
    numbers: tuple[int, ...]
    is_one: bool
    kinds: str

    @staticmethod
    def of(transform: str, fun: Any, argnums: int | Sequence[int], kinds: str) -> "Argnums":
        check_callable(fun, transform)
        return Argnums(transform, as_ints(argnums, "argnums"), hasattr(argnums, "__index__"), kinds)

    def trace(
        self, fun: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], has_aux: bool
    ) -> Differentiable:
        positions = self._positions(len(args))
        return trace_at(self.transform, fun, args, kwargs, positions, has_aux, self._check)

    def shaped(self, derivatives: tuple[Any, ...]) -> Any:
        """One derivative for each argument, as a tuple unless a single number chose it."""
        return derivatives[0] if self.is_one else derivatives

    def _positions(self, count: int) -> list[int]:
        subject = f"{self.transform}: argnums={self.numbers}"
        if not all(-count <= i < count for i in self.numbers):
            raise ArgumentError(
                f"{subject} is out of range for {count} positional arguments.\n"
                "Pass the arguments to differentiate by position."
            )
        positions = [i % count for i in self.numbers]
        if len(set(positions)) < len(positions):
            raise ArgumentError(f"{subject} names an argument twice.")
        return positions

    def _check(self, x: Array, name: str) -> None:
        if x.type.kind not in self.kinds:
            wanted = {"c": "complex", "f": "a real float"}.get(self.kinds, "floating")
            way_out = "Convert it with astype (write 3.0, not 3), or leave it out of argnums."
            if x.type.kind == "c":
                way_out = "Pass holomorphic=True if the function is so, or use jacrev."
            raise DTypeError(
                f"{self.transform}: cannot differentiate with respect to {name}, which is "
                f"{x.dtype} ({x.type}) and not {wanted}.\n{way_out}"
            )
