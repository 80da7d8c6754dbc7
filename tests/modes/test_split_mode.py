"""The two passes of split mode, and what may happen between them."""

import gc
import math
import pickle
import threading

import numpy as np
import pytest
from processors import code_typed
from reference import assert_close, check, differences, sample

from enzpy import (
    Active,
    Array,
    BatchDuplicated,
    Const,
    Duplicated,
    DuplicatedNoNeed,
    Forward,
    Ref,
    Reverse,
    ReverseSplitNoPrimal,
    ReverseSplitWithPrimal,
    Val,
    autodiff,
    autodiff_thunk,
    typeof,
)

X, Y = sample(5), sample(5, seed=1)
Vector = Duplicated[Array[float, 1]]


def gathered(x, order, n):
    s, k = 1.0, 0
    while k < n:
        s = math.sin(s * x[order[k]]) if x[k] > 0.9 else s * x[order[k]]
        k += 1
    return s


def test_indices_conditions_and_constants_may_be_overwritten():
    check(gathered, X, np.array([4, 0, 0, 2, 1]), 5, modes=["split"])
    check(lambda x, c: np.exp(x * c), X, Const(Y), modes=["split"])


def running_products(x):
    y = x.copy()
    for i in range(1, len(y)):
        y[i] *= y[i - 1]
    return y


def test_results_may_be_overwritten():
    check(running_products, X, modes=["split"])
    check(lambda x: [running_products(x), np.exp(x)], X, modes=["split"])


def test_tapes_are_used_in_any_order_and_on_any_thread():
    forward, reverse = autodiff_thunk(ReverseSplitNoPrimal, gathered, Active, Vector, Array[int, 1], int)
    order = np.arange(5)
    calls = [(Duplicated(X.copy(), np.zeros(5)), order, n) for n in range(5)]
    tapes = [forward(*args)[0] for args in calls]
    gc.collect()
    threads = [threading.Thread(target=reverse, args=(*calls[k], 2.0, tapes[k])) for k in (3, 0, 4, 1, 2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for x, _, n in calls:
        assert_close(x.shadow, 2 * differences(lambda x: gathered(x, order, n), X))


def test_the_reverse_pass_may_be_given_another_shadow():
    forward, reverse = autodiff_thunk(ReverseSplitNoPrimal, lambda x: x[0] * x[1], Active, Vector)
    first, second = np.zeros(5), np.ones(10)[::2]
    reverse(Duplicated(X, second), 1.0, forward(Duplicated(X, first))[0])
    assert_close((first, second), (np.zeros(5), np.array([X[1] + 1, X[0] + 1, 1, 1, 1])))


def test_outputs_may_be_seeded_between_the_passes():
    def f(x, out, total):
        out[:] = x * x
        total.value = x[0] * x[1]

    forward, reverse = autodiff_thunk(ReverseSplitNoPrimal, f, Const, Vector, Vector, Duplicated[Ref[float]])
    x, out, total = Duplicated(X, np.zeros(5)), Duplicated(np.zeros(5), np.zeros(5)), Duplicated(Ref(0.0), Ref(0.0))
    tape, y, shadow = forward(x, out, total)
    assert (y, shadow, total.value.value) == (None, None, X[0] * X[1])
    out.shadow[:], total.shadow.value, total.value.value = Y, 3.0, -1.0
    assert reverse(x, out, total, tape) == ((None, None, None),)
    assert_close((x.shadow, out.shadow), (2 * X * Y + 3 * np.array([X[1], X[0], 0, 0, 0]), np.zeros(5)))
    assert (total.value.value, total.shadow.value) == (-1.0, 0.0)


def test_captured_numbers_count_as_they_were_in_the_forward_pass():
    rate = Ref(2.0)
    forward, reverse = autodiff_thunk(ReverseSplitNoPrimal, lambda a: rate.value * a * a, Active, float)
    tape = forward(3.0)[0]
    rate.value = 100.0
    assert reverse(3.0, 1.0, tape) == ((12.0,),)


def test_an_argument_that_the_function_overwrites_is_taped_whatever_the_caller_promises():
    def f(x):
        for i in range(len(x)):
            x[i] = x[i] * x[i - 1]
        return x[4]

    forward, reverse = autodiff_thunk(ReverseSplitNoPrimal.replace(modified_between=False), f, Active, Vector)
    x = Duplicated(X.copy(), np.zeros(5))
    reverse(x, 1.0, forward(x)[0])
    assert_close(x.shadow, differences(f, X))


def test_modified_between_covers_all_the_arrays_of_a_structure():
    parts, sizes = {"x": sample(1000), "y": [sample(1000, seed=1)]}, []
    for modified in (False, True):
        mode = ReverseSplitNoPrimal.replace(modified_between=(modified,))
        forward, _ = autodiff_thunk(mode, lambda p: np.sum(p["x"] * p["y"][0]), Active, Duplicated[typeof(parts)])
        sizes.append(forward(Duplicated(parts, {"x": np.zeros(1000), "y": [np.zeros(1000)]}))[0].nbytes)
    assert sizes[0] < 1000 and sizes[1] >= 16_000


def test_a_batch_shares_one_tape():
    def f(x):
        return np.sum(np.sin(x))

    sizes = []
    for width in (1, 4):
        x = BatchDuplicated(sample(1000), tuple(np.zeros(1000) for _ in range(width)))
        forward, reverse = autodiff_thunk(ReverseSplitNoPrimal, f, Active, x)
        tape = forward(x)[0]
        sizes.append(tape.nbytes)
        reverse(x, tuple(range(1, width + 1)), tape)
        assert_close(x.shadows, [k * np.cos(x.value) for k in range(1, width + 1)])
    assert sizes[1] < 1.1 * sizes[0]


def test_a_result_has_a_shadow_without_the_primal():
    forward, reverse = autodiff_thunk(ReverseSplitNoPrimal, lambda a, k: np.full(2, a**k), Duplicated, float, Val(2))
    tape, y, shadow = forward(3.0, Val(2))
    shadow[:] = 1.0, 2.0
    assert (y, reverse(3.0, Val(2), tape)) == (None, ((18.0, None),))


def test_a_pair_can_be_pickled():
    forward, reverse = pickle.loads(pickle.dumps(autodiff_thunk(ReverseSplitWithPrimal, math.sin, Active, float)))
    tape, y, _ = forward(0.5)
    assert_close((y, reverse(0.5, 2.0, tape)), (math.sin(0.5), 2 * math.cos(0.5)))


def test_a_tape_goes_only_with_its_own_reverse_pass():
    def make(a):
        return lambda x: a * x[0] ** 2

    forward, reverse = autodiff_thunk(ReverseSplitNoPrimal, make(2.0), Active, Vector)
    _, other = autodiff_thunk(ReverseSplitNoPrimal, lambda x: x[1], Active, Vector)
    x = Duplicated(X, np.zeros(5))
    tape = forward(x)[0]
    for call, error, message in (
        (lambda: other(x, 1.0, tape), ValueError, "another forward pass"),
        (lambda: reverse(x, tape), TypeError, "the seed"),
        (lambda: reverse(x, 1.0, None), TypeError, "tape"),
        (lambda: reverse(x, Y, tape), TypeError, "seed must be a float"),
        (lambda: reverse(Duplicated(X, np.zeros(4)), 1.0, tape), ValueError, "shape"),
    ):
        with pytest.raises(error, match=message):
            call()
    assert not x.shadow.any()
    reverse(x, 1.0, tape)
    assert_close(x.shadow[0], 4 * X[0])
    with pytest.raises(ValueError, match="has been used"):
        reverse(x, 1.0, tape)


@pytest.mark.parametrize("mode", [Forward, Reverse], ids=repr)
def test_no_need_drops_the_work_for_the_primal(mode):
    def f(x, out):
        for i in range(len(x)):
            out[i] = math.atan(x[i])

    assert "atan" in code_typed(f, (Vector, Vector), mode)
    assert "atan" not in code_typed(f, (Vector, DuplicatedNoNeed[Array[float, 1]]), mode)
    x, out = Duplicated(X, Y.copy()), DuplicatedNoNeed(np.zeros(5), Y.copy())
    autodiff(mode, f, x, out)
    assert_close(x.shadow - Y if mode.reverse else out.shadow, Y / (1 + X * X))
