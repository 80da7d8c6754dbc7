"""Objects whose attributes, keys or items are not quite what they seem."""

import collections
import sys
import time

import numpy as np
import pytest

from enzpy import CompileError, Val, grad, jit, value_and_grad, vjp

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")


class Metres(float):
    pass


class Doubling(float):
    def __mul__(self, other):
        return 2 * float(self) * other


class Shifted(collections.namedtuple("Shifted", "a b")):
    @property
    def a(self):
        return self[0] + 10.0


LIMITS, EPOCH, SHIFTED = np.finfo(np.float32), time.gmtime(0), Shifted(1.0, 2.0)
WIDE = collections.namedtuple("Wide", [f"a{k}" for k in range(70)])(*map(float, range(70)))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * sys.float_info.epsilon + sys.float_info[1] * len(sys.float_info),
        lambda x: x * x if sys.version_info >= (3, 9) and sys.version_info.major == 3 else x,
        lambda x: x * getattr(sys.float_info, "dig", 0) * hasattr(EPOCH, "tm_year") * EPOCH.tm_year,
        lambda x: x * LIMITS.eps * LIMITS.bits,
        lambda x: x * SHIFTED.a * SHIFTED.b + WIDE.a3,
    ],
)
def test_facts_and_named_tuples(f):
    assert jit(f)(2.0) == f(2.0)


def test_a_struct_sequence_as_an_argument():
    def f(a, info):
        return a * info.epsilon

    assert grad(f)(1.0, sys.float_info) == vjp(f, 1.0, sys.float_info)[1](1.0)[0] == sys.float_info.epsilon
    assert jit(lambda info: info)(sys.float_info) == sys.float_info


def test_subclasses_of_float():
    assert value_and_grad(lambda a: a * a)(Metres(3.0)) == (9.0, 6.0)
    assert vjp(lambda a: a * a, Metres(3.0))[1](1.0) == (6.0,)
    with pytest.raises(TypeError, match="operations of its own"):
        jit(lambda a: a * 3.0)(Doubling(1.0))
    with pytest.raises(CompileError, match="cannot tell"):
        jit(lambda a: isinstance(a, Metres))(Metres(1.0))


def test_containers_that_only_look_plain_are_refused():
    class Tagged(tuple):
        scale = 1.0

    class Flat(tuple):
        def __getitem__(self, k):
            return 1.0

    class OrderedDict(dict):
        def values(self):
            return [len(self)]

    tagged, scale = Tagged(), jit(lambda x: x.scale)
    assert scale(tagged) == scale(tagged) == 1.0
    tagged.scale = 5.0
    for f, x in ((scale, tagged), (lambda x: x[0], Flat([2.0] * 99)), (lambda x: sum(x.values()), OrderedDict(a=2.0))):
        with pytest.raises((CompileError, TypeError)):
            jit(f)(x)


@pytest.mark.parametrize("key", [1.0, True])
@pytest.mark.parametrize("wrap", [Val, lambda x: x])
def test_a_key_that_is_equal_to_an_int_is_not_taken_for_it(key, wrap):
    keys = jit(lambda table: tuple(table))
    assert keys(wrap({1: 0.5})) == keys(wrap({1: 0.5})) == (1,)
    with pytest.raises((CompileError, TypeError), match="cannot be compiled"):
        keys(wrap({key: 0.5}))


class Circle:
    def __init__(self):
        self.radius = 3.0
        vars(self)["diameter"] = 2.0

    @property
    def diameter(self):
        return 2 * self.radius

    @diameter.setter
    def diameter(self, value):
        self.radius = value / 2


def test_a_property_hides_an_entry_of_the_instance():
    def f(circle):
        circle.diameter += 2.0
        return circle.diameter**2

    assert jit(f)(Circle()) == 64.0
    assert grad(f)(Circle()).radius == vjp(f, Circle())[1](1.0)[0].radius == 32.0


def test_a_property_that_keeps_its_value_under_its_own_name():
    class Gauge:
        def __init__(self, scale):
            self.scale, vars(self)["level"] = scale, 3.0

        @property
        def level(self):
            return vars(self)["level"] * self.scale if self.scale else vars(self)["level"]

    assert jit(lambda gauge: gauge.level)(Gauge(None)) == 3.0
    with pytest.raises(CompileError, match="entry of the same name"):
        grad(lambda gauge: gauge.level)(Gauge(2.0))


class Box:
    def __init__(self):
        self.a = 1.0


@pytest.mark.parametrize(
    "call", [lambda f, x: jit(f)(x), lambda f, x: value_and_grad(f)(x)[0], lambda f, x: vjp(f, x)[0]]
)
def test_an_object_beside_its_own_vars(call):
    def changing(pair):
        pair[0].a = 5.0
        return pair[1]["a"]

    box = Box()
    assert call(lambda pair: pair[0].a + pair[1]["a"], (box, vars(box))) == 2.0
    assert [call(changing, (Box(), {"a": 1.0})) for _ in range(2)] == [1.0, 1.0]
    with pytest.raises(CompileError, match="is the `vars` of"):
        call(changing, (box, vars(box)))
    assert box.a == 1.0
