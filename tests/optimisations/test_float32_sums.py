"""Derivatives that add up many float32 terms are as accurate as NumPy's sum. Equal terms are the hardest case."""

import re

import numpy as np
import pytest
from against_plain import agree, ir_of, normal

import enzpy
from enzpy import checkpointed, cuda, grad, jit, jvp, prange

N = 300_000  # a float32 total of so many tenths is off by 3e-3
TENTH = np.float32(0.1)
TOTAL = N * float(TENTH)


def tenths(*shape):
    return np.full(shape, TENTH)


def ones(*shape):
    return np.ones(shape, np.float32)


def close(got, want, rtol=5e-6):
    np.testing.assert_allclose(got, np.broadcast_to(want, np.shape(got)), rtol=rtol)


def in_a_loop(w, x, loop=range):
    total = np.float32(0)
    for i in loop(len(x)):
        total += w * x[i]
    return total


def by_element(w, x, loop=range):
    total = np.float32(0)
    for i in loop(len(x)):
        for j in range(len(w)):
            total += w[j] * x[i]
    return total


def in_a_branch(w, x):
    total = np.float32(0)
    i = 0
    while i < len(x):
        if x[i] > 0:
            total += w * x[i]
        i += 1
    return total


def over_time(w, x, loop=range):
    u = np.zeros_like(w)
    for t in loop(len(x)):
        u = u + w * x[t]
    return np.sum(u)


def with_snapshots(steps):
    return checkpointed(range(steps), snapshots=30)


def stepped(w, x):
    s = np.float32(0)
    for t in with_snapshots(len(x)):
        s = s + w * x[t]
    return s


def halves(w, x, start, stop):
    if stop - start == 1:
        return w * x[start]
    return halves(w, x, start, (start + stop) // 2) + halves(w, x, (start + stop) // 2, stop)


def halves_of_an_array(w, x, start, stop):
    if stop - start == 1:
        return w[start % 2] * x[start] * 2
    middle = (start + stop) // 2
    return halves_of_an_array(w, x, start, middle) + halves_of_an_array(w, x, middle, stop)


def beside_its_results(w, x):
    y = np.empty(len(x) + 1, np.float32)
    y[0] = w
    for i in range(len(x)):
        y[i + 1] = y[0] * x[i]
    return np.sum(y[1:])


def of_a_changing_length(w, x):
    for _ in range(len(w) - 1):
        w = w[1:] * 1
    return np.sum(w * x)


def through_a_list(w, x):
    layers = [w * 1 for _ in range(len(w))]
    total = 0.0
    for layer in layers:
        total += np.sum(layer * x[:, None])
    return total / len(w)


def by_vectors(w, x):
    total = 0.0
    for t in range(len(x)):
        total += np.sum(w @ x[t])
    return total


def on_the_diagonal(w, x):
    k = np.arange(len(x)) * 7 % 2
    return np.sum(w[k, k.copy()] * x) + TOTAL * (w[0, 1] + w[1, 0])


def held_at_an_edge(index):
    def f(w, x):
        total = 0.0
        for i in range(len(x)):
            total += w[index(i, len(w))] * x[i]
        return total

    return f


def in_turns(w, x):
    one, other, total = w, w * 1, 0.0
    for i in range(len(x)):
        total += one[0] * x[i]
        one, other = other, one
    return total


def through_views(w, x):
    layers, total = [w[k : k + 1] for k in range(len(w))], 0.0
    for i in range(len(x)):
        for layer in layers:
            total += np.sum(layer * x[i])
    return total


def small_state(w, x):
    own = np.empty(2, np.float32)
    own[0], own[1] = w[0], w[1]
    return np.sum(own[0] * x + own[1] * x)


CASES = {
    "python float": (lambda w, x: np.sum(w * x), 0.5, tenths(N)),
    "float32": (in_a_loop, np.float32(2), tenths(N)),
    "branch": (in_a_branch, np.float32(2), tenths(N)),
    "prange": (lambda w, x: in_a_loop(w, x, prange), np.float32(2), tenths(N)),
    "checkpointed": (stepped, np.float32(2), tenths(N)),
    "recursion": (lambda w, x: halves(w, x, 0, len(x)), np.float32(2), tenths(N)),
    "extent of 1": (lambda w, x: np.sum(w * x), ones(1), tenths(N)),
    "bias": (lambda w, x: np.sum(w * x), ones(3), tenths(N, 3)),
    "row": (lambda w, x: np.sum(w * x), ones(1, 3), tenths(N, 3)),
    "column": (lambda w, x: np.sum(w * x), ones(3, 1), tenths(3, N)),
    "channels": (lambda w, x: np.sum(w[:, None, None] * x), ones(2), tenths(30, 2, 100, 100)),
    "broadcast_to": (lambda w, x: np.sum(np.broadcast_to(w, x.shape) * x), ones(1), tenths(N)),
    "repeat": (lambda w, x: np.sum(np.repeat(w, N) * x), ones(2), tenths(2 * N)),
    "tile": (lambda w, x: np.sum(np.tile(w, N) * x), ones(2), tenths(2 * N)),
    "strided": (lambda w, x: np.sum(w[::-1] * x), ones(6)[::2], tenths(N, 3)),
    "elements": (by_element, ones(3), tenths(N)),
    "elements in prange": (lambda w, x: by_element(w, x, prange), ones(3), tenths(N)),
    "elements in recursion": (lambda w, x: halves_of_an_array(w, x, 0, len(x)), ones(2), tenths(N)),
    "time": (over_time, ones(3), tenths(N)),
    "time with snapshots": (lambda w, x: over_time(w, x, with_snapshots), ones(3), tenths(N)),
    "gather": (lambda w, x: np.sum(w[np.arange(len(x)) % 2] * x), ones(2), tenths(2 * N)),
    "embedding": (lambda w, x: np.sum(w[x.astype(np.int64)] * TENTH), ones(1, 4), tenths(N)),
    "pairs of indices": (on_the_diagonal, ones(2, 2), tenths(2 * N)),
    "filter": (lambda w, x: np.sum(np.convolve(x, w)), ones(3), tenths(N)),
    "temporary": (lambda w, x: np.sum(np.exp(w - 1) * x), ones(3), tenths(N, 3)),
    "mean": (lambda w, x: np.sum(w.mean(axis=0, keepdims=True) * x), ones(1, 3), tenths(N, 3)),
    "maximum": (lambda w, x: np.sum(np.max(w) * x), ones(1), tenths(N)),
    "cumsum": (lambda w, x: np.sum(np.cumsum(np.concatenate((w, 0 * x[1:]))) * x), ones(1), tenths(N)),
    "beside its results": (beside_its_results, np.float32(2), tenths(N)),
    "changing length": (of_a_changing_length, ones(1), tenths(N)),
    "list": (through_a_list, ones(2), tenths(N)),
    "list of views": (through_views, ones(2), tenths(N)),
    "arrays in turns": (in_turns, ones(1), tenths(N)),
    "small array": (small_state, ones(2), tenths(N)),
    "tall product": (lambda w, x: np.sum(x @ w), ones(2, 3), tenths(N, 2)),
    "tall by a vector": (lambda w, x: np.sum(x @ w), ones(5), tenths(N, 5)),
    "stack of products": (lambda w, x: np.sum(x @ w), ones(5, 5), tenths(N // 5, 5, 5)),
    "products in a loop": (by_vectors, ones(5, 6), tenths(N, 6)),
    "einsum": (lambda w, x: np.einsum("j,ij,ij->", w, x, x / x), ones(3), tenths(N, 3)),
}


@pytest.mark.parametrize("name", CASES)
def test_a_gradient_of_many_terms(name):
    f, w, x = CASES[name]
    close(grad(f)(w, x), TOTAL)


@pytest.mark.parametrize("name", ["float32", "bias", "elements", "tall product"])
def test_a_tangent_of_many_terms(name):
    f, w, x = CASES[name]
    close(jvp(lambda w: f(w, x), (w,), (w * 0 + 1,))[1], TOTAL * np.size(w))


@pytest.mark.parametrize("common", [0, 100, N])
def test_one_common_index_among_rare_ones(common):
    index = np.random.default_rng(0).permutation(np.concatenate([np.arange(-N, 0), np.full(common, 5)]))
    close(grad(lambda w, index: np.sum(w[index] * TENTH))(ones(N), index), np.bincount(index % N) * float(TENTH))


@pytest.mark.parametrize(
    "index", [lambda i, n: min(i, n - 1), lambda i, n: max(i - n, 0), lambda i, n: i if i < n else 0]
)
def test_an_index_that_is_held_for_half_the_loop(index):
    counts = np.bincount([index(i, N) for i in range(2 * N)])
    close(grad(held_at_an_edge(index))(ones(N), tenths(2 * N)), counts * float(TENTH))


def test_second_order():
    x = tenths(N, 2)
    close(np.diag(enzpy.hessian(lambda w: np.sum(w * w * x) / 2)(ones(2))), TOTAL)


def test_split_and_batched_modes():
    x = tenths(N, 2)
    _, pullback = enzpy.vjp(lambda w: w * x, ones(2))
    close(pullback(ones(N, 2))[0], TOTAL)
    close(np.diag(enzpy.jacobian(lambda w: np.sum(w * x, axis=0))(ones(2))), TOTAL)


def test_a_shadow_keeps_what_it_held():
    shadow = np.array([5, 7], np.float32)
    enzpy.autodiff(enzpy.Reverse, by_element, enzpy.Duplicated(ones(2), shadow), enzpy.Const(tenths(N)))
    close(shadow, [TOTAL + 5, TOTAL + 7])


@cuda.jit
def scaled(w, a, x, y):
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        y[i] = (w[0] + a) * x[i]


@pytest.mark.parametrize("blocks", [1, N // 32])
def test_a_kernel(blocks):
    def f(w, a, x):
        y = np.empty_like(x)
        scaled[blocks, 32](w, a, x, y)
        return np.sum(y)

    for gradient in grad(f, (0, 1))(ones(1), np.float32(1), tenths(N)):
        close(gradient, TOTAL)


def stencil(u, steps):
    for _ in range(steps):
        u[1:-1] += TENTH * (u[2:] - 2 * u[1:-1] + u[:-2])


def periodic(u, out):
    for i in range(len(u)):
        out[i] = u[i - 1] * u[(i + 1) % len(u)] + (u[0] if i == 0 else u[max(i - 2, 0)])


@pytest.mark.parametrize(
    ("f", "args"),
    [(lambda x: np.sum(np.sin(x) * x), [ones(3, 3)]), (stencil, [ones(9), 3]), (periodic, [ones(9), ones(9)])],
)
def test_a_few_terms_need_no_twin(f, args):
    assert "twin" not in ir_of(f, *args)


def test_operands_that_might_have_broadcast_take_no_more_memory():
    sizes = re.findall(
        r"twin\S* = alloc zeroed \*f64 (%\d+)", text := ir_of(lambda x, y: np.sum(x * y), ones(9), ones(9))
    )
    assert len(sizes) == 2 and all(re.search(rf"{size} = select %\d+, %\w+, 0\n", text) for size in sizes)


def shares_an_array(y, index):
    for i in range(len(index)):
        y[i % 5] = np.sin(y[index[i]]) * y[7] + np.float32(0.5) * y[i % 5]


@pytest.mark.parametrize("n", [10, 400])
def test_an_array_that_is_read_and_written_while_it_has_a_twin(n):
    agree(shares_an_array, 0.5 * normal(8).astype(np.float32), np.arange(n) * 3 % 8, rtol=1e-4)


REDUCTIONS = {
    "sum": lambda x: np.sum(x),
    "down columns": lambda x: np.sum(x, axis=0),
    "mean": lambda x: np.mean(x, axis=0),
    "var": lambda x: np.var(x * np.arange(len(x), dtype=np.float32)[:, None], axis=0),
    "dot": lambda x: x[:, 0] @ x[:, 1],
    "vdot": lambda x: np.vdot(x, x),
    "norm": lambda x: np.linalg.norm(x),
    "norm of columns": lambda x: np.linalg.norm(x, axis=0),
    "einsum": lambda x: np.einsum("ij,ij->j", x, x),
    "small product": lambda x: x.reshape(-1, 2).T @ x.reshape(-1, 2),
    "average": lambda x: np.average(x[:, 0], weights=x[:, 1]),
    "convolve": lambda x: np.convolve(x[:, 0], x[:, 1], "valid"),
    "trapezoid": lambda x: np.trapezoid(x, axis=0),
}


@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_reduction_is_as_accurate_as_numpys_along_its_best_axis(name):
    f, x = REDUCTIONS[name], np.asfortranarray(tenths(N, 2))
    close(jit(f)(x), f(x.astype(np.float64)))
