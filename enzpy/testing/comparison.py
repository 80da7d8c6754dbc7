"""The search for an entry of the Jacobian on which a mode and finite differences disagree.

Groups of inputs and outputs are only screened, with no tolerance beyond rounding, so that one wrong entry shows among a
million. A suspect group is halved down to one entry, and only that entry can fail the check.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from enzpy.testing.differences import Estimate, best_estimate, estimates, is_resolved
from enzpy.testing.layout import Vector
from enzpy.testing.problem import Problem

_ONE_BY_ONE = 32  # up to this many inputs, or outputs, are not grouped
_ROUNDING_ULPS = 32
_PRECISE = 1e-4


class _Probe(NamedTuple):
    """What is known along one direction."""

    direction: Vector
    estimate: Estimate
    rounding: Vector
    """How far rounding may move a right derivative."""
    tangent: Vector


class Comparison:
    def __init__(self, problem: Problem, rng: np.random.Generator, rtol: float | None, atol: float | None) -> None:
        self._problem, self._rng, self._atol = problem, rng, atol
        self._rtol = rtol if rtol is not None else 2e-4 if problem.single else 1e-6
        self._epsilon = _ROUNDING_ULPS * float(np.finfo(np.float32 if problem.single else np.float64).eps)
        self._magnitudes = np.where(np.isfinite(problem.point), np.abs(problem.point), 0.0)
        self._per_unit = self._typical_change(np.ones_like(problem.point))
        self._per_magnitude = self._typical_change(self._magnitudes)
        self._seed = self._random(problem.centre.size)
        self._adjoints = {group: problem.pull_back(_only(self._seed, group)) for group in _groups(self._seed.size)}

    def find_mismatch(self) -> str | None:
        for direction in self._directions():
            for group in _groups(direction.size):
                if mismatch := self._search(direction, group):
                    return mismatch
        return None

    def _directions(self) -> Iterator[Vector]:
        finite = np.isfinite(self._problem.point)
        yield self._random(finite.size) * _power_of_two(np.maximum(self._magnitudes, 1.0)) * finite
        if finite.size > _ONE_BY_ONE:
            # One input near a pole or the domain's edge, usually zero, spoils the first direction for all the others.
            yield self._random(finite.size) * _power_of_two(self._magnitudes) * (self._magnitudes > 1e-30)

    def _random(self, size: int) -> Vector:
        """Never near 0, and exact in float32. Never 1 either, which would hide a rule that ignores its seed."""
        return np.asarray(self._rng.integers(512, 1000, size) / 1024 * self._rng.choice([-1.0, 1.0], size))

    def _typical_change(self, scale: Vector) -> Vector:
        """For each output, the root mean square of the effects of moving one input by its `scale`."""
        tangents = [np.abs(self._problem.push_forward(self._random(scale.size) * scale)) for _ in range(2)]
        return np.asarray(np.nan_to_num(np.fmax(*tangents), posinf=0.0) / np.sqrt(scale.size))

    def _rounding(self, direction: Vector, estimate: Estimate) -> Vector:
        moving = direction != 0
        steps, magnitudes = np.abs(direction[moving]), self._magnitudes[moving]
        # Rounding an intermediate value is like moving the point, which changes the slope by the curvature.
        moved = np.max(magnitudes / steps) * np.abs(estimate.curvature) / np.sqrt(steps.size)
        # A derivative near zero may be what is left of terms as large as its neighbours, or as the output itself.
        # Of two ways to compare with the neighbours, take the stricter: inputs may or may not share their units.
        neighbours = np.fmin(self._per_unit * norm(steps), self._per_magnitude * norm(steps / magnitudes))
        sizes = np.where(estimate.error == 0, 1.0, np.abs(self._problem.centre))  # an exact 0 hides what cancelled
        output = sizes * norm(steps) / np.maximum(self._magnitudes, 1.0).sum()
        return np.asarray(self._epsilon * np.nan_to_num(np.abs(estimate.slope) + moved + neighbours + output))

    def _search(self, direction: Vector, group: range) -> str | None:
        if not direction[group.start : group.stop].any():
            return None
        if len(group) > 1:
            suspect = _bisect(group, lambda inputs: self._suspicion(_only(direction, inputs)))
            return None if suspect is None else self._search(direction, range(suspect, suspect + 1))
        probe = self._probe(_only(direction, group))
        for mode, output, derivative in self._suspect_entries(probe, group.start):
            if mismatch := self._judge(probe, group.start, output, derivative):
                return f"{mode} mode is wrong: {mismatch}"
        return None

    def _probe(self, direction: Vector) -> _Probe:
        estimate = best_estimate(self._problem, direction)
        moving = np.flatnonzero(direction)
        if not np.isfinite(estimate.error).all() and (moving.size == 1 or moving.size > direction.size // 2):
            inputs = self._problem.input_name(moving[0]) if moving.size == 1 else "some inputs"
            message = f"check_gradients cannot check {inputs}: f is not finite on both sides"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        return _Probe(direction, estimate, self._rounding(direction, estimate), self._problem.push_forward(direction))

    def _suspicion(self, direction: Vector) -> float:
        """The largest disagreement along a direction in either mode, as a multiple of what can be explained."""
        if not direction.any():
            return 0.0
        probe = self._probe(direction)
        reverse = [self._reverse_excess(probe, *pair) for pair in self._adjoints.items()]
        return max(float(_forward_excess(probe).max()), *reverse)

    def _reverse_excess(self, probe: _Probe, outputs: range, adjoint: Vector) -> float:
        span, moving = slice(outputs.start, outputs.stop), probe.direction != 0
        seed = self._seed[span]
        gap = adjoint[moving] @ probe.direction[moving] - seed @ probe.estimate.slope[span]
        return float(_excess(gap, norm(seed * (probe.estimate.error + probe.rounding)[span])))

    def _suspect_entries(self, probe: _Probe, index: int) -> Iterator[tuple[str, int, float]]:
        """(mode, output, derivative) for the entries in one input's column that need judging."""

        def adjoint_of(outputs: range) -> Vector:
            if outputs in self._adjoints:
                return self._adjoints[outputs]
            return self._problem.pull_back(_only(self._seed, outputs))

        for group in self._adjoints:
            output = _bisect(group, lambda outputs: self._reverse_excess(probe, outputs, adjoint_of(outputs)))
            if output is not None:
                yield "reverse", output, adjoint_of(range(output, output + 1))[index] / self._seed[output]
        excess = _forward_excess(probe)
        for worst in np.argsort(-excess)[:_ONE_BY_ONE]:
            if excess[worst] > 1:
                yield "forward", int(worst), probe.tangent[worst] / probe.direction[index]

    def _judge(self, probe: _Probe, index: int, output: int, derivative: float) -> str | None:
        step = probe.direction[index]
        atol = probe.rounding[output] / abs(step) if self._atol is None else self._atol

        def agrees(estimate: Estimate) -> bool:
            slope, error = estimate.slope[output] / step, estimate.error[output] / abs(step)
            return bool(abs(derivative - slope) <= atol + self._rtol * abs(slope) + error)

        if agrees(probe.estimate):
            return None
        # A feature narrower than the first steps shows only further down.
        if any(is_resolved(e, _PRECISE)[output] and agrees(e) for e in estimates(self._problem, probe.direction)):
            return None
        slope, error = probe.estimate.slope[output] / step + 0.0, probe.estimate.error[output] / abs(step)
        return (
            f"the derivative of {self._problem.output_name(output)} with respect to {self._problem.input_name(index)} "
            f"is {derivative + 0.0:.9g}, but finite differences give {slope:.9g} (to within {error:.1g})"
        )


def _bisect(group: range, suspicion: Callable[[range], float]) -> int | None:
    """Follow the more suspect half down to one index, or to where nothing is suspect."""
    level = suspicion(group)
    while level > 1 and len(group) > 1:
        halves = group[: len(group) // 2], group[len(group) // 2 :]
        level, group = max(((suspicion(half), half) for half in halves), key=lambda scored: scored[0])
    return group.start if level > 1 else None


def _forward_excess(probe: _Probe) -> Vector:
    return _excess(probe.tangent - probe.estimate.slope, probe.estimate.error + probe.rounding)


def _excess(gap: Vector | np.floating, explained: Vector | np.floating) -> Vector:
    ratio = np.where(np.isnan(gap), np.inf, np.abs(gap) / explained)
    return np.where((gap == 0) | ~np.isfinite(explained), 0.0, ratio)


def _groups(size: int) -> list[range]:
    return [range(i, i + 1) for i in range(size)] if size <= _ONE_BY_ONE else [range(size)]


def _only(vector: Vector, group: range) -> Vector:
    kept = np.zeros_like(vector)
    kept[group.start : group.stop] = vector[group.start : group.stop]
    return kept


def _power_of_two(x: Vector) -> Vector:
    return np.asarray(np.ldexp(1.0, np.frexp(x)[1] - 1))
