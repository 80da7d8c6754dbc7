"""Structured arguments and results, in every mode."""

import math
from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from reference import ALL_MODES, Programs, assert_close, check, sample

from enzpy import (
    Active,
    BatchDuplicated,
    Const,
    Duplicated,
    Forward,
    MixedDuplicated,
    Ref,
    Reverse,
    Val,
    autodiff,
    grad,
    jit,
    jvp,
    make_zero,
    vjp,
)

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

X, Y = sample(3, low=-1.0), sample(3, seed=1)
programs = Programs()


class Spring(NamedTuple):
    stiffness: float
    rest: np.ndarray
    count: int = 2


@dataclass(frozen=True)
class Material:
    density: float
    damping: tuple
    name: str = "steel"


@dataclass
class Body:
    mass: float
    position: np.ndarray
    material: Material | None = None


programs.add("a_mixed_namedtuple", lambda s: s.stiffness * s.rest[0] ** s.count, Spring(0.7, X))
programs.add(
    "a_frozen_class_with_a_string", lambda m: m.density * m.damping[1] * len(m.name), Material(0.7, (0.1, 0.2))
)
programs.add("a_list_of_floats", lambda p: p[0] * math.sin(p[1]) + sum(p), [0.7, 0.3, 1.1])
programs.add("a_long_list_of_floats", lambda p: sum(a * a for a in p) * p[3], sample(70).tolist())
programs.add("a_dict_of_everything", lambda p: p["a"] * p["w"][0][p["k"]], {"a": 0.7, "w": [X], "k": 1, "z": None})
programs.add("empty_parts", lambda p, a: a * a + len(p[0]) + len(p[1]) + p[2][0], ((), [], X, np.zeros(0)), 0.7)
programs.add("float32_parts", lambda p: p[0] * p[1][0], [np.float32(0.7), X.astype(np.float32)])
programs.add("a_zero_dimensional_array", lambda a, b: a * b * a[()], np.array(0.7), 0.2)
programs.add("a_ref_to_an_array", lambda r: r.value[0] * r.value[1], Ref(X))
programs.add("a_ref_to_a_ref", lambda r: r.value.value**2, Ref(Ref(0.7)))
programs.add("one_array_twice_in_a_structure", lambda p: p[0][0] * p[1][1] * p[1][0], [X, X])
programs.add("returns_its_argument", lambda x: x, X)
programs.add("returns_a_view", lambda x: x[::-2], X)
programs.add("returns_a_dict", lambda x, y: {"p": x * y, "q": [x[1:] * 2.0]}, X, Y)
programs.add("returns_a_constant_array", lambda x, c: (x * x, c), X, Const(Y))


@programs([0.7, 0.3, 1.1], 2)
def a_list_is_changed_in_place(p, n):
    for i in range(n):
        p[i + 1] *= p[i]
    p[0], p[2] = p[2], 1.5
    return p[0] * p[1]


@programs(sample(70).tolist())
def a_long_list_is_changed_in_place(p):
    for i in range(1, len(p), 9):
        p[i] *= p[i - 1]
    return p[1] * p[10]


@programs({"a": 0.7, "w": X})
def a_dict_is_changed_in_place(p):
    for key in p:
        p[key] *= p["a"]
    return p["w"][1]


@programs(Ref(0.7), X)
def a_ref_is_changed_on_some_paths(r, x):
    for v in x:
        if v > 0:
            r.value *= v
        elif v < -5:
            r.value = 0


@programs(Body(0.7, X), Body(0.2, Y))
def two_objects_exchange_floats(a, b):
    a.mass, b.mass = b.mass * a.position[0], a.mass
    return a.mass * b.mass


@programs(Ref(0.7), Const(Ref(0.0)))
def a_constant_ref_is_scratch(a, scratch):
    scratch.value = a.value**2
    return scratch.value * a.value


def stepper(x, rate):
    def step():
        nonlocal rate
        x[0] *= rate
        rate *= x[1]
        return x[0]

    return step


programs.add("a_closure_changes_what_it_captures", lambda step: step() * step(), stepper(X, 0.7))


@programs.each
def test_programs(f, args):
    check(f, *args, modes=ALL_MODES)


@pytest.mark.parametrize("f", [a_list_is_changed_in_place, two_objects_exchange_floats])
def test_batches_of_structures(f):
    (args,) = (entry.values[1] for entry in programs if entry.values[0] is f)
    check(f, *args, modes=ALL_MODES[1:], width=2)


def rebinds(body, dt):
    for _ in range(2):
        body.position = body.position + dt * body.position * body.mass
    return body.position[0] * body.position[1]


def exchanges(a, b):
    a.position, b.position = b.position, a.position
    a.position[0] *= b.position[1]
    return a.position[0]


def test_an_attribute_is_given_another_array():
    check(rebinds, Body(0.7, X), 0.3)
    check(exchanges, Body(0.7, X), Body(0.2, Y))


def test_floats_that_cannot_be_changed_in_place_are_returned():
    body = Body(0.7, X.copy(), Material(2.0, (0.1, 0.2)))
    shadow = make_zero(body)

    def f(b):
        return b.mass * b.position[0] * b.material.density * b.material.damping[1]

    with pytest.raises(TypeError, match=r"material\.density.*MixedDuplicated"):
        autodiff(Reverse, f, Duplicated(body, shadow))
    ((returned,),) = autodiff(Reverse, f, MixedDuplicated(body, shadow))
    y = f(body)
    assert_close((shadow.mass, shadow.position[0]), (y / 0.7, y / X[0]))
    assert_close(returned.material, Material(y / 2.0, (0.0, y / 0.2)))


def test_integers_in_active_structures():
    assert autodiff(Reverse, lambda a: a * a, Active(3)) == ((6.0,),)
    assert autodiff(Reverse, lambda p: p[0] * p[1], Active((3, 4.0))) == (((4.0, 3.0),),)
    assert autodiff(Reverse, lambda m: m.density**2, Active(Material(3, (1.0,))))[0][0].density == 6.0


def test_an_integer_in_a_float_field_is_differentiated():
    def f(bodies):
        return bodies[0].mass ** 2 * bodies[0].position[0]

    bodies = [Body(3, np.ones(1))]
    shadows = make_zero(bodies)
    autodiff(Reverse, f, Duplicated(bodies, shadows))
    assert shadows[0].mass == grad(f)(bodies)[0].mass == vjp(f, bodies)[1](1.0)[0][0].mass == 6.0
    assert autodiff(Forward, f, Duplicated(bodies, [Body(1, np.zeros(1))])) == (6.0,)


def test_an_integer_whose_shadow_is_a_float_is_differentiated():
    def f(p, out):
        out[0] = p[0] * p[1]

    shadow = [0.0, 0.0]
    autodiff(Reverse, f, Duplicated([2, 3.0], shadow), Duplicated([0], [1.0]))
    assert shadow == [3.0, 2.0]
    assert autodiff(Forward, lambda r: r.value**2, Duplicated(Ref(3), Ref(1.0))) == (6.0,)


def test_unless_it_is_used_as_an_integer():
    shadow = {"x": np.zeros(3), "k": 0.0}
    autodiff(Reverse, lambda p: p["x"][p["k"]], Duplicated({"x": X, "k": 1}, shadow))
    assert_close(shadow, {"x": np.eye(3)[1], "k": 0.0})


def test_a_duplicated_list_grows():
    def f(items, n):
        for _ in range(n):
            items.append(items[-1] ** 2)
        return items[-1]

    items, shadow = [3.0], [1.0]
    autodiff(Forward, f, Duplicated(items, shadow), 2)
    assert (items, shadow) == ([3.0, 9.0, 81.0], [1.0, 6.0, 108.0])
    items, shadow = [3.0], [0.0]
    autodiff(Reverse, lambda items: items.append(items[0] ** 2) or items[1], Duplicated(items, shadow))
    assert (items, shadow) == ([3.0, 9.0], [6.0])


def test_a_shadow_may_start_as_integers():
    shadow, box = [0, 0], Ref(0)
    autodiff(Reverse, lambda p, r: p[0] * p[1] * r.value, Duplicated([0.5, 3.0], shadow), Duplicated(Ref(0.5), box))
    assert (shadow, box.value) == ([1.5, 0.25], 1.5)


def test_a_shadow_dict_may_have_its_keys_in_another_order():
    shadow = {"b": 0.0, "a": 0.0}
    autodiff(Reverse, lambda p: p["a"] * 2 + p["b"] * 3, Duplicated({"a": 1.0, "b": 1.0}, shadow))
    assert shadow == {"a": 2.0, "b": 3.0}


def test_an_ordered_dict():
    assert grad(lambda p: p["a"] * p["b"])(OrderedDict(a=2.0, b=3.0)) == {"a": 3.0, "b": 2.0}


def test_an_array_that_is_returned_twice_has_both_adjoints():
    assert_close(vjp(lambda x: (y := x * x, y), X)[1]((X, Y)), 2 * X * (X + Y))


def test_an_array_that_may_be_none():
    def f(x, wanted):
        return x[0], x * x if wanted else None

    assert_close(jvp(f, (X, True), (Y, None))[1], (Y[0], 2 * X * Y))
    assert jvp(f, (X, False), (Y, None))[1] == (Y[0], None)
    assert_close(vjp(f, X, True)[1]((0.0, Y))[0], 2 * X * Y)
    assert_close(vjp(f, X, False)[1]((2.0, None))[0], 2 * np.eye(3)[0])


def test_a_long_tuple_is_active():
    values = tuple(sample(70).tolist())
    ((got,),) = autodiff(Reverse, lambda p: sum(a * a for a in p), Active(values))
    assert type(got) is tuple
    assert_close(got, [2 * a for a in values])
    assert type(grad(lambda p: p[0] * p[1])(values)) is tuple


def test_a_bound_method_is_differentiated_with_respect_to_its_object():
    @dataclass
    class Model:
        w: np.ndarray

        def loss(self, a):
            return a * self.w[0] * self.w[1]

    method = Model(np.array([2.0, 3.0])).loss
    shadow = make_zero(method)
    assert autodiff(Reverse, Duplicated(method, shadow), Active(5.0)) == ((6.0,),)
    assert_close(shadow.__self__.w, np.array([15.0, 10.0]))


def test_a_recursive_closure_is_duplicated():
    def make(a):
        def power(n):
            return 1.0 if n == 0 else a * power(n - 1)

        return power

    f = make(2.0)
    shadow = make_zero(f)
    autodiff(Reverse, Duplicated(f, shadow), 3)
    assert shadow.__closure__[0].cell_contents == 12.0


def test_a_default_argument_is_not_what_a_closure_captures():
    f = stepper(X.copy(), 0.7)
    assert autodiff(Forward, Duplicated(f, make_zero(f))) == (0.0,)


def test_make_zero_keeps_aliasing_and_all_that_is_not_a_float():
    box, counts = Ref(2.0), np.arange(3)
    zero = make_zero({"a": box, "b": (box, "text", 4, np.float32(2), counts)})
    assert zero["a"] is zero["b"][0] and zero["a"] is not box and zero["a"].value == 0.0
    assert zero["b"][1:4] == ("text", 4, 0.0) and type(zero["b"][3]) is np.float32
    assert counts.tolist() == [0, 1, 2]


def test_one_box_given_twice():
    box, shadow = Ref(3.0), Ref(0.0)

    def f(a, b):
        a.value *= 2.0
        return a.value * b.value

    autodiff(Reverse, f, Duplicated(box, shadow), Duplicated(box, shadow))
    assert (box.value, shadow.value) == (6.0, 24.0)


def test_a_box_that_is_also_given_as_constant_is_right_or_refused():
    box, shadow = Ref(3.0), Ref(0.0)
    try:
        autodiff(Reverse, lambda a, b: a.value * b.value, Duplicated(box, shadow), Const(box))
    except ValueError:
        return
    assert shadow.value in (3.0, 6.0)


def test_two_boxes_with_one_shadow_are_right_or_refused():
    shadow = Ref(0.0)
    try:
        autodiff(Reverse, lambda a, b: a.value * b.value, Duplicated(Ref(2.0), shadow), Duplicated(Ref(3.0), shadow))
    except ValueError:
        assert shadow.value == 0.0
    else:
        assert shadow.value == 5.0


def test_two_lanes_with_one_box_are_refused():
    shadow = Ref(0.0)
    with pytest.raises(ValueError, match="shadow"):
        autodiff(Reverse, lambda a: a.value**2, BatchDuplicated(Ref(2.0), (shadow, shadow)))


def test_a_shadow_that_is_another_primal_is_refused():
    a, b = Ref(2.0), Ref(3.0)
    with pytest.raises(ValueError, match="shadow"):
        autodiff(Reverse, lambda a, b: a.value * b.value, Duplicated(a, b), Const(b))
    assert b.value == 3.0


def test_grad_separates_what_its_argument_shares():
    row = [2.0]
    got = grad(lambda p: p[0][0] * 3.0 + p[1][0] * 5.0 + p[2][0] * 7.0 + p[3][0])([row, row, X, X])
    assert_close(got, [[3.0], [5.0], 7 * np.eye(3)[0], np.eye(3)[0]])
    pulled = vjp(lambda p: p[0][0] * 3.0 + p[1][0] * 5.0 + p[2][0] * 7.0 + p[3][0], [row, row, X, X])[1](1.0)
    assert_close(pulled, got)


def forwarder(boxed, f, *args):
    f, *args = [x.value if unbox else x for unbox, x in zip(boxed, (f, *args), strict=True)]
    return f(*args)


def driver(action, n):
    for i in range(n):
        action(i)


def test_a_forwarder_with_static_flags():
    def scaler(x, a):
        def scale(i):
            x[i] *= a.value

        return scale

    check(forwarder, Val((True, True, False)), Const(Ref(driver)), Ref(scaler(X, Ref(0.7))), 3, modes=ALL_MODES)


@pytest.mark.parametrize("values", [(1, 1.0, True), ("a", "b"), ((1, 2), (1, 3), (1,)), (None, 0.0, -0.0)], ids=repr)
def test_each_val_is_its_own_constant(values):
    identity = jit(lambda v: v)
    assert [repr(identity(Val(v))) for v in values * 2] == [repr(v) for v in values * 2]
