"""The reverse pass checks the promise that `modified_between=False` makes."""

import numpy as np
import pytest

from enzpy import Active, Const, Duplicated, ReverseSplitNoPrimal, autodiff_thunk, typeof

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")


def energy(x, weights, offsets):
    return np.sum(weights * x * x + offsets)


def passes(x, modified=False):
    mode = ReverseSplitNoPrimal.replace(modified_between=modified)
    return autodiff_thunk(mode, energy, Active, Duplicated[typeof(x)], Const[typeof(x)], Const[typeof(x)])


def swap(x):
    x[0, :2] = x[0, 1::-1].copy()


def last_bit(x):
    x[-1, -1] = np.nextafter(x[-1, -1], 9)


@pytest.mark.parametrize("change", [swap, last_bit, lambda x: np.negative(x, out=x), lambda x: x.fill(0)])
@pytest.mark.parametrize("shape", [(2, 2), (64, 64), (33, 35)])
@pytest.mark.parametrize("arrange", [np.array, np.asfortranarray, lambda x: x.repeat(2, 1).astype("f4")[:, ::2]])
def test_a_change_is_refused_before_any_shadow_changes(change, shape, arrange):
    x, weights, offsets = map(arrange, np.random.default_rng(0).uniform(1, 2, (3, *shape)))
    (forward, reverse), start, dx = passes(x), x.copy(), np.zeros_like(x)
    args = Duplicated(x, dx), weights, offsets
    tape = forward(*args)[0]
    change(x)
    with pytest.raises(ValueError, match=r"`x` was changed.*modified_between"):
        reverse(*args, 1.0, tape)
    assert not dx.any()
    x[...] = start
    reverse(*args, 1.0, tape)
    assert dx == pytest.approx(2 * weights * x)


def test_what_is_taped_or_not_needed_may_change():
    x, weights, offsets, dx = np.ones(3), np.full(3, 2.0), np.ones(3), np.zeros(3)
    forward, reverse = passes(x, (True, False, False))
    args = Duplicated(x, dx), weights, offsets
    tapes = [forward(*args)[0] for _ in range(2)]
    x[:] = offsets[:] = np.nan
    reverse(*args, 1.0, tapes[0])
    assert dx.tolist() == [4.0] * 3
    weights[0] = 0.0
    with pytest.raises(ValueError, match="`weights` was changed"):
        reverse(*args, 1.0, tapes[1])
