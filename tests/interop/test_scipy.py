"""Derivatives drop into SciPy's solvers as they are."""

import numpy as np
import pytest
from interop_models import close

import enzpy

optimize = pytest.importorskip("scipy.optimize")
integrate = pytest.importorskip("scipy.integrate")

START = [1.3, 0.7, 0.8, 1.9, 1.2]


def rosenbrock(x, steepness):
    total = 0.0
    for i in range(x.size - 1):
        total += steepness * (x[i + 1] - x[i] ** 2) ** 2 + (1.0 - x[i]) ** 2
    return total


def hessp(x, v, steepness):
    return enzpy.hvp(lambda x: rosenbrock(x, steepness), x, v)


@pytest.mark.slow(keep=2)
@pytest.mark.parametrize(
    ("method", "second"),
    [
        ("L-BFGS-B", {}),
        ("SLSQP", {}),
        ("Newton-CG", {"hessp": hessp}),
        ("trust-constr", {"hessp": hessp}),
        ("trust-exact", {"hess": enzpy.hessian(rosenbrock)}),
    ],
)
def test_minimize(method, second):
    result = optimize.minimize(enzpy.value_and_grad(rosenbrock), START, (100,), method, jac=True, tol=1e-12, **second)
    close(result.x, np.ones(5), 1e-4)


def decay(params, t, observed, offset=0.0):
    return params[0] * np.exp(-params[1] * t) + offset - observed


@pytest.mark.parametrize("method", ["trf", "lm"])
def test_least_squares(method):
    t = np.linspace(0, 3, 20)
    given = {"args": (t, 2 * np.exp(-0.7 * t) + 1), "kwargs": {"offset": 1.0}, "method": method}
    close(optimize.least_squares(enzpy.jit(decay), [1, 1], enzpy.jacobian(decay), **given).x, [2, 0.7])


def test_curve_fit_and_root():
    def model(t, params):
        return params[0] * np.exp(-params[1] * t)

    t, slopes = np.linspace(0, 3, 20), enzpy.jacobian(model, 1)
    fitted, _ = optimize.curve_fit(
        lambda t, *p: model(t, p), t, model(t, (2, 0.7)), [1.0, 1.0], jac=lambda t, *p: slopes(t, np.array(p))
    )
    close(fitted, [2, 0.7])

    def circle(x):
        return [x[0] ** 2 + x[1] ** 2 - 2, x[0] - x[1]]

    close(optimize.root(enzpy.jit(circle), [2, 0.5], jac=enzpy.jacobian(circle)).x, [1, 1])


def robertson(t, y, rate):
    a, b, c = y
    return np.array([-0.04 * a + 1e4 * b * c, 0.04 * a - 1e4 * b * c - rate * b * b, rate * b * b])


@pytest.mark.parametrize("method", ["BDF", "Radau", "LSODA"])
def test_solve_ivp(method):
    problem = {"t_span": (0, 40), "y0": [1, 0, 0], "method": method, "args": (3e7,), "rtol": 1e-8, "atol": 1e-12}
    ours = integrate.solve_ivp(enzpy.jit(robertson), jac=enzpy.jacobian(robertson, 1), **problem)
    assert ours.njev > 0
    close(ours.y[:, -1], integrate.solve_ivp(robertson, **problem).y[:, -1], 1e-5)
