"""Finite differences that choose their own step and estimate their own error."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from enzpy.testing.layout import Vector
from enzpy.testing.problem import Problem

Mask = NDArray[np.bool_]

_FIRST_STEP = 2.0**-6
_RATIO = 2.7  # not a whole number, or rounded values could line up and look exact
_MAX_STEPS = 64
_SAFETY = 8.0
_RESOLVED = 1e-3  # the relative error below which an estimate is more than an accident
_CONVERGED = 1e-10


class Estimate(NamedTuple):
    """Derivatives of every output along one direction. Where there is none, the error is infinite."""

    slope: Vector
    error: Vector
    rounding: Vector
    """The part of `error` that a smaller step would only increase."""
    curvature: Vector


def estimates(problem: Problem, direction: Vector) -> Iterator[Estimate]:
    """Sixth-order estimates with ever smaller steps, down to far below the smallest input that moves."""
    moving = direction != 0
    reach = np.abs(problem.point[moving] / direction[moving])
    finest = np.min(np.where(reach > 0, reach, 1.0) / np.maximum(np.abs(problem.point[moving]), 1.0))
    centre, square = problem.centre, _RATIO**2
    slopes: deque[Vector] = deque(maxlen=3)
    bends: deque[Vector] = deque(maxlen=3)
    for step in _FIRST_STEP / _RATIO ** np.arange(_MAX_STEPS):
        up, down = (problem.evaluate(problem.point + h * direction) for h in (step, -step))
        slopes.append((up - down) / (2 * step))
        bends.append(((up - centre) + (down - centre)) / (2 * step))
        if len(slopes) == 3:
            coarse, fine = (_extrapolate(slopes[i], slopes[i + 1], square) for i in (0, 1))
            slope = _extrapolate(coarse, fine, square**2)
            # Half the gap between the one-sided slopes, less its terms in step and step**3: zero but for a kink.
            kinks = [_extrapolate(bends[i], bends[i + 1], _RATIO) for i in (0, 1)]
            kink = _extrapolate(kinks[0], kinks[1], _RATIO**3)
            rounding = 2 * problem.plain_epsilon * (np.abs(centre) + reach.max() * np.abs(slope)) / step
            error = _SAFETY * np.abs(fine - coarse) + _kink_error(kink, kinks) + rounding
            yield Estimate(slope, np.where(np.isfinite(error), error, np.inf), rounding, 2 * (bends[2] - kink) / step)
        if step < 1e-11 * finest:
            return


def best_estimate(problem: Problem, direction: Vector) -> Estimate:
    """For each output, the estimate at the step where truncation and rounding balance."""
    ladder = estimates(problem, direction)
    best = next(ladder)
    settled = _has_converged(best)
    while not settled.all() and (new := next(ladder, None)) is not None:
        # A function that stops responding has reached the limit of its precision, not a slope of zero.
        settled |= (new.slope == 0) & (new.curvature == 0) & np.isfinite(best.error)
        # Steps far too long for an oscillation give small slopes with small errors, both meaningless.
        sharper = (new.error < best.error) | (is_resolved(new) & ~is_resolved(best) & _contradict(new, best))
        take = sharper & ~settled
        # Rounding noise is only sampled, so the next step's sample of it gets a say.
        past_best = ~settled & ~sharper & is_resolved(best)
        best = best._replace(error=np.where(past_best, np.fmax(best.error, _noise_before(new, best)), best.error))
        best = Estimate(*(np.where(take, *pair) for pair in zip(new, best, strict=True)))
        settled |= past_best | _has_converged(best)
    return best


def is_resolved(estimate: Estimate, relative_error: float = _RESOLVED) -> Mask:
    return estimate.error < relative_error * np.abs(estimate.slope)


def _has_converged(estimate: Estimate) -> Mask:
    at_rounding = np.isfinite(estimate.error) & (estimate.error <= 2 * estimate.rounding)
    return at_rounding | is_resolved(estimate, _CONVERGED)


def _contradict(a: Estimate, b: Estimate) -> Mask:
    return np.abs(a.slope - b.slope) > a.error + b.error


def _noise_before(new: Estimate, best: Estimate) -> Vector:
    return np.where(np.isfinite(new.error), new.error / _RATIO, best.error)


def _kink_error(kink: Vector, unextrapolated: list[Vector]) -> Vector:
    """A true kink is the same at every step and counts once. What varies is noise, and needs a margin."""
    varying = np.minimum(np.abs(kink), np.abs(unextrapolated[1] - unextrapolated[0]))
    return 1.01 * np.abs(kink) + 0.5 * _SAFETY * varying


def _extrapolate(coarse: Vector, fine: Vector, shrinks_by: float) -> Vector:
    """Richardson's step: cancels the error term that is `shrinks_by` times smaller in `fine`."""
    return fine + (fine - coarse) / (shrinks_by - 1)
