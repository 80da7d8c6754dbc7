"""The ways in which the steps of a checkpointed loop hand on their state."""

import numpy as np
import pytest
from reference import Programs, assert_close, check, differences, sample

from enzpy import CompileError, checkpointed, grad
from enzpy.rules import reverse_rule

programs = Programs()
program = programs(sample(3), 7)


@program
def substeps_and_renormalising(x, steps):
    for t in checkpointed(range(steps), snapshots=3):
        for _ in range(t % 3):
            x = x + 0.1 * np.cos(x)
        if t % 2:
            x = x / x.sum()
    return x @ x


@program
def keeps_the_best(x, steps):
    best = x
    for _ in checkpointed(range(steps), snapshots=2):
        x = np.sin(2 * x) + 0.2
        best = x if x[0] > best[0] else best
    return x @ best


@program
def views_of_one_array(x, steps):
    v = x[::-1]
    for _ in checkpointed(range(steps), snapshots=2):
        x, v = np.stack([x + 0.1 * v, v - 0.1 * np.sin(x)])
    return x @ v


@program
def writes_to_the_argument_until_it_is_rebound(x, steps):
    first = x
    for t in checkpointed(range(steps), snapshots=2):
        x *= first[0]
        if t == 2:
            x = np.sin(x)
    return x @ first


@program
def is_left_early(x, steps):
    for t in checkpointed(range(steps), snapshots=2):
        x = np.sin(x)
        if t == 4:
            break
    else:
        x = 2 * x
    return x @ x


@programs(sample(2), 20)
def appends_numbers(x, steps):
    seen = [1.0]
    for t in checkpointed(range(steps), snapshots=3):
        x = np.sin(x) + 0.1 * seen[-1]
        seen.append(x[0])
        if t % 2:
            seen.append(x[1])
    return sum(seen)


@programs(0.5, 20)
def fills_a_list(x, steps):
    seen = [0.0] * steps
    for t in checkpointed(range(steps), snapshots=3):
        x = seen[t] = np.sin(x) + 0.1 * seen[t - 1]
    return sum(seen)


def root(x):
    return np.sqrt(x)


@reverse_rule(root)
def _(args, y, dy):
    return (dy / (2 * y),)


@program
def comes_from_a_rule(x, steps):
    for _ in checkpointed(range(steps), snapshots=2):
        x = root(x + x[0])
    return x @ x


@program
def in_place_within_a_loop_that_rebinds(x, steps):
    for _ in range(steps // 2):
        x = np.sin(x)
        for _ in checkpointed(range(steps), snapshots=2):
            x += 0.1 * x * x
    return x @ x


@program
def rebinds_within_a_while_loop(x, steps):
    while steps > 4:
        for _ in checkpointed(range(steps), snapshots=2):
            x = x + 0.1 * np.cos(x)
        steps -= 1
    return x @ x


@program
def in_place_after_a_branch_and_after_growing(x, steps):
    if steps > 3:
        x = x / x.sum()
    for _ in checkpointed(range(steps), snapshots=2):
        x += 0.1 * x * x
    while len(x) < steps:
        x = np.append(x, x[0] * x[-1])
    for _ in checkpointed(range(steps), snapshots=2):
        x += 0.1 * np.sin(x)
    return x @ x


@programs(sample(2), 20)
def within_a_loop_that_grows_a_list(x, windows):
    losses = []
    for _ in range(windows):
        for _ in checkpointed(range(windows // 4), snapshots=2):
            x = np.sin(x) + 0.1
        losses.append(x[0])
    return sum(losses)


@programs.each
def test_state(f, args):
    check(f, *args, modes=("reverse",))


def test_split_mode():
    check(substeps_and_renormalising, sample(3), 7, modes=("split",))


def test_a_plain_loop_that_changes_the_arrays_in_a_list_is_not_replayed():
    def f(x, steps):
        fields = [np.sin(x * k) for k in range(steps // 20)]
        for t in range(steps):
            field = fields[t % 2]
            for i in range(len(x)):
                x[i] = 0.9 * x[i] + 0.1 * field[i] * x[i - 1]
            for i in range(len(x)):
                field[i] = field[i] * x[i]
        return fields[0] @ fields[1] + x @ x

    assert_close(grad(f)(sample(40), 40), differences(lambda x: f(x, 40), sample(40)), rtol=1e-6)


def appends_arrays(x, steps):
    frames = []
    for _ in checkpointed(range(steps), snapshots=2):
        x = np.sin(x)
        frames.append(2 * x)
    return np.sum(np.array(frames))


def changes_listed_arrays(x, steps):
    fields = [x * k for k in range(steps)]
    for _ in checkpointed(range(steps), snapshots=2):
        for field in fields:
            field += np.cos(field)
    return fields[1] @ fields[-1]


def writes_under_a_second_name(x, steps):
    other = x
    for t in checkpointed(range(steps), snapshots=2):
        x[0] = x[1]
        if t % 2:
            x = other = np.sin(x + other)
        if t % 3:
            x = np.cos(x)
    return x @ other


@pytest.mark.parametrize(
    ("f", "cause"),
    [(appends_arrays, "in a list"), (changes_listed_arrays, "in a list"), (writes_under_a_second_name, "second name")],
)
def test_what_a_snapshot_cannot_hold_is_refused(f, cause):
    with pytest.raises(CompileError, match=cause):
        grad(f)(sample(3), 7)
