"""Recover a driven pendulum's parameters from noisy angles, by differentiating through its simulation."""

import math
import time
import timeit

import numpy as np

import enzpy

NAMES = ("stiffness", "damping", "drive", "start angle")
TRUE = np.array([4.0, 0.35, 1.2, 1.0])
GUESS = np.array([3.0, 1.0, 0.5, 0.5])
DT, STEPS_PER_SAMPLE, SAMPLES = 0.001, 50, 400


def simulate(params, samples):
    stiffness, damping, drive, angle = params[0], params[1], params[2], params[3]
    velocity, t = 0.0, 0.0
    angles = np.empty(samples)
    for i in range(samples):
        for _ in range(STEPS_PER_SAMPLE):
            velocity += DT * (drive * math.cos(1.3 * t) - stiffness * math.sin(angle) - damping * velocity)
            angle += DT * velocity
            t += DT
        angles[i] = angle
    return angles


def misfit(params, observed):
    angles = simulate(params, len(observed))
    total = 0.0
    for i in range(len(observed)):
        total += (angles[i] - observed[i]) ** 2
    return total / len(observed)


def main():
    observed = simulate(TRUE, SAMPLES) + np.random.default_rng(0).normal(0.0, 0.05, SAMPLES)
    misfit_and_gradient = enzpy.value_and_grad(misfit)

    start = time.perf_counter()
    misfit_and_gradient(GUESS, observed)
    print(f"first call, which compiles or loads from the cache: {time.perf_counter() - start:.2f} s\n")

    params, mean, square = GUESS.copy(), 0.0, 0.0
    for step in range(1, 151):  # Adam
        loss, gradient = misfit_and_gradient(params, observed)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient**2
        params -= 0.03 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
        if step == 1 or step % 25 == 0:
            print(f"step {step:3d}  misfit {loss:.5f}")

    print(f"\n{'':12}{'fitted':>8}{'true':>8}")
    for name, fitted, true in zip(NAMES, params, TRUE, strict=True):
        print(f"{name:12}{fitted:8.3f}{true:8.3f}")

    compiled = min(timeit.repeat(lambda: misfit_and_gradient(params, observed), number=1, repeat=20))
    # A list, because the interpreter is faster on Python's floats than on NumPy's.
    plain = min(timeit.repeat(lambda: simulate(params.tolist(), SAMPLES), number=1, repeat=5))
    print(f"\nvalue and gradient through {SAMPLES * STEPS_PER_SAMPLE:,} time steps: {compiled * 1e3:.2f} ms")
    print(f"the simulation alone, in plain Python: {plain * 1e3:.2f} ms ({plain / compiled:.1f} times as long)")


if __name__ == "__main__":
    main()
