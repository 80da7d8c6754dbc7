"""Corners of Python's object model, where compiled code must agree with Python or refuse."""

import copy
import dataclasses
import enum
import functools
import math
import numbers
import sys
import types
import typing
import warnings
from collections import abc
from dataclasses import KW_ONLY, InitVar, dataclass

import numpy as np
import pytest
from reference import Programs

from enzpy import CompileError, grad, jit, vjp

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

programs = Programs()


class Odd:
    def __ne__(self, other):
        return False

    def __eq__(self, other):
        return 2.5

    def __sub__(self, other):
        return "left"


class Odder(Odd):
    def __rsub__(self, other):
        return "right"


class Size(enum.IntEnum):
    SMALL = 2


class Method(enum.StrEnum):
    EULER = "euler"


@dataclass
class Scaled:
    a: float
    factor: InitVar[float] = 2.0
    _: KW_ONLY
    count: int = 1

    def __post_init__(self, factor):
        self.product, self.work = self.a * factor, np.ones(2)


programs.add("special_methods", lambda: (Odd() != Odd(), Odd() == Odd(), Odd() - Odder(), Odder() - Odd()))
programs.add("enums_that_are_values", lambda m: (Size.SMALL.value, Size.SMALL + 1, m.value, m.name), Method.EULER)
programs.add("init_variables", lambda a: (Scaled(a).product, Scaled(a, 3.0, count=2).product), 2.0)
programs.add("cast", lambda a: typing.cast(float, a), 2.0)


@programs(1.0, [1.0], np.ones(2))
def questions_about_types(a, items, x):
    kinds = (numbers.Real, abc.Sequence, abc.Callable, types.FunctionType)
    things = (a, items, x, math.sin, lambda: 1)
    names = ("__len__", "__call__", "shape", "flags")
    return [([isinstance(y, kind) for kind in kinds], [hasattr(y, name) for name in names]) for y in things]


@programs([1.0])
def order_of_evaluation(x):
    def bump():
        x[0] += 1
        return x[0]

    x[0] += bump()
    return [x[0], bump(), x[0]], x[0] * bump()


@programs(np.ones(2))
def augmented_assignment_and_aliases(x):
    a = b = [1.0]
    t = u = (1.0,)
    y, z = x, x[0]
    a += [2.0]
    t += (2.0,)
    y += 1
    z += 1
    return b, u, z


@programs(1.0)
def scopes_of_comprehensions(a):
    i, items = 7, [i for i in range(3)]
    late = (a * k for k in items)
    a = sum([(last := v) for v in items])
    return i, last, sum(late)


@programs([0.0] * 4, [0.0] * 4)
def a_generator_runs_only_as_far_as_it_is_used(x, y):
    def marks(items):
        for i in range(4):
            items[i] += 1.0
            yield i

    return any(k == 0 for k in marks(x)), list(zip(marks(x), (1, 2))), list(zip((1, 2), marks(y)))


class Clipped:
    def __init__(self):
        self.kept = np.ones(2)

    @property
    def x(self):
        return self.kept

    @x.setter
    def x(self, value):
        self.kept = np.minimum(value, 2.0)

    def __getitem__(self, key):
        return self.kept

    def __setitem__(self, key, value):
        self.x = value

    def __delitem__(self, key):
        self.kept = self.kept[:key]


@programs(5.0)
def updating_an_array_runs_the_setter(a):
    first, second = Clipped(), Clipped()
    first.x += a
    second[0] += a
    del second[1]
    return first.x, second.x


@programs(np.ones(2))
def numpy_takes_over_from_a_list(x):
    first = second = third = [1.0, 2.0]
    first += x
    second -= x[0]
    return first, second, third, x in [x], [x] == [x]


@dataclass
class Doubling:
    a: float

    def __setattr__(self, name, value):
        object.__setattr__(self, name, 2 * value)


class Late(Doubling):
    def __post_init__(self):
        self.a = 0.0


class Site(typing.NamedTuple):
    row: int

    def index(self, width):
        return self.row * width


class Searching(Odd):
    def __sub__(self, other):
        for limit in (1.0, 2.0):
            if other < limit:
                break
        return super().__sub__(other)


programs.add("generated_initialisers", lambda a: (Doubling(a), Late(a)), 2.0)
programs.add("a_tuple_with_its_own_index", lambda site: (site.index(3), site.count(2)), Site(2))
programs.add("super_after_a_loop", lambda a: Searching() - a, 1.5)
programs.add("replace_with_other_attributes", lambda q: dataclasses.replace(q, a=5.0, factor=3.0).product, Scaled(1.0))


@programs(Scaled(1.0), Scaled(2.0), 1.0)
def attributes_that_are_no_fields(p, q, a):
    shallow, deep = copy.copy(p), copy.deepcopy(p)
    shallow.product, deep.work[0] = 7.0, 8.0
    chosen = copy.copy(q) if a > 0 else copy.copy(p)
    return p.product, p.work, chosen.product


@programs.each
def test_programs(f, args):
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    assert repr((jit(f)(*ours), ours)) == repr((f(*theirs), theirs))


class Lookup(typing.NamedTuple):
    x: float

    def __getitem__(self, i):
        return 7.0


class Watched:
    a = 1.0

    def __getattribute__(self, name):
        return 7.0


class Stack(list):
    pass


EMPTY = Stack()


def one_object_appended_again(n):
    state, history = Scaled(1.0), []
    for _ in range(n):
        state.a += 1.0
        history.append(state)
    return history[0].a


@pytest.mark.parametrize(
    "f",
    [
        pytest.param(lambda n: Lookup(1.0).x, id="a tuple with its own indexing"),
        pytest.param(lambda n: [lambda: i for i in range(n)][0](), id="closures over a loop's variable"),
        one_object_appended_again,
        pytest.param(lambda n: Watched().a, id="its own __getattribute__"),
        pytest.param(lambda n: 1 if EMPTY else 2, id="the truth of a subclass of list"),
        pytest.param(lambda n: isinstance(Size.SMALL, Size), id="the class of an IntEnum"),
    ],
)
def test_what_a_copy_would_get_wrong_is_refused(f):
    with pytest.raises(CompileError):
        jit(f)(3)


def test_an_attribute_that_is_no_field_is_copied_too():
    def f(q):
        q.work[0] = q.a**2
        return q.work[0]

    q = Scaled(3.0)
    assert (grad(f)(q).a, vjp(f, q)[1](1.0)[0].a, q.work[0]) == (6.0, 6.0, 1.0)


def test_changes_to_classes_count():
    class Base:
        k = 1.0

        def value(self):
            return self.k

    class Other(Base):
        def value(self):
            return 9 * super().value()

    x = Base()
    f = lambda: x.value() if x else -1.0
    compiled = jit(f)
    for owner, name, new in (
        (Base, "k", 3.0),
        (x, "__class__", Other),
        (Base, "value", lambda self: -self.k),
        (x, "k", 4.0),
        (Other, "k", property(lambda self: 5.0)),
        (Base, "__bool__", lambda self: False),
    ):
        before = compiled()
        setattr(owner, name, new)
        assert before != compiled() == f()


def test_a_warning_is_given_once():
    def f(a):
        if a < 0:
            warnings.warn(f"{a} is negative", RuntimeWarning, stacklevel=2)
        return a * a

    with pytest.warns(RuntimeWarning) as caught:
        assert (grad(f)(1.0), grad(f)(-1.0)) == (2.0, -2.0)
    assert [str(warning.message) for warning in caught] == ["-1.0 is negative"]


def test_a_wrapper_from_the_standard_library_is_named():
    with pytest.raises(CompileError, match="singledispatch"):
        jit(functools.singledispatch(lambda a: a))(1.0)


def views_that_follow_their_dict(a):
    d, empty = {"p": a}, {}
    keys, values, items, nothing = d.keys(), d.values(), d.items(), empty.keys()
    before = bool(nothing)
    d["q"], d["p"], empty["r"] = 2 * a, 3 * a, a
    return list(keys), sum(values), dict(items), len(keys), "q" in keys, ("q", 2 * a) in items, before, bool(nothing)


def values_that_change_during_the_loop(a):
    d, total = {"p": a, "q": a}, 0.0
    for _, value in d.items():
        d["q"] = 5 * value
        total += value
    return total, max(d.values()), [*d.values()], list(reversed(d.keys())), sorted(d.items())


def views_compared(a):
    d, e = {"p": a, "q": 1.0}, {"q": 1.0, "p": 2.0}
    return d.keys() == e.keys(), d.items() == e.items(), isinstance(d.keys(), tuple), isinstance(d.keys(), abc.KeysView)


def a_view_made_in_a_branch(a):
    d = {"p": a}
    values = d.values() if a > 2.5 else {"p": 1.0}.values()
    return sum(values)


@pytest.mark.parametrize(
    "f", [views_that_follow_their_dict, values_that_change_during_the_loop, views_compared, a_view_made_in_a_branch]
)
def test_the_views_of_a_dict_are_live(f):
    assert (jit(f)(2.0), jit(f)(3.0)) == (f(2.0), f(3.0))


def test_a_dict_that_grows_while_it_is_looped_over_is_refused():
    def f(a):
        d = {"p": a, "q": a}
        for key in d:
            d[key + "2"] = a
        return d

    with pytest.raises(CompileError, match="cannot change its keys"):
        jit(f)(1.0)


@pytest.mark.parametrize("make", [lambda a: [a], lambda a: {"a": a}, lambda a: types.SimpleNamespace(a=a)])
def test_a_new_object_that_is_returned_twice_is_one_object(make):
    def f(a, kept):
        x = make(a)
        kept.append(x)
        return x if a > 0 else None, [x], x, make(a)

    for a in (1.0, -1.0, 2.0):
        maybe, (inner,), x, other = jit(f)(a, kept := [])
        assert maybe is (x if a > 0 else None)
        assert inner is x is kept[0]
        assert other == x == make(a)
        assert other is not x


def test_an_object_that_is_returned_twice_on_only_some_paths_is_one_on_those():
    def f(a):
        if a > 0:
            x = [a]
            return x, x
        return [a], [a]

    assert [x is y for x, y in map(jit(f), (1.0, -1.0))] == [True, False]
    assert jit(lambda a: [copy.copy(x) for x in f(a)])(1.0) == [[1.0], [1.0]]


def test_an_object_that_is_returned_twice_takes_two_cotangents():
    def f(a):
        x = [a * a, a * np.ones(2)]
        return x, x

    assert vjp(f, 3.0)[1](([1.0, np.ones(2)], [10.0, 100 * np.ones(2)])) == (66.0 + 202.0,)


RATE = 1.0
THIS_MODULE = sys.modules[__name__]


def test_an_attribute_of_a_module_is_its_global_variable(monkeypatch):
    def f(a):
        global RATE
        before, RATE = THIS_MODULE.RATE, a * a
        return before + THIS_MODULE.RATE

    monkeypatch.setattr(THIS_MODULE, "RATE", 1.0)
    assert (jit(f)(2.0), jit(f)(3.0), grad(f)(4.0), RATE) == (5.0, 13.0, 8.0, 16.0)


def test_the_value_of_an_enum_is_read_at_each_call():
    table = enum.Enum("Table", {"WEIGHTS": [1.0]}).WEIGHTS
    f = jit(lambda: table.value[0])
    for table.value[0] in (2.0, 3.0, 4.0):
        assert f() == table.value[0]
