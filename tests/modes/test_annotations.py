"""What `autodiff` returns in each mode, and what it says about a mode or an annotation that does not fit."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from reference import assert_close, check, sample

from enzpy import (
    Active,
    BatchDuplicated,
    Const,
    Duplicated,
    DuplicatedNoNeed,
    Forward,
    ForwardWithPrimal,
    MixedDuplicated,
    Ref,
    Reverse,
    ReverseSplitWithPrimal,
    ReverseWithPrimal,
    Val,
    autodiff,
    autodiff_thunk,
    grad,
    jit,
)

X = sample(3)


def square(a):
    return a * a


def nothing(a):
    pass


@pytest.mark.parametrize(
    ("call", "want"),
    [
        ((Reverse, square, Const, Active(3.0)), ((0.0,),)),
        ((Reverse, square, 3.0), ((None,),)),
        ((Reverse, lambda: 1.0), ((),)),
        ((Reverse, Const(square), Active(np.float32(3))), ((np.float32(6),),)),
        ((Reverse, lambda a: a > 0, Active(3.0)), ((0.0,),)),
        ((ReverseWithPrimal, nothing, Active(3.0)), ((0.0,), None)),
        ((ReverseWithPrimal, lambda a: (a, "text"), Const, Active(3.0)), ((0.0,), (3.0, "text"))),
        ((ReverseWithPrimal, lambda a: 2, Active(3.0)), ((0.0,), 2)),
        ((Reverse.replace(width=2), square, Active(3.0)), (((6.0, 6.0),),)),
        ((Forward, square, 3.0), (0.0,)),
        ((Forward, square, DuplicatedNoNeed, Duplicated(3, 1)), (6.0,)),
        ((Forward, square, BatchDuplicated, Duplicated(3.0, 1.0)), ((6.0,),)),
        ((Forward.replace(width=2), square, 3.0), ((0.0, 0.0),)),
        ((ForwardWithPrimal, nothing, Duplicated(3.0, 1.0)), (None,)),
        ((ForwardWithPrimal, lambda a: [a, 2, None], Duplicated(3.0, 2.0)), ([2.0, 0.0, None], [3.0, 2, None])),
        ((Forward, lambda a: a if a > 0 else None, Duplicated(3.0, 2.0)), (2.0,)),
        ((ForwardWithPrimal, lambda a: a if a > 0 else None, Duplicated(-3.0, 2.0)), (None, None)),
    ],
)
def test_what_is_returned(call, want):
    assert repr(autodiff(*call)) == repr(want)


@dataclass
class Mutable:
    a: float


def second(a, weights):
    return weights[0]


ZEROS = np.zeros(3)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ((Reverse, second, 1.0, Active(X)), TypeError, "`weights` Duplicated"),
        ((Reverse, second, 1.0, Active([1.0])), TypeError, "`weights` Duplicated"),
        ((Reverse, second, 1.0, Active(Mutable(1.0))), TypeError, "`weights` Duplicated"),
        ((Reverse, second, 1.0, Active((1.0, X))), TypeError, "`weights`[1] MixedDuplicated"),
        ((Reverse, second, 1.0, Active("one")), TypeError, "`weights` float"),
        ((Reverse, second, 1.0, Active(1j)), TypeError, "`weights` complex"),
        ((Forward, second, Active(1.0), X), TypeError, "`a` Duplicated"),
        ((Forward, square, Active, Duplicated(1.0, 1.0)), TypeError, "Duplicated"),
        ((Forward, second, 1.0, MixedDuplicated((X, 1.0), (ZEROS, 1.0))), TypeError, "`weights` `Duplicated`"),
        ((Reverse, second, Duplicated(1.0, 0.0), X), TypeError, "`a` Active"),
        ((Reverse, second, 1.0, Duplicated((X, 1.0), (ZEROS, 0.0))), TypeError, "`weights`[1] MixedDuplicated"),
        ((Reverse, second, 1.0, Duplicated(np.arange(3), np.arange(3))), TypeError, "`weights` Const"),
        ((Reverse, second, 1.0, Duplicated(X, np.zeros(4))), ValueError, "weights shape"),
        ((Reverse, second, 1.0, Duplicated(X, np.zeros((3, 1)))), ValueError, "weights shape"),
        ((Reverse, second, 1.0, Duplicated(X, np.zeros(3, np.float32))), TypeError, "weights float32"),
        ((Reverse, second, 1.0, Duplicated(X, [0.0] * 3)), TypeError, "weights list"),
        ((Reverse, second, 1.0, Duplicated(X, None)), TypeError, "weights None"),
        ((Reverse, second, 1.0, Duplicated([1.0], ZEROS)), TypeError, "`weights` array"),
        ((Reverse, second, 1.0, Duplicated([1.0], [0.0, 0.0])), TypeError, "`weights` 2"),
        ((Reverse, second, 1.0, Duplicated([1.0], (0.0,))), TypeError, "`weights` tuple"),
        ((Reverse, second, 1.0, Duplicated({0: 1.0}, {1: 0.0})), TypeError, "`weights` keys"),
        ((Reverse, second, 1.0, Duplicated({0: 1.0}, [0.0])), TypeError, "`weights` list"),
        ((Reverse, second, 1.0, Duplicated(Ref(1.0), 0.0)), TypeError, "`weights` Ref"),
        ((Reverse, second, 1.0, Duplicated(X, X)), ValueError, "weights make_zero"),
        ((Reverse, second, 1.0, Duplicated(X, X[::-1])), ValueError, "weights make_zero"),
        ((Reverse, second, 1.0, Const(Duplicated(X, ZEROS))), TypeError, "`weights` annotation"),
        ((Reverse, second, 1.0, (Active(1.0), 2.0)), TypeError, "`weights`[0] annotation"),
        ((Reverse, second, 1.0, Duplicated[float]), TypeError, "precompile"),
        ((Reverse, second, 1.0, Active), TypeError, "`weights` Active("),
        ((Reverse, second, 1.0, np.zeros(2, complex)), TypeError, "`weights` complex"),
        ((Reverse, second, 1.0, {1.0}), TypeError, "`weights` set"),
        ((Reverse, second, Active(1.0)), TypeError, "missing `weights`"),
        ((Reverse, square, Duplicated(X, ZEROS)), TypeError, "vjp"),
        ((Reverse, square, Duplicated, Duplicated(X, ZEROS)), TypeError, "split vjp"),
        ((Reverse, square, Val, Active(1.0)), TypeError, "return Const"),
        ((Reverse, nothing, Active, Active(1.0)), TypeError, "None Const"),
        ((Reverse, Active(square), Active(1.0)), TypeError, "`square` Duplicated"),
        ((ReverseSplitWithPrimal, square, Active(1.0)), TypeError, "autodiff_thunk"),
        ((square, Reverse, Active(1.0)), TypeError, "mode"),
        ((Reverse, 1.0, Active(1.0)), TypeError, "called"),
        ((Forward.replace(width=2), square, Duplicated(1.0, 1.0)), ValueError, "width BatchDuplicated"),
        ((Forward, square, BatchDuplicated(1.0, (1.0,) * 300)), ValueError, "at most"),
    ],
)
def test_what_does_not_fit(call, error, words):
    with pytest.raises(error) as caught:
        autodiff(*call)
    assert [word for word in words.split() if word not in str(caught.value)] == [], caught.value
    assert not ZEROS.any()


def test_modes_and_options_that_do_not_fit():
    for call, message in (
        (lambda: Reverse.replace(wdith=2), "it has width"),
        (lambda: Reverse.replace(modified_between=[True]), "tuple"),
        (lambda: BatchDuplicated(X, ZEROS), "use Duplicated"),
        (lambda: grad(square)(Active(1.0)), "is for `autodiff`"),
        (lambda: jit(square)(Duplicated(X, ZEROS)), "is for `autodiff`"),
    ):
        with pytest.raises(TypeError, match=message):
            call()
    with pytest.raises(ValueError, match="2 entries, but there are 1"):
        autodiff_thunk(ReverseSplitWithPrimal.replace(modified_between=(True, True)), square, Active, float)


def test_strong_zero_reaches_through_arrays_and_batches():
    def f(x):
        return np.cbrt(x**3) ** 1.5

    x, lanes = np.array([0.0, 4.0]), (np.array([0.0, 1.0]), np.zeros(2))
    assert np.isnan(autodiff(Forward, f, BatchDuplicated(x, lanes))[0][0][0])
    assert_close(autodiff(Forward.replace(strong_zero=True), f, BatchDuplicated(x, lanes)), [3 * lanes[0], lanes[1]])
    dx = np.zeros(2)
    autodiff(Reverse.replace(strong_zero=True), lambda x: np.sum(f(x)), Duplicated(x, dx))
    assert_close(dx, 3 * lanes[0])


def test_a_wide_batch():
    def f(x, a):
        for i in range(len(x)):
            x[i] = math.sin(x[i - 1] * a)
        return x[1] * a

    check(f, X, 0.7, modes=["forward", "reverse"], width=9)
