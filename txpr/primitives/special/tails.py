"""The two tails of a distribution at a point, and their logarithms."""

from typing import NamedTuple

from txpr.compose import select
from txpr.primitives.special.series import log, log1p
from txpr.values import Value


class Tails(NamedTuple):
    """The two tails at a point. The far one lies away from the mean, and may underflow."""

    is_lower_far: Value
    far: Value
    log_far: Value
    near: Value

    def lower(self) -> Value:
        return select(self.is_lower_far, self.far, self.near)

    def upper(self) -> Value:
        return select(self.is_lower_far, self.near, self.far)

    def log_lower(self) -> Value:
        return select(self.is_lower_far, *self._logarithms())

    def log_upper(self) -> Value:
        return select(~self.is_lower_far, *self._logarithms())

    def _logarithms(self) -> tuple[Value, Value]:
        """The logarithms of the far tail and the near one, the greater taken from the lesser."""
        is_far_less = self.far < 0.5
        return (
            select(is_far_less, self.log_far, log1p(-self.near)),
            select(is_far_less, log1p(-self.far), log(self.near)),
        )
