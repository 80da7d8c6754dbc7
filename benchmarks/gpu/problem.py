"""A case at one size, and what its adjoint must leave behind."""

from pathlib import Path

import numpy as np
from cases import CASES

TOLERANCE = 2e-4  # float32 sums in different orders, relative to the array's largest element
STEP = 1e-7
DIRECTIONS = 3


class Problem:
    """An adjoint's *outcome* is the final contents of the written arrays, and the final shadows, each by name."""

    def __init__(self, name, large=False):
        self.name, self.case = name, CASES[name]
        self.size = self.case.LARGE if large else self.case.SMALL
        self.source = Path(self.case.__file__).with_suffix(".cu")
        rng = np.random.default_rng(0)
        self.arguments = self.case.arguments(rng, *self.size)
        # No shadow starts at zero, so that one that is overwritten in place of added to is noticed.
        self.shadows = {
            name: rng.random(x.shape, np.float32) - 0.5
            for name, x in self.arguments.items()
            if name in self.case.INPUTS + self.case.OUTPUTS
        }

    def check(self, who, outcome):
        """Hold an outcome to the NumPy formula in float64, and to its central differences in random directions."""
        (outputs, shadows), rng = outcome, np.random.default_rng(1)
        start = {name: np.float64(self.arguments[name]) for name in self.shadows}
        for name, want in self._outputs(start).items():
            self._require_close(who, name, outputs[name], want)
        for name, x in start.items():
            for direction in rng.uniform(-1, 1, (DIRECTIONS, *x.shape)):
                above, below = (self._final(start | {name: x + step * direction}) for step in (STEP, -STEP))
                want = sum(np.vdot(seed, above[k] - below[k]) for k, seed in self.shadows.items()) / (2 * STEP)
                got = np.vdot(shadows[name], direction)
                if not abs(got - want) <= TOLERANCE * np.linalg.norm(shadows[name]):
                    raise SystemExit(f"{self.name}, {who}: the slope along `{name}` is {got:.7g}, not {want:.7g}")

    def compare(self, who, outcome, trusted):
        for kind, got, want in zip(("", "the shadow of "), outcome, trusted):
            for name in want:
                self._require_close(who, kind + name, got[name], want[name])

    def _outputs(self, arrays):
        return dict(zip(self.case.OUTPUTS, self.case.formula(np, **self.arguments | arrays)))

    def _final(self, arrays):
        return arrays | self._outputs(arrays)

    def _require_close(self, who, what, got, want):
        error = np.abs(got - want).max()
        if not error <= TOLERANCE * np.abs(want).max():
            raise SystemExit(f"{self.name}, {who}: {what} is wrong by {error:.1e}")
