"""Goldens pin the shape of the code that is compiled. The other tests pin its values."""

import math
import re
from dataclasses import dataclass
from textwrap import dedent

import numpy as np
from processors import code_typed

from enzpy import Array, Forward, Ref, Reverse, Val, code_llvm, code_native

Vector = Array[float, 1]


def product(x):
    p = 1
    for v in x:
        p *= v
    return p


def test_a_reassigned_local_is_carried_by_its_loop():
    assert code_typed(product, (Vector,)) == dedent("""\
        func product(%x: *f64, %x_shape0: i64) -> f64:
          %p.2 = for %v in range(%x_shape0) carry(%p = 1.0):
            %v.1 = load %x[%v]
            %p.1 = mul %p, %v.1
            yield %p.1
          return %p.2
        """)


def test_reverse_mode_tapes_what_is_carried_and_reloads_the_rest():
    assert code_typed(product, (Vector,), Reverse) == dedent("""\
        func product(%x: *f64, %x_shape0: i64, %d_x: *f64):
          %tape_p = alloc *f64 %x_shape0
          %p.2 = for %v in range(%x_shape0) carry(%p = 1.0):
            %v.1 = load %x[%v]
            %p.1 = mul %p, %v.1
            store %tape_p[%v], %p
            yield %p.1
          %0 = sub %x_shape0, 1
          %6 = for %1 in range(%x_shape0) carry(%2 = 1.0):
            %3 = sub %0, %1
            %v.2 = load %x[%3]
            %4 = mul %2, %v.2
            %p.3 = load %tape_p[%3]
            %5 = mul %2, %p.3
            accumulate %d_x[%3], %5
            yield %4
        """)


def test_a_return_from_a_loop_becomes_its_condition():
    def first_negative(x):
        for i in range(len(x)):
            if x[i] < 0:
                return i
        return -1

    assert code_typed(first_negative, (Vector,)) == dedent("""\
        func first_negative(%x: *f64, %x_shape0: i64) -> i64:
          %going.1, %5, %6 = for %i in range(%x_shape0) while %going carry(%going = True, %0 = False, %1 = 0):
            %2 = load %x[%i]
            %3 = lt %2, 0.0
            %4 = not %3
            yield %4, %3, %i
          %7 = select %5, %6, -1
          return %7
        """)


def test_an_object_is_only_the_attributes_that_are_used():
    @dataclass
    class Spring:
        stiffness: float
        unused: float

        def force(self, a):
            return self.stiffness * a

    def twice(spring, a):
        return spring.force(a) + spring.force(a)

    assert code_typed(twice, (Spring(1.0, 2.0), float)) == dedent("""\
        func twice(%a: f64, %spring_stiffness: f64) -> f64:
          %0 = mul %a, %spring_stiffness
          %1 = add %0, %0
          return %1
        """)


def test_a_batch_shares_the_primal():
    def growth(a):
        return math.exp(a)

    assert code_typed(growth, (float,), Forward.replace(width=2)) == dedent("""\
        func growth(%a: f64, %d_a: f64, %d_a.1: f64) -> f64, f64:
          %0 = exp %a
          %1 = mul %d_a, %0
          %2 = mul %d_a.1, %0
          return %1, %2
        """)


def test_a_forwarder_leaves_nothing_but_the_loops():
    def forwarder(boxed, f, *args):
        f, *args = [x.value if unbox else x for unbox, x in zip(boxed, (f, *args), strict=True)]
        return f(*args)

    def driver(action):
        for _ in range(10):
            action()

    def filler(x, y, indices):
        def fill():
            for i in indices:
                x[i] = y

        return fill

    text = code_typed(forwarder, (Val((False, True)), driver, Ref(filler(np.ones(4), 3.0, range(3)))))
    assert re.findall(r"\b(for|if|call\w*|store|load|recurs\w+)\b", text) == ["for", "for", "store"]


def test_the_later_views_are_of_the_same_code():
    assert "fmul" in code_llvm(product, (Vector,)) and "mul" in code_native(product, (Vector,), Reverse)
