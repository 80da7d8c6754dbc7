"""The entry point: checks one order of derivative after another."""

from typing import Any

import numpy as np

from enzpy.testing.arguments import name_arguments
from enzpy.testing.comparison import Comparison
from enzpy.testing.problem import Problem


def check_gradients(f: Any, *args: Any, order: int = 1, rtol: float | None = None, atol: float | None = None) -> None:
    """Compare forward and reverse mode with finite differences of the uncompiled `f`.

    Arguments are plain or annotated. Every float in a plain one is differentiated; `Const` and `Val` opt out, and the
    shadows given are not used. The outputs are the result and whatever `f` writes into a differentiated argument.
    The arguments, and the state that `f` captures, are left as they were.

    A derivative `d` passes when it is within `atol + rtol * abs(d)` of the finite difference, plus that difference's
    own estimated error. So at a kink, anything between the one-sided slopes passes. A few dozen inputs are checked one
    by one; more are screened along random directions, and the same ones on every call.

    Args:
        order: 2 also checks both modes over reverse mode, against differences of the gradient checked before.
        rtol: by default 1e-6, or 2e-4 where float32 is involved.
        atol: by default the rounding error to expect, given the size of the other derivatives.

    Raises:
        AssertionError: naming the mode, the argument, the index and both values.
    """
    if not isinstance(order, int) or order < 1:
        raise ValueError(f"order must be a positive integer, not {order!r}")
    for name, tolerance in (("rtol", rtol), ("atol", atol)):
        if tolerance is not None and not tolerance >= 0:
            raise ValueError(f"{name} must be zero or more, not {tolerance!r}")

    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        problem = Problem(name_arguments(f, args), rng)
        for level in range(1, order + 1):
            if level > 1:
                problem = problem.of_gradient(rng)
            if mismatch := Comparison(problem, rng, rtol, atol).find_mismatch():
                raise AssertionError(mismatch if level == 1 else f"at order {level}, {mismatch}")
