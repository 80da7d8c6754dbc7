"""Objects that are replaced on one path and changed on another."""

from types import SimpleNamespace as Box

import numpy as np
import pytest
from reference import Programs, check, sample

from enzpy import CompileError, jit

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
