"""Derivatives against finite differences, an operation at a time and then for the whole tape.

A difference quotient is believed only where it is the same to the left and to the right and at two
step sizes. So a kink, a jump or rounding makes an element say nothing, and raises no false alarm.
"""

import bisect
import contextlib
from collections.abc import Sequence

import numpy as np

from txpr.errors import DerivativeError
from txpr.inspection.values import (
    Fault,
    Record,
    Step,
    at,
    epsilon,
    first_true,
    given,
    random_array,
    widened,
)
from txpr.interpret import run, runs_inside
from txpr.lists import chosen, spread
from txpr.passes.jvp import jvp
from txpr.passes.prune import prune
from txpr.passes.reverse import backward, linearize
from txpr.tape import Op, Tape
from txpr.types import Flags, NDArray
from txpr.values import Value

_TOLERANCE = 0.02
# Relative to the cube root of the dtype's epsilon, which suits a function of ordinary curvature.
_STEPS = (1.0, 0.27, 0.02)
# Among very many elements, a few pass for smooth by chance.
_RARE = 1e-3
# The derivative of these is a rule of their own, and not that of the region that runs.
_WHOLE = ("custom_jvp", "linear_solve", "call_as")


class Slopes:
    """One check of a tape. It counts the operations that have been compared."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self.checked = 0
        # Whether an operation has no derivative on purpose, as `stop_gradient` and `floor`.
        self._has_stops = False
        # A primitive of our own may be off by itself and right in its place: `lu_solve` counts on
        # factors that fit its matrix, and an eigenvector has any phase. So the whole tape decides.
        self._suspects: list[Step] = []

    def find_fault(self, tape: Tape, arrays: Sequence[NDArray], perturbed: Flags) -> Fault | None:
        tape = prune(tape, tuple(x.type.is_inexact for x in tape.outputs))
        step = self._each(tape, arrays, perturbed)
        if step is None and (self._suspects or not self._has_stops):
            if (remark := self._compare(tape, arrays, perturbed, None)) is None:
                return None
            if not self._suspects:
                message = f"each operation agrees by itself, but the program {remark}."
                return Fault(f"{message} Digits may be lost.", self._onset(tape, arrays, perturbed))
            step = self._suspects[0]
        return step and Fault("a derivative is not that of its function.", [step])

    def _onset(self, tape: Tape, arrays: Sequence[NDArray], perturbed: Flags) -> list[Step]:
        """The first operation whose results have the wrong derivative by the tape's inputs."""

        def remark(count: int) -> str | None:
            results = [x for op in tape.ops[:count] for x in op.results]
            so_far = Tape(tape.name, tape.inputs, tape.ops[:count], results)
            return self._compare(so_far, arrays, perturbed, None)

        counts = range(1, len(tape.ops) + 1)
        first = bisect.bisect_left(counts, True, key=lambda count: remark(count) is not None)
        return [Step(op, "is where that starts") for op in tape.ops[first : first + 1]]

    def _each(self, tape: Tape, arrays: Sequence[NDArray], perturbed: Flags) -> Step | None:
        record, moving = Record(tape, arrays), set(chosen(tape.inputs, perturbed))
        for op in tape.ops:
            if moving.isdisjoint(op.operands) or not any(x.type.is_inexact for x in op.results):
                continue
            operands, flags = record.operands(op), tuple(x in moving for x in op.operands)
            alone = _alone(op)
            has_tangent = jvp(alone, flags)[1]
            moving.update(chosen(op.results, has_tangent))
            if not any(has_tangent):
                self._has_stops = True
            elif op.regions and op.name not in _WHOLE:
                if step := self._regions(op, operands, flags):
                    return step
            elif remark := self._compare(alone, operands, flags, op):
                if _is_users(op):
                    return Step(op, remark)
                self._suspects.append(Step(op, remark))
        return None

    def _regions(self, op: Op, operands: Sequence[NDArray], flags: Flags) -> Step | None:
        """Check the regions of `op`: of a loop, the first, the middle and the last step."""
        runs = runs_inside(op, operands)
        for step_number in sorted({0, len(runs) // 2, len(runs) - 1}) if runs else ():
            body, arrays = runs[step_number]
            moving = list(flags[len(flags) - len(arrays) :])  # a branch does not take the index
            if "carried" in op.params:
                for i in range(op.params["shared"], op.params["shared"] + op.params["carried"]):
                    moving[i] = body.inputs[i].type.is_inexact
            if step := self._each(body, arrays, tuple(moving)):
                return step
        return None

    @np.errstate(all="ignore")
    def _compare(
        self, tape: Tape, arrays: Sequence[NDArray], perturbed: Flags, op: Op | None
    ) -> str | None:
        """What is wrong with the derivative along a random direction, if anything."""
        inexact = tuple(x.type.is_inexact for x in tape.outputs)
        pairs = chosen(list(zip(tape.inputs, arrays, strict=True)), perturbed)
        directions = [self._direction(x, array) for x, array in pairs]
        if not directions or not any(inexact):
            return None
        quotients = _quotients(tape, arrays, perturbed, directions, inexact)
        if op is not None and any(x.is_believed.any() for x in quotients):
            self.checked += 1

        with contextlib.suppress(DerivativeError):  # a rule that is not linear has no forward mode
            both = jvp(tape, perturbed, inexact)[0]
            tangents = run(both, [*arrays, *directions])[len(tape.outputs) :]
            for quotient, tangent in zip(quotients, tangents, strict=True):
                if (index := quotient.refutes(widened(tangent))) is not None:
                    # For one operand that lines up, the slope itself says more than a multiple.
                    inputs = given(op, arrays, index) if op else ""
                    is_plain = len(pairs) == 1 and pairs[0][1].shape == tangent.shape
                    unit = widened(directions[0])[index] if is_plain and op else 1
                    return _remark(widened(tangent)[index] / unit, quotient.value[index] / unit) + (
                        f"{at(index)}{inputs}"
                    )
        with contextlib.suppress(DerivativeError):  # nor has a loop without a bound a reverse mode
            return self._compare_reverse(tape, arrays, perturbed, directions, quotients)
        return None

    def _compare_reverse(
        self,
        tape: Tape,
        arrays: Sequence[NDArray],
        perturbed: Flags,
        directions: Sequence[NDArray],
        quotients: Sequence["_Quotient"],
    ) -> str | None:
        """What is wrong with reverse mode, if anything.

        The cotangent follows the slopes, so that their terms add up and do not cancel.
        """
        inexact = tuple(x.type.is_inexact for x in tape.outputs)
        slopes = [np.where(x.is_believed, x.value, 0) for x in quotients]
        weights = [
            np.asarray(np.conj(np.sign(slope)) * self._rng.uniform(0.5, 2, slope.shape), x.dtype)
            for slope, x in zip(slopes, chosen(tape.outputs, inexact), strict=True)
        ]
        forward, linear, reread = linearize(tape, perturbed, inexact)
        saved = [*run(forward, arrays)[len(tape.outputs) :], *chosen(arrays, reread)]
        pulled = run(backward(linear, len(saved)), [*saved, *weights])
        terms = [widened(x) * widened(y) for x, y in zip(pulled, directions, strict=True)]
        got = sum(np.sum(term).real for term in terms)
        want = sum(np.sum(widened(w) * x).real for w, x in zip(weights, slopes, strict=True))
        noise = sum(
            np.sum(np.abs(widened(w))) * x.noise for w, x in zip(weights, quotients, strict=True)
        )
        noise += sum(
            np.sum(np.abs(t)) * epsilon(x.dtype) for t, x in zip(terms, pulled, strict=True)
        )
        if abs(got - want) > 2 * _TOLERANCE * abs(want) + noise:
            return f"{_remark(got, want)}, in reverse mode along a random direction"
        return None

    def _direction(self, x: Value, array: NDArray) -> NDArray:
        """A random direction in proportion to each element, so that no step crosses zero."""
        noise, sizes = widened(random_array(x.type, self._rng)), np.abs(widened(array))
        sizes = np.where(np.isfinite(sizes), np.where(sizes == 0, 1, sizes), 0)
        return np.asarray(np.sign(noise) * (0.5 + np.abs(noise) % 1) * sizes, x.dtype)


def _is_users(op: Op) -> bool:
    return op.name == "custom_jvp" or not type(op.primitive).__module__.startswith("txpr.")


def _remark(got: complex, want: complex) -> str:
    return f"has the derivative {got:.4g} where finite differences give {want:.4g}"


def _alone(op: Op) -> Tape:
    inputs = tuple(Value(x.type) for x in op.operands)
    return Tape(op.name, inputs, [op._replace(operands=inputs)], op.results)


class _Quotient:
    """The slopes of one output, from its values at each step to the left and to the right."""

    def __init__(
        self, centre: NDArray, sides: Sequence[tuple[float, NDArray, NDArray]], eps: float
    ):
        scale = np.max(np.abs(centre), where=np.isfinite(centre), initial=1.0)
        self._estimates = [((y - x) / (2 * h), 4 * eps * scale / h) for h, x, y in sides]
        self.value, self.noise = self._estimates[1]
        self.is_believed = np.isfinite(self.value)
        for h, left, right in sides[:2]:
            for slope in ((right - centre) / h, (centre - left) / h):
                self.is_believed &= _close(slope, self.value, self.noise)
        self.is_believed &= _close(self._estimates[2][0], self.value, self._estimates[2][1])

    def refutes(self, slopes: NDArray) -> tuple[int, ...] | None:
        """An element at which `slopes` is wrong. One that is not finite is another check's."""
        wrong = self.is_believed & np.isfinite(slopes) & ~_close(slopes, self.value, self.noise, 2)
        is_wrong = np.count_nonzero(wrong) > _RARE * np.count_nonzero(self.is_believed)
        return first_true(wrong) if is_wrong else None


def _close(a: NDArray, b: NDArray, noise: float, times: int = 1) -> NDArray:
    return np.asarray(np.abs(a - b) <= times * (_TOLERANCE * np.abs(b) + noise))


def _quotients(
    tape: Tape,
    arrays: Sequence[NDArray],
    perturbed: Flags,
    directions: Sequence[NDArray],
    inexact: Flags,
) -> list[_Quotient]:
    values = [*tape.inputs, *(x for op in tape.ops for x in op.results)]
    eps = max(map(epsilon, {x.dtype for x in values if x.type.is_inexact}))
    along = spread(perturbed, directions, None)

    def outputs(h: float) -> list[NDArray]:
        moved = [
            x if dx is None else np.asarray(widened(x) + h * widened(dx), x.dtype)
            for x, dx in zip(arrays, along, strict=True)
        ]
        return [widened(y) for y in chosen(run(tape, moved), inexact)]

    sides = [(h, outputs(-h), outputs(h)) for h in (step * eps ** (1 / 3) for step in _STEPS)]
    return [
        _Quotient(centre, [(h, left[i], right[i]) for h, left, right in sides], eps)
        for i, centre in enumerate(outputs(0))
    ]
