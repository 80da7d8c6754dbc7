"""Arguments on the GPU that overlap themselves, or that are kept off a tape."""

import numpy as np
import pytest

from enzpy import Active, Duplicated, ReverseSplitNoPrimal, autodiff_thunk, typeof, value_and_grad, vjp


def stretch(a, rod):
    rod["inner"] *= a
    return np.sum(rod["u"] ** 2)


@pytest.mark.parametrize("part", [np.s_[1:3], np.s_[2:0:-1]])
def test_a_view_of_an_array_in_the_same_argument(put, part):
    u = put([1.0, 2.0, 3.0, 4.0])
    rod = {"u": u, "inner": u[part]}
    y, pullback = vjp(stretch, 2.0, rod)
    for value, (da, shares) in (value_and_grad(stretch, (0, 1))(2.0, rod), (y, pullback(1.0)), (y, pullback(1.0))):
        assert (value, da, shares["u"].tolist()) == (69.0, 52.0, [2.0, 16.0, 24.0, 8.0])


def test_a_change_to_an_array_that_is_not_on_the_tape(put):
    x = Duplicated(put([1.0, 2.0]), put([0.0, 0.0]))
    mode = ReverseSplitNoPrimal.replace(modified_between=False)
    forward, reverse = autodiff_thunk(mode, lambda x: np.sum(x * x), Active, Duplicated[typeof(x.value)])
    tapes = [forward(x)[0] for _ in range(2)]
    reverse(x, 1.0, tapes[0])
    x.value[...] = -x.value
    with pytest.raises(ValueError, match="was changed"):
        reverse(x, 1.0, tapes[1])
    assert x.shadow.tolist() == [2.0, 4.0]
