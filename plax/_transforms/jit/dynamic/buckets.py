"""The sizes to which varying axes are padded."""

import bisect
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from plax.errors import ArgumentError
from txpr.types import Shape

_SMALLEST = 8
# From here on there is also a bucket halfway between two powers of two.
_FINER_FROM = 32
_MANY_PROGRAMS = 8
# So many buckets in increasing order are unlikely to have come by chance.
_TREND = 4


class Buckets(NamedTuple):
    """The option `buckets`, which is empty for the default."""

    given: Shape | Callable[[int], int] = ()

    @staticmethod
    def of(given: Any) -> "Buckets":
        if given is None or callable(given):
            return Buckets(given or ())
        try:
            sizes = sorted(map(operator.index, given))
        except TypeError:
            sizes = []
        if not sizes or sizes[0] < 1:
            raise ArgumentError(
                f"jit: buckets must be some positive sizes, or a function from a size to one that "
                f"is no smaller, got {given!r:.80}."
            )
        return Buckets(tuple(sizes))

    def for_sizes(self, sizes: Shape, earlier: Sequence[Shape] = ()) -> Shape:
        """The buckets for the `sizes` of one call, given those of `earlier` calls in order."""
        # Each combination of buckets is a program, so several sizes get fewer buckets each.
        own = tuple(self._bucket(size, is_fine=len(sizes) == 1) for size in sizes)
        alike = [x for x in earlier if len(x) == len(own)]
        if self.given or own in alike:
            return own
        if len(sizes) > 1 and _keep_growing(alike) and _holds(own, alike[0]):
            # They would each outgrow their buckets in turn, unless all are given room at once.
            triples = zip(sizes, own, alike[0], strict=True)
            own = tuple(b if b == first else self._bucket(n * 3 // 2) for n, b, first in triples)
            tolerated = math.prod(own)
        elif len(earlier) >= _MANY_PROGRAMS:
            tolerated = 2 * math.prod(own)  # what comes so late is likely to be rare
        else:
            return own
        larger = [x for x in alike if _holds(x, sizes) and math.prod(x) <= tolerated]
        return min(larger, key=math.prod, default=own)

    def _bucket(self, size: int, is_fine: bool = False) -> int:
        if callable(self.given):
            bucket = self.given(size)
            if not hasattr(bucket, "__index__") or bucket < size:
                raise ArgumentError(
                    f"jit: buckets gave {bucket!r:.60} for the size {size}.\n"
                    "It must give an integer that is no smaller."
                )
            return int(bucket)
        if self.given and size <= self.given[-1]:
            return self.given[bisect.bisect_left(self.given, size)]
        power = max(1 << (size - 1).bit_length(), _SMALLEST)
        halfway = power * 3 // 4
        return halfway if is_fine and _FINER_FROM < size <= halfway else power


def _holds(buckets: Shape, sizes: Shape) -> bool:
    return all(map(operator.ge, buckets, sizes))


def _keep_growing(buckets: Sequence[Shape]) -> bool:
    return len(buckets) >= _TREND and all(_holds(b, a) for a, b in itertools.pairwise(buckets))
