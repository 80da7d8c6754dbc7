"""What reaches Python shares memory and identity as plain Python's result does."""

import copy
import itertools
from dataclasses import dataclass

import numpy as np
import pytest

from enzpy import Const, Duplicated, Forward, Reverse, autodiff, checkpointed, grad, jit, jvp

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")


def reachable(x):
    yield x
    parts = (
        x.values() if isinstance(x, dict) else x if isinstance(x, list | tuple) else getattr(x, "__dict__", {}).values()
    )
    for part in list(parts):
        yield from reachable(part)


def observed(f, args):
    """The values, and who is or overlaps whom, among the arguments before and after the call and its result."""
    before = list(reachable(args))
    everything = [*before, *reachable((f(*args), args))]
    arrays = [x for x in everything if isinstance(x, np.ndarray)]
    objects = [x for x in everything if isinstance(x, list | dict | Body)]
    layouts = [(x.tolist(), x.flags.c_contiguous, x.flags.f_contiguous) for x in arrays]
    same = [x is y for x, y in itertools.combinations(objects, 2)]
    overlaps = [np.shares_memory(x, y) for x, y in itertools.combinations(arrays, 2)]
    for k, x in enumerate(arrays):
        if x.flags.writeable:
            x += k * np.arange(x.size).reshape(x.shape)
    numbers = [x for x in everything if isinstance(x, float)]
    return layouts, same, overlaps, [x.tolist() for x in arrays], numbers


def assert_as_python(f, *args, compiled=None):
    assert observed(compiled or jit(f), copy.deepcopy(args)) == observed(f, copy.deepcopy(args))


@dataclass
class Body:
    x: float
    u: np.ndarray


def ghost_cells(x, n):
    u = np.zeros((n + 2, n + 2))
    return u[1:-1, 1:-1], u, u[0], u.T, u[::-1, ::2]


def halves_that_overlap(x, n):
    u = 2 * x
    return u[:3], u[2:], u[n:n]


def kept_in_the_argument(state, n):
    state["u"] = np.ones(n + 2)
    state["inner"] = state["u"][1:-1]


def marched(x, n):
    for _ in range(n):
        x = x + 1
    return x, x[1:]


def best_so_far(x, n):
    best = x
    for k in range(n):
        x = x + 1
        best = x if k % 2 else best
    return best, x


def trajectory(x, n):
    path = []
    for _ in range(n):
        path.append(x)
        x = x + 1
    return path


def part_of_either(x, n):
    return x[1:] if n > 1 else x[::-1] if n else 2 * x


def new_buffers_that_swap(x, n):
    u, v = 2 * x, 3 * x
    first = u
    for _ in range(n):
        u, v = v, u
    return first, u, v


def sometimes(x, n):
    u = 2 * x
    return (u[::2] if n else None), u


def rows(x, n):
    u = np.outer(x, x)
    return u, [u[k] for k in range(n)], [x[k:] for k in range(n)]


def history(x, n):
    states = [x]
    for k in range(n):
        states.append(states[-1] + 1 if k % 2 else states[-1])
    return states, states[-1]


def lists_of_lists(x, n):
    u = 2 * x
    return u, [[(u[j:], 1.0) for j in range(k)] for k in range(n)]


def windows(x, n):
    u = 2 * x
    return u, np.lib.stride_tricks.sliding_window_view(u, 2), np.broadcast_to(u, (2, len(u)))


def chosen_windows(x, n):
    u = 2 * x
    listed = [window for window in np.lib.stride_tricks.sliding_window_view(x, n + 1)]
    chosen = np.broadcast_to(u, (2, len(u))) if n else np.ones((2, len(u)))
    return u, [2 * window for window in listed], np.sum(chosen), chosen, listed[-1]


def test_a_broadcast_that_was_chosen_or_listed_follows_its_array():
    x = np.arange(4.0)
    u, doubled, total, chosen, last = jit(chosen_windows)(x, 1)
    assert np.array_equal(doubled, [[0, 2], [2, 4], [4, 6]]) and total == 24
    u[:], x[:] = 5, 7
    assert chosen.tolist() == [[5] * 4] * 2 and last.tolist() == [7, 7]


def transposed_and_its_views(x, n):
    t = 2 * np.outer(x, x[1:]).T
    return t[1:, ::-1], t, t[0]


def transposed_and_flattened(x, n):
    t = 2 * np.outer(x, x[1:]).T
    return t, t.ravel(), t.T.ravel()


def reshaped(x, n):
    u = 2 * x
    return u, u.reshape(2, -1), u.reshape(2, -1).T.ravel()


def bodies_so_far(start, n):
    body, bodies = start, [start]
    for k in range(n):
        if k % 2:
            body = Body(body.x + 1, body.u)
        bodies.append(body)
    return bodies, body


def one_object_many_times(start, n):
    shared, table = {"x": start.x}, []
    for i in range(n):
        row = {"x": 1.0 * i}
        for j in range(n):
            table.append(shared if i == j else row if j else {"x": -1.0})
    return shared, table


def kept_or_replaced(start, n):
    first = body = Body(2.0, start.u) if n % 2 else start
    for _ in range(n // 2):
        body = Body(body.x + 1, body.u + 1)
    return first, body


def rows_of_a_table(start, n):
    row = [start.x] * n
    return [row if k % 2 else [0.0] * n for k in range(n)]


def chosen_in_a_branch(start, n):
    bodies = [start if k else Body(3.0, start.u) for k in range(n)]
    if n > 1:
        last = bodies[-1]
    else:
        last = None
    return last, bodies


@pytest.mark.parametrize(
    "f", [bodies_so_far, one_object_many_times, kept_or_replaced, rows_of_a_table, chosen_in_a_branch]
)
def test_objects_keep_their_identity(f):
    compiled = jit(f)
    for n in range(5):
        assert_as_python(f, Body(1.0, np.arange(3.0)), n, compiled=compiled)


PROGRAMS = [
    *(ghost_cells, halves_that_overlap, marched, part_of_either, new_buffers_that_swap, sometimes, rows, history),
    *(best_so_far, trajectory),
    *(lists_of_lists, windows, transposed_and_its_views, transposed_and_flattened, reshaped),
]


@pytest.mark.parametrize("f", PROGRAMS)
def test_results_share_what_numpys_do(f):
    compiled = jit(f)
    for size, n in itertools.product((4, 20), range(4)):  # a small array may be kept in registers
        assert_as_python(f, np.arange(float(size)), n, compiled=compiled)


def test_views_that_are_put_in_an_argument():
    assert_as_python(kept_in_the_argument, {"u": np.zeros(3), "inner": np.zeros(1)}, 3)


def advance(state, steps):
    for _ in checkpointed(range(steps), snapshots=2):
        state["new"][:] = state["old"] * state["old"]
        state["old"], state["new"] = state["new"], state["old"]
    return np.sum(state["old"])


@pytest.mark.parametrize("steps", range(3))
def test_buffers_that_trade_places_are_the_callers_own(steps):
    def buffers():
        return {"old": np.full(3, 2.0), "new": np.zeros(3)}

    for run in (
        lambda state: jit(advance)(state, steps),
        lambda state: autodiff(Forward, advance, Duplicated(state, buffers()), Const(steps)),
        lambda state: autodiff(Reverse, advance, Duplicated(state, buffers()), Const(steps)),
    ):
        state = buffers()
        before = list(state.values())
        run(state)
        assert state["old"] is before[steps % 2] and state["new"] is before[1 - steps % 2]
        assert state["old"].tolist() == [2.0 ** (2**steps)] * 3


def test_a_chosen_argument_is_returned_itself():
    pick, x = jit(lambda a, b, first: a if first else b), np.arange(12.0).reshape(3, 4)
    for a, b in ((x[:, :2], x[:, 2:]), (x, x[:2]), (x.astype(">f8"), x.T)):
        assert pick(a, b, True) is a and pick(a, b, False) is b


def test_the_convenience_layer_still_returns_copies():
    x, v = np.arange(4.0), np.ones(4)
    results = [*jvp(lambda x: marched(x, 0)[0], (x,), (v,)), grad(lambda x: np.sum(x))(x[::2])]
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations([x, v, *results], 2))
    assert results[-1].flags.c_contiguous
