"""A higher derivative of a function that has a rule for one direction, and a body whose derivative is useless."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from enzpy import Array, CompileError, grad, hessian, hvp, jacobian, jvp, stop_gradient
from enzpy.rules import external, forward_rule, reverse_rule, split_rule

SECOND, THIRD = -1 / 144, 10 / 27 / 256  # of the cube root at 8
either_rule = pytest.mark.parametrize("direction", ["forward", "reverse"])


def cube_root(direction, opaque=False):
    def root(a):
        return stop_gradient(a) ** (1 / 3)

    root = external(math.cbrt, returns=float) if opaque else root
    if direction == "forward":
        forward_rule(root)(lambda args, y, tangents: tangents[0] / (3 * y * y))
    else:
        reverse_rule(root)(lambda args, y, dy: (dy / (3 * root(args[0]) * y),))
    return root


def slope(f):
    return lambda a: jvp(f, (a,), (1.0,))[1]


@either_rule
@pytest.mark.parametrize("opaque", [False, True])
def test_every_mixture_of_directions(direction, opaque):
    root = cube_root(direction, opaque)
    for second in (slope(grad(root)), grad(slope(root)), hessian(root)):
        assert_allclose(second(8.0), SECOND)
    for third in (slope(slope(grad(root))), grad(slope(grad(root))), grad(grad(slope(root)))):
        assert_allclose(third(8.0), THIRD)


def test_a_first_derivative_with_no_rule_is_of_the_body():
    assert grad(cube_root("forward"))(8.0) == slope(cube_root("reverse"))(8.0) == 0.0


def test_a_jacobian_of_rules_for_opposite_directions():
    first, second = cube_root("forward"), cube_root("reverse")
    assert_allclose(jacobian(lambda x: first(x[0]) + second(x[1]))(np.full(2, 8.0)), [1 / 12, 1 / 12])


@either_rule
def test_a_solver_whose_rule_calls_it(direction):
    solve = external(np.linalg.solve, returns=Array[float, 1])
    if direction == "forward":

        def solver(a, b):
            return np.linalg.solve(a, b)

        forward_rule(solve := solver)(lambda args, y, d: solver(args[0], d[1] - d[0] @ y))
    else:

        @reverse_rule(solve)
        def _(args, y, dy):
            z = solve(args[0].T, dy)
            return -np.outer(z, y), z

    def loss(solve):
        return lambda x: np.sum(solve(np.diag(x) + np.array([[1.0, 0.2], [0.5, 1.0]]), x * x) ** 3)

    x, v = np.array([1.0, 2.0]), np.array([0.3, -1.0])
    assert_allclose(hvp(loss(solve), x, v), hvp(loss(lambda a, b: np.linalg.solve(a, b)), x, v))


def test_a_cotangent_that_is_nan_for_a_constant_argument():
    def power(a, p, label):
        return {"y": stop_gradient(a) ** p}

    reverse_rule(power)(
        lambda args, y, dy: (dy["y"] * args[1] * y["y"] / args[0], dy["y"] * y["y"] * np.log(args[0]), None)
    )
    assert_allclose(hvp(lambda a: power(a, 3.0, "cube")["y"], -2.0, 1.0), -12.0)


def test_a_rule_that_is_not_linear_is_refused():
    def clipped(a):
        return a

    reverse_rule(clipped)(lambda args, y, dy: (np.clip(dy, -0.1, 0.1),))
    with pytest.raises(ValueError, match="not linear; give it a forward and a reverse rule"):
        hvp(lambda a: clipped(a) ** 2, 1.0, 1.0)


@pytest.mark.parametrize("second", [hessian, lambda f: slope(grad(f))])
def test_a_split_rule_whose_augmented_has_no_derivative_is_refused(second):
    def root(a):
        return stop_gradient(a) ** (1 / 3)

    def augmented(a):
        y = stop_gradient(a) ** (1 / 3)
        return y, y

    def reverse(args, shadows, y, dy):
        return (dy / (3 * y * y),)

    split_rule(root, augmented, reverse)
    with pytest.raises(CompileError, match="whose derivative is zero"):
        second(root)(8.0)
    step = cube_root("reverse")
    split_rule(root, lambda a: (step(a),) * 2, reverse)
    assert_allclose(second(root)(8.0), SECOND)


def test_a_rule_that_gives_nan_for_a_stationary_zero_is_not_made_zero():
    forward, reverse = cube_root("forward"), cube_root("reverse")
    assert math.isnan(grad(lambda a: reverse(a) ** 3)(0.0))  # the slope is 1
    assert math.isnan(slope(lambda a: forward(a * a * a))(0.0))


@either_rule
def test_a_constant_factor_or_a_seed_of_zero_silences_a_rule(direction):
    root, x = cube_root(direction), np.array([0.0, 8.0])
    assert_allclose(jacobian(lambda x: np.array([root(x[0]), root(x[1])]))(x), [[np.inf, 0], [0, 1 / 12]])

    def weighted(x, w):
        total = 0.0
        for i in range(len(x)):
            total += w[i] * root(x[i]) if direction == "reverse" else root(w[i] * x[i])
        return total

    assert_allclose(jacobian(weighted)(x, np.array([0.0, 1.0])), [0, 1 / 12])
