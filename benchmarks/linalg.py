"""Gradients through linear algebra against JAX's, on one core."""

import os
from types import SimpleNamespace

from timing import best_seconds, pin_to_one_core

pin_to_one_core()
os.environ["JAX_ENABLE_X64"] = "1"

import jax  # noqa: E402
import numpy as np  # noqa: E402
import scipy.linalg  # noqa: E402
import scipy.special  # noqa: E402

import enzpy  # noqa: E402


def programs(np, scipy):
    def gaussian_process(p, x, y):
        kernel = np.exp(p[0] - 0.5 * (x[:, None] - x) ** 2 * np.exp(p[1])) + np.exp(p[2]) * np.eye(len(x))
        lower = np.linalg.cholesky(kernel)
        whitened = scipy.linalg.solve_triangular(lower, y, lower=True)
        return 0.5 * whitened @ whitened + np.sum(np.log(np.diag(lower)))

    def solve(a, b):
        return np.sum(np.linalg.solve(a, b) ** 2)

    def eigh(a):
        values, vectors = np.linalg.eigh(a + a.T)
        return np.sum(vectors[0] * vectors[1] * values)

    def logistic(w, x, y):
        return np.sum((scipy.special.expit(x @ w) - y) ** 2)

    def attention(q, k, v):
        return np.sum((scipy.special.softmax(np.einsum("hid,hjd->hij", q, k), axis=-1) @ v) ** 2)

    def product(a, b):
        return np.sum((a @ b) ** 2)

    return SimpleNamespace(**locals())


def main():
    normal = np.random.default_rng(0).standard_normal
    cases = {
        "Gaussian process, 300 points": ("gaussian_process", np.zeros(3), normal(300), normal(300)),
        "solve, 200 x 200": ("solve", normal((200, 200)), normal(200)),
        "eigh, 200 x 200": ("eigh", normal((200, 200))),
        "logistic regression, 5000 x 100": ("logistic", normal(100), normal((5000, 100)), normal(5000)),
        "attention, 4 x 128 x 32": ("attention", *normal((3, 4, 128, 32))),
        "2000 systems of 3 x 3": ("solve", normal((2000, 3, 3)), normal((2000, 3, 1))),
        "2000 products of 3 x 3": ("product", *normal((2, 2000, 3, 3))),
    }
    ours, theirs = programs(np, scipy), programs(jax.numpy, jax.scipy)
    print(f"{'gradient of':34}{'enzpy, ms':>10}{'JAX, ms':>10}{'ratio':>8}")
    for title, (name, *args) in cases.items():
        mine, peer = compare(getattr(ours, name), getattr(theirs, name), args)
        print(f"{title:34}{1e3 * mine:10.3f}{1e3 * peer:10.3f}{mine / peer:8.2f}")


def compare(f, in_jax, args):
    gradient, peer, placed = enzpy.grad(f), jax.jit(jax.grad(in_jax)), jax.device_put(args)
    want = np.asarray(peer(*placed))
    np.testing.assert_allclose(gradient(*args), want, atol=1e-8 * np.abs(want).max())
    return best_seconds(lambda: gradient(*args), lambda: peer(*placed).block_until_ready())


if __name__ == "__main__":
    main()
