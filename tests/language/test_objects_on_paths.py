"""Objects that are replaced on one path and changed on another."""

import functools
from types import SimpleNamespace as Box

import numpy as np
import pytest
from reference import Programs, check, sample

from enzpy import CompileError, Duplicated, Forward, autodiff, jit

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

programs = Programs()


@programs(1.5, False)
def a_dict_is_reset_or_added_to(x, reset):
    totals = {"a": 0.0}
    if reset:
        totals = {"a": 0.0}
    else:
        totals["a"] += x
    return totals["a"]


@programs(1.5, 3)
def an_int_is_replaced_by_a_float(x, k):
    items = [0, 0]
    if k == 1:
        items = [1, 2]
    else:
        items[0] = x
    return items[0] * 1.0


@programs(1.5, 5)
def a_list_is_reset_or_grows(x, n):
    items = []
    for step in range(n):
        if step == 2:
            items = []
        else:
            items.append(x * step)
    return sum(items) * 1.0


@programs(1.5, 2)
def an_object_is_changed_and_then_replaced(x, n):
    box, total = Box(p=1.0), 0.0
    for _ in range(n):
        total += box.p * x
        box.p = 0.0
        box = Box(p=0.0)
    return total


@programs(sample(20), 3)
def an_attribute_gets_a_shorter_array(x, k):
    box = Box(p=x)
    if k == 1:
        box = Box(p=x * 2)
    else:
        box.p = x[:3] * 3
    box.p[:] *= x[0]
    return np.sum(box.p)


@programs(sample(3))
def a_fixed_count_of_iterations_that_each_change_the_type(x):
    power, scale = x, lambda v: v
    for _ in range(3):
        power = np.multiply.outer(power, x)
    for _ in range(3):
        scale = (lambda inner: lambda v: 2 * inner(v))(scale)
    return scale(power.sum())


class Counter:
    total = 0.0

    def __init__(self, v):
        self.v = v

    @functools.cached_property
    def square(self):
        return self.v**2


@programs(sample(3), 0)
def attributes_that_are_set_on_some_paths(x, k):
    counter = Counter(x[0])
    for v in x:
        counter.total += v * counter.square
    if k > 1:
        counter.extra = x[0]
    return counter.total + hasattr(counter, "extra") + getattr(counter, "extra", 5.0)


@programs.each
def test_programs(f, args):
    check(f, *args)


def test_a_dict_that_may_have_been_changed_under_another_name_is_refused():
    def f(x, k):
        p = q = {"a": x}
        if k > 5:
            p = {"a": 2 * x}
        p["a"] = 3.0
        return q["a"]

    with pytest.raises(CompileError, match="may be the same object"):
        jit(f)(1.5, 3)


def a_slice_from_a_list_that_grew(x, k):
    items = [1.0]
    items[:] = [x for _ in range(k)]
    return items[-1]


@pytest.mark.parametrize(
    "f",
    [
        pytest.param(lambda x, k: ({"a": x} if k > 1 else {"b": x}).get("a", 0.0), id="other keys"),
        pytest.param(lambda x, k: ({"a": x, "b": 0.0} if k > 1 else {"b": x, "a": 0.0})["a"], id="another order"),
        a_slice_from_a_list_that_grew,
    ],
)
def test_what_must_be_known_when_compiling_is_refused(f):
    with pytest.raises(CompileError):
        jit(f)(1.5, 3)


def test_a_path_that_sets_nothing_leaves_the_callers_objects():
    def f(box, counter, k):
        if k > 1:
            box.p, counter.total = box.p * 2, 3.0

    box, counter = Box(p=(held := np.ones(2))), Counter(1.0)
    jit(f)(box, counter, 0)
    assert box.p is held
    assert vars(counter) == {"v": 1.0}
    jit(f)(box, counter, 2)
    assert (box.p.tolist(), counter.total) == ([2.0, 2.0], 3.0)


def test_the_objects_of_a_shadow_move_with_those_of_its_primal():
    def f(box, k):
        for _ in range(k):
            box.p, box.q = box.q, box.p
        if k > 1:
            box.r = None

    box, shadow = Box(p=[1.0], q=[2.0], r=[3.0]), Box(p=[10.0], q=[20.0], r=[30.0])
    autodiff(Forward, f, Duplicated(box, shadow), 1)
    assert (box, shadow) == (Box(p=[2.0], q=[1.0], r=[3.0]), Box(p=[20.0], q=[10.0], r=[30.0]))
