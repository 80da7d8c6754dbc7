"""Calibrate a predator-prey model with SciPy, by differentiating through a Runge-Kutta solver."""

import numpy as np
from scipy.optimize import least_squares

import enzpy

NAMES = ("prey births", "predation", "predator deaths", "predator births")
TRUE = np.array([1.1, 0.4, 0.4, 0.1])
DT, STEPS_PER_YEAR, YEARS = 0.02, 50, 20


def rates(state, params):
    prey, predators = state
    births, predation, deaths, growth = params
    return np.array([prey * (births - predation * predators), predators * (growth * prey - deaths)])


def simulate(params):
    state, yearly = np.array([8.0, 3.0]), np.empty((YEARS, 2))
    for year in range(YEARS):
        for _ in range(STEPS_PER_YEAR):
            k1 = rates(state, params)
            k2 = rates(state + DT / 2 * k1, params)
            k3 = rates(state + DT / 2 * k2, params)
            k4 = rates(state + DT * k3, params)
            state = state + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        yearly[year] = state
    return yearly


def residuals(params, counts):
    return np.log(simulate(params) / counts).ravel()


def main():
    counts = simulate(TRUE) * np.random.default_rng(0).lognormal(0.0, 0.05, (YEARS, 2))
    guess = [0.9, 0.3, 0.5, 0.15]
    fit = least_squares(enzpy.jit(residuals), guess, enzpy.jacobian(residuals), bounds=(0, 5), args=(counts,))

    variance = 2 * fit.cost / (fit.fun.size - fit.x.size)
    errors = np.sqrt(variance * np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))
    print(f"{fit.njev} Jacobians\n{'':16}{'error':>8}{'fitted':>8}{'true':>8}")
    for row in zip(NAMES, errors, fit.x, TRUE, strict=True):
        print("{:16}{:8.3f}{:8.3f}{:8.3f}".format(*row))


if __name__ == "__main__":
    main()
