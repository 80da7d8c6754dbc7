"""Lists whose length is known only at run time, and comprehensions."""

import itertools
import math

import numpy as np
import pytest
from reference import ALL_MODES, Programs, assert_close, check, differences, sample

from enzpy import CompileError, cache_info, grad, hessian, jit, jvp

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")
X = sample(5)
programs = Programs()


@programs(X, 40)
def numbers_outgrow_the_first_memory(x, steps):
    values = [0, x[0]]
    for k in range(steps):
        values.append(np.sin(values[-1] + values[-2]) * x[k % 5])
    return sum(values) * max(values) + np.array(values[3::2]) @ np.array(values[2:-1:2])


@programs(X, 3)
def an_appended_array_stays_the_same_array(x, steps):
    state, history = x * 1.0, []
    for _ in range(steps):
        history.append(state)
        history.append(state.copy())
        state *= x
    return np.stack(history, axis=1)


@programs(X)
def rows_of_different_lengths(x):
    rows = [np.cos(x[:k]) for k in range(len(x)) if x[k] > 0.6]
    return np.concatenate(rows) * len(rows)


@programs(X)
def pairs_on_a_stack(x):
    pending, total = [(0, len(x), 1.0)], 0.0
    while pending:
        start, stop, weight = pending.pop()
        if stop - start == 1:
            total += weight * x[start]
        else:
            middle = (start + stop) // 2
            pending += [(start, middle, weight * x[middle]), (middle, stop, weight)]
    return total


@programs(X)
def a_list_as_a_table(x):
    table = [0] * (len(x) + 1)
    for k, value in enumerate(x):
        table[k + 1] = table[k] * 0.5 + value * value
    table.reverse()
    table.insert(1, table.pop(0) * 2)
    return np.array(table + [x[0]]) * (0 in table)


@programs(X)
def nested_comprehensions(x):
    return np.array([[u * v for u in x] for v in x[1:]])


@programs(X)
def appending_in_one_branch(x):
    terms = [x[0]]
    if x[1] > x[2]:
        terms.append(x[1] * x[0])
    if x[1] < x[2]:
        terms.append(x[2] * x[0])
    return np.mean(terms)


@programs(X)
def sorting(x):
    values = list(x)
    values.sort(reverse=True)
    pairs = sorted(zip(x, range(len(x))), key=lambda pair: -pair[0])
    return values[0] * sorted(x)[1] + pairs[1][0] * pairs[1][1] + values.index(x[2]) + values.count(x[0])


@programs(X, 2)
def positions_known_only_at_run_time(x, k):
    terms, named = [x[0], x[1] * x[2], 2.0, x[3]], {"a": x[4]}
    taken = terms.pop(k) * sum(terms[:k]) * named.setdefault("b", x[0]) * named.pop("a") * named.pop("a", 3)
    terms.remove(x[3])
    return taken * math.fsum(terms) * math.fsum([1e20, 1.0, -1e20])


@programs(sample(2, 3))
def loops_over_indices(a):
    total = 0.0
    for i, j in itertools.product(range(len(a)), range(3)):
        total += a[i, j] * a[i - 1, j]
    for index, value in np.ndenumerate(a):
        total *= 1.0 + value * index[1]
    return total + sum(a[index] * index[0] for index in np.ndindex(a.shape))


@programs(X)
def combinatorics(x):
    pairs = sum(a * b * b for a, b in itertools.combinations(x, 2))
    squares = sum(x[i] * x[j] * j for i, j in itertools.combinations_with_replacement(range(len(x)), 2))
    return pairs, squares, sum(a / b for a, b in itertools.permutations(x, 2))


@programs(X)
def pipelines(x):
    sums = itertools.accumulate(itertools.chain(x, [1.0]), lambda total, item: total * 0.5 + item)
    gaps = itertools.starmap(lambda a, b: b - a * a, itertools.pairwise(sums))
    halves = itertools.takewhile(lambda v: v > 0.1, (x[0] / 2**k for k in itertools.count(1)))
    first = next(filter(lambda v: v > 1.0, x), 0.0) * sum(itertools.repeat(x[1], 3))
    return np.array(list(itertools.islice(gaps, 1, 4, 2))) * sum(halves) * first


@programs(sample(3))
def a_table_of_lists(x):
    table = [[0.0] * len(x) for _ in x]
    last, same = table[-1], [[1.0] * len(x)] * len(x)
    for i in range(len(x)):
        table[i][0] = same[i][i] = x[i]
        for j in range(1, i + 1):
            table[i][j] += table[i][j - 1] * table[i - 1][j - 1]
    return np.array(last) * np.array(same[0])


@programs(X, 2)
def records_are_taken_apart(x, k):
    places, squares = zip(*[(i, x[i] * x[i]) for i in range(len(x))[1::2]])
    best = min((-value, i) for i, value in enumerate(x))
    ranked = sorted((value > 1, value) for value in x)
    return np.array(places) * np.array(squares) * best[0] * {1: x[0], 2: x[1]}[k] * ranked[-1][1]


@programs.each
def test_programs(f, args):
    check(f, *args)


def test_a_list_is_kept_between_the_passes_of_split_mode():
    check(an_appended_array_stays_the_same_array, X, 3, modes=ALL_MODES[-1:])


def test_second_derivatives_pass_through_a_list():
    def f(x):
        powers = [x]
        for _ in range(len(x) - 3):
            powers.append(powers[-1] * x[::-1])
        return np.sum(powers[-1] * powers[1])

    assert_close(hessian(f)(X), differences(grad(f), X))


def test_a_list_is_returned_as_a_list():
    def f(x):
        return [v * v for v in x], [(k, x[:k]) for k in range(len(x))]

    got, want = jit(f)(X), f(X)
    assert [type(part) for part in got] == [list, list]
    assert_close(got, want)
    assert_close(jvp(lambda x: f(x)[0], (X,), (np.ones(5),))[1], list(2 * X))


def test_a_list_that_was_passed_in_grows():
    def f(x, log):
        for value in x:
            log.append(2.0 * value)

    log = [1.0]
    jit(f)(X, log)
    assert_close(log, [1.0, *(2 * X)])


def test_an_array_is_spread_over_arguments():
    def model(t, *coefficients):
        return sum(c * t**k for k, c in enumerate(coefficients))

    def loss(params, times):
        scale, *rest = params
        return np.sum(model(times, *params[1:]) ** 2) * scale * rest[0]

    check(loss, sample(3), X, modes=("reverse",))
    check(loss, sample(4), X, modes=("reverse",))
    before = cache_info().compiles
    check(loss, sample(3), sample(7), modes=("reverse",))
    assert cache_info().compiles == before


def test_a_write_that_a_copy_of_a_list_would_miss_is_refused():
    def widened(x):
        row = [0] * len(x)
        table = [row for _ in x]
        table[0][0] = x[0]
        return row[0]

    def detached(x):
        row = [0.0, 1.0]
        table = [row if value > 0 else [value] for value in x]
        table[0][0] = x[0]
        return row[0]

    for f in (widened, detached):
        with pytest.raises(CompileError, match="a list within a list"):
            jit(f)(X)


def test_a_dict_cannot_grow_on_only_some_paths():
    with pytest.raises(CompileError):
        jit(lambda x: dict(zip("ab", x))["a"])(X)


def test_bad_indices_and_items():
    def mixed(x):
        items = []
        for value in x:
            items += [x * value, x[None]]
        return items[0]

    with pytest.raises(IndexError):
        jit(lambda x: [v for v in x][len(x)])(X)
    with pytest.raises(IndexError):
        jit(lambda x: [v for v in x if v < 0].pop())(X)
    with pytest.raises(ValueError, match="at least one array"):
        jit(lambda x: np.stack([x for v in x if v < 0]))(X)
    with pytest.raises(CompileError, match="same type"):
        jit(mixed)(X)


def test_print_and_formatted_messages(capsys):
    def f(x):
        print(f"mean {x.mean():.2f} of {x.shape}", x[:2] * 0, [k for k in range(len(x) - 3)], sep="|")
        print("%d%% %5.2f|%-6s|%+08.1e" % (x[0] * 9, x[1], len(x), x[2]), "{} {n:>4}{{}}".format(x[0] > 1, n=len(x)))  # noqa: UP031, UP032
        print(", ".join(["a".upper(), repr(len(x)), format(x[0], ".1f")]), "-" * 3, "AB".lower().startswith("a"))
        assert x.min() > 9, f"too small: {x.argmin()}, {np.round(x[:1], 1)}"

    with pytest.raises(AssertionError) as plain:
        f(X)
    printed = capsys.readouterr().out
    with pytest.raises(AssertionError) as compiled:
        jit(f)(X)
    assert capsys.readouterr().out == printed
    assert str(plain.value).startswith(str(compiled.value))
