"""Instances of the user's classes, made outside and inside compiled code."""

import abc
import collections
import copy
import dataclasses
import enum
import functools
import math
import types
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np
import pytest
from reference import Programs, assert_close, check, sample

from enzpy import Const, Val, grad, jit

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

X, Y = sample(4, low=-1.0), sample(4, seed=1)
programs = Programs()


@dataclass(frozen=True, slots=True)
class Vec:
    x: float
    y: float = 0.0

    def __add__(self, other):
        return Vec(self.x + other.x, self.y + other.y)

    def __mul__(self, k):
        return Vec(k * self.x, k * self.y) if not isinstance(k, Vec) else NotImplemented

    __rmul__ = __mul__

    def __neg__(self):
        return -1 * self

    def __matmul__(self, other):
        return self.x * other.x + self.y * other.y

    def __abs__(self):
        return math.sqrt(self @ self)

    def __lt__(self, other):
        return abs(self) < abs(other)

    def __iter__(self):
        return iter((self.x, self.y))

    @property
    def angle(self):
        return math.atan2(self.y, self.x)

    @classmethod
    def polar(cls, r, angle):
        return cls(r * math.cos(angle), y=r * math.sin(angle))

    @staticmethod
    def zero():
        return Vec(0.0)


@programs(Vec(0.3, 0.8), X)
def operators_and_methods(v, x):
    total = Vec.zero()
    for a in x:
        total += a * v + -Vec.polar(a, total.angle if total.x else 1.0)
    return abs(total) + max(total, v).x + (total > v)


@programs(Vec(0.3, 0.8))
def an_object_is_iterated_and_compared(v):
    a, b = v
    return math.hypot(*v) + a * b * (v == Vec(a, b)) + 5 * a * (v != Vec(b, a)) + sum([v, v], Vec.zero()).y


class Potential(abc.ABC):
    offset: ClassVar = 0.25

    def __init__(self, depth):
        self.depth = depth
        self.__secret = 2 * depth

    @abc.abstractmethod
    def shape(self, r): ...

    def __call__(self, r):
        return self.depth * self.shape(r) + self.offset * self.__secret


class Well(Potential):
    def __init__(self, depth, widths):
        super().__init__(depth)
        self.widths = widths

    def shape(self, r):
        return math.exp(-r * self.widths[0]) * self.widths[1]

    def __call__(self, r):
        return super().__call__(r) + super(Well, self).__call__(2 * r)  # noqa: UP008


programs.add("a_callable_object", Well(0.7, X), 0.4)
programs.add("a_bound_method", Well(0.7, X).shape, 0.4)
programs.add("an_object_made_inside", lambda a, x: Well(a, x)(a), 0.4, X)
programs.add("an_object_of_a_plain_class_is_differentiated", lambda well, a: well(a), Well(0.7, X), 0.4)
programs.add("one_inside_a_tuple_too", lambda pair: pair[0](pair[1][0]), (Well(0.7, X), Y))
programs.add("a_simple_namespace", lambda p: p.a * p.x[0] ** p.n, types.SimpleNamespace(a=0.7, x=Y, n=2))


class Thermometer:
    def __init__(self, kelvin):
        self._kelvin = kelvin

    @property
    def celsius(self):
        return self._kelvin - 2.73

    @celsius.setter
    def celsius(self, value):
        self._kelvin = value + 2.73

    @functools.cached_property
    def square(self):
        return self._kelvin**2


@programs(0.7)
def properties_with_setters_and_caches(a):
    t = Thermometer(a)
    first = t.square
    t.celsius *= a
    return t.celsius * first * t.square


@dataclass
class State:
    position: float
    velocity: float = 0.0
    history: list = field(default_factory=list)
    energy: float = field(init=False)

    def __post_init__(self):
        self.energy = self.position**2 + self.velocity**2

    def advance(self, dt):
        self.velocity -= dt * self.position
        self.position += dt * self.velocity


@programs(State(1.0, 0.5), 0.1, 7)
def an_argument_is_advanced(state, dt, n):
    for _ in range(n):
        state.advance(dt)
    return state.position * state.velocity


@programs(0.1, 7)
def an_object_is_replaced_in_a_loop(dt, n):
    state = State(1.0)
    for _ in range(n):
        state = dataclasses.replace(state, position=state.position + dt * state.energy)
    return state.energy


@programs(0.1, 7)
def an_object_is_replaced_and_changed_in_a_loop(dt, n):
    state = State(1.0)
    for _ in range(n):
        state.advance(dt)
        state = State(state.velocity, state.position)
    state.advance(dt)
    return state.position


@programs(0.1, 7)
def a_list_is_replaced_and_changed_in_a_loop(dt, n):
    y = [1.0, dt]
    for _ in range(n):
        y[0] += dt * y[1]
        y = [y[1], y[0] * y[1]]
    return y


@programs([State(1.0, 0.5), State(0.3), State(-0.4, 0.1)], 0.1, 3)
def a_list_of_objects_by_index(bodies, dt, n):
    for _ in range(n):
        for i in range(len(bodies)):
            for j in range(i):
                bodies[i].velocity += dt * bodies[j].position
            bodies[i].advance(dt)
    return sum(body.position for body in bodies)


@programs(State(1.0, 0.5), State(0.3), X)
def one_of_two_objects_is_changed(first, second, x):
    for v in x:
        chosen = first if v > 0 else second
        chosen.advance(v)
    return first.position * second.position


@programs(X, 3)
def rows_of_a_list_by_index(x, n):
    rows = [[x[0], x[1], 0.0], [0.5, x[2], 1.0], [x[3], 0.0, 2.0]]
    ragged = [[1.0], [1.0, 2.0], [1.0, 2.0, 3.0]]
    for k in range(n):
        for i in range(k + 1, n):
            rows[i][k] -= rows[k][i] * ragged[i][k]
            ragged[i][i] *= rows[i][k]
    return rows[2][1] * ragged[2][2]


@programs(X)
def one_of_two_lists_is_appended_to(x):
    negative, positive = [], []
    for v in x:
        (positive if v > 0 else negative).append(v * v)
    return sum(positive) * (1 + sum(negative))


@programs(X, 4)
def two_lists_trade_places(x, n):
    old, new = [x[0], x[1]], [0.0, 0.0]
    for _ in range(n):
        for i in range(2):
            new[i] = old[i] * old[1 - i] + x[2]
        old, new = new, old
    return old[0] * new[1]


@programs([Well(0.7, X), types.SimpleNamespace(depth=0.2, position=0.3)], 4)
def objects_of_two_classes_by_index(things, n):
    for i in range(n):
        things[i % 2].depth = things[0].depth * things[1].position
    return things[0].depth


@programs(State(1.0, 0.5))
def copies(state):
    shallow, deep = copy.copy(state), copy.deepcopy(state)
    shallow.advance(0.5)
    deep.advance(shallow.position)
    return state.position * deep.velocity + dataclasses.astuple(Vec(deep.position, 1.0))[0]


@dataclass(frozen=True)
class Normalised:
    weight: float
    inverse: float = field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "inverse", 1 / self.weight)


programs.add("a_frozen_class_sets_a_field", lambda a: Normalised(a).inverse, 0.7)


class Interval(NamedTuple):
    low: float
    high: float = 2.0

    @property
    def width(self):
        return self.high - self.low

    def split(self):
        middle = self.low + self.width / 2
        return self._replace(high=middle), Interval(middle, self.high)


Pair = collections.namedtuple("Pair", "first second", defaults=[1.5])


@programs(Interval(0.3, 1.4), 4)
def named_tuples(interval, n):
    for k in range(n):
        interval = interval.split()[k % 2]
    named = interval._asdict()
    return Pair(named["low"]).second * Pair._make(interval).first * len(Interval._fields) + Pair(*interval).second


class Scheme(enum.Enum):
    EULER = "euler"
    MIDPOINT = "midpoint"


class Axis(enum.IntEnum):
    X = 0
    Y = 1


@programs(X, Const(Scheme.MIDPOINT), Const(Axis.Y))
def enums(x, scheme, axis):
    other = Scheme.EULER if x[0] > 0 else Scheme.MIDPOINT
    a = x[axis] * x[Axis.X] if scheme is Scheme.MIDPOINT and scheme.value == "midpoint" else 0.0
    return a * (2.0 if other == scheme else 3.0) + x[0] * (scheme.name == "MIDPOINT") * (axis is Axis.Y)


class Grid:
    __slots__ = ("data", "n")

    def __init__(self, data):
        self.data, self.n = data, len(data)

    def __len__(self):
        return self.n

    def __getitem__(self, i):
        return self.data[i % self.n]

    def __setitem__(self, i, v):
        self.data[i % self.n] = v

    def __contains__(self, i):
        return 0 <= i < self.n

    def __iter__(self):
        for i in range(self.n):
            yield self.data[i]

    def __float__(self):
        return float(self.data[0])


@programs(X)
def container_protocols(x):
    grid = Grid(x)
    for i in range(len(grid) + 2):
        if i in grid:
            grid[i + 1] *= grid[i]
    return sum(grid) * float(grid) if grid else 0.0


@dataclass
class Node:
    value: float
    left: "Node | None" = None
    right: "Node | None" = None

    def evaluate(self):
        children = [child.evaluate() for child in (self.left, self.right) if child is not None]
        return math.sin(self.value + math.prod(children))


TREE = Node(0.1, Node(0.2, Node(0.3), Node(0.4)), Node(0.5, None, Node(0.6)))
programs.add("a_tree_of_objects", Node.evaluate, TREE)


@programs(TREE)
def a_linked_list(node):
    product = 1.0
    while node is not None:
        product *= node.value
        node = node.left
    return product


@dataclass
class Layer:
    weights: np.ndarray
    activation: object

    def __call__(self, a):
        return self.activation(self.weights[0] * a + self.weights[1])


@programs([Layer(X, math.tanh), Layer(Y, lambda a: a * a)], 0.4)
def layers_hold_functions(layers, a):
    for layer in layers:
        a = layer(a)
    return a


@programs(0.7, Val(Vec))
def introspection(a, cls):
    v = cls(a, a)
    total = sum(getattr(v, f.name) for f in dataclasses.fields(v))
    return total * (type(v) is Vec) * isinstance(a, int | float) * (v.__class__.__name__ == "Vec") * hasattr(v, "x")


@programs(0.7)
def match_on_classes(a):
    def size(x):
        match x:
            case Vec(x=0.0, y=y):
                return y
            case Vec(u, v) | Interval(u, v):
                return u * v
            case Scheme.EULER:
                return 1.0
        return 2.0

    return size(Vec(0.0, a)) + size(Vec(a, a)) + size(Interval(a)) + size(Scheme.EULER) * a + size(State(a))


@programs.each
def test_programs(f, args):
    check(f, *args)


def test_objects_are_returned():
    state, vec, interval, scheme = jit(lambda a: (State(a), Vec(a), Interval(a), Scheme.EULER))(2.0)
    assert (state, vec, interval, scheme) == (State(2.0), Vec(2.0), Interval(2.0), Scheme.EULER)
    assert type(interval) is Interval


def test_changed_attributes_and_methods_count(monkeypatch):
    well = Well(0.5, np.array([0.0, 2.0]))
    value = jit(lambda: well(1.0))
    assert_close(value(), well(1.0))
    for owner, name, new in ((well, "depth", 3.0), (Potential, "offset", 1.5), (well, "offset", 7.0)):
        monkeypatch.setattr(owner, name, new, raising=False)
        assert_close(value(), well(1.0))
    monkeypatch.setattr(Well, "shape", lambda self, r: 5.0 * r)
    assert_close(value(), well(1.0))


def test_transforms_decorate_methods():
    class Model:
        k = 3.0

        @jit
        def energy(self, a):
            return self.k * a * a

        def force(self, a):
            return -grad(self.energy)(a)

    assert (Model().energy(2.0), Model().force(2.0), grad(Model().force)(2.0)) == (12.0, -12.0, -6.0)


def test_an_attribute_is_added_to_an_argument():
    def remember(t, a):
        t.last = a * t.square

    t = Thermometer(3.0)
    jit(remember)(t, 2.0)
    assert vars(t) == {"_kelvin": 3.0, "square": 9.0, "last": 18.0}
