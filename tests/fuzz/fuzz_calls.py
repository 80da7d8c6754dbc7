"""What random programs call to meet rules and inner derivatives. `CLOSED_FORMS` is what the oracle calls instead."""

import numpy as np

from enzpy import grad, jvp, vjp
from enzpy.rules import forward_rule, reverse_rule, split_rule


def ruled(p, v):
    return np.sin(p) * np.cos(v)


reverse_rule(ruled)(
    lambda args, y, dy: (dy * np.cos(args[0]) * np.cos(args[1]), -np.sin(args[1]) * np.sum(dy * np.sin(args[0])))
)
forward_rule(ruled)(
    lambda args, y, d: d[0] * np.cos(args[0]) * np.cos(args[1]) - d[1] * np.sin(args[1]) * np.sin(args[0])
)


def ruled_in_place(p):
    p[:] = np.sin(p)


def _augmented(p):
    slope = np.cos(p)
    ruled_in_place(p)
    return None, slope


def _reverse(args, shadows, slope, dy):
    if shadows[0] is not None:
        shadows[0][:] *= slope
    return (None,)


split_rule(ruled_in_place, _augmented, _reverse)


def _overwriting(z, v):
    for i in range(len(z)):
        z[i] = np.sin(z[i] + v)
    return np.sum(z)


COMPILED = {
    "ruled": ruled,
    "ruled_in_place": ruled_in_place,
    "by_grad": lambda p, v: grad(_overwriting)(p, v),
    "by_jvp": lambda p, v: jvp(lambda z: np.sin(z + v), (p,), (np.ones_like(p),))[1],
    "by_vjp": lambda p, v: vjp(lambda z: _overwriting(z, v), p)[1](1.0)[0],
}
CLOSED_FORMS = COMPILED | dict.fromkeys(("by_grad", "by_jvp", "by_vjp"), lambda p, v: np.cos(p + v))
