"""Calls, closures, decorators and recursion."""

import bisect
import collections
import functools
import heapq
import itertools
import math
import operator

import numpy as np
import pytest
from reference import Programs, assert_close, check, sample

import enzpy
from enzpy import Const, Val, grad, jit

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

X, Y = sample(5, low=-1.0), sample(5, seed=1)
TABLE = sample(4, seed=2)
programs = Programs()


def flexible(a, /, b=2.0, *rest, gain=1, weights=TABLE, **named):
    return gain * a * b * weights[1] + sum(rest) * named.get("shift", 0.5) + len(named)


@programs(0.7, 1.3)
def every_way_to_pass_an_argument(a, b):
    options = {"gain": b, "shift": a}
    return flexible(a) + flexible(a, b=b) + flexible(*(a, b), a, *[b], **options) + flexible(b, a=a, other=1)


@programs(X)
def a_counter_in_a_closure(x):
    total = 0

    def add(v, weight=x[0]):
        nonlocal total
        total = total * weight + v

    for v in x:
        if v > 0:
            add(v)
        else:
            add(-v, weight=v)
    return total


@programs(0.7)
def closures_bind_late_and_defaults_early(a):
    late = [lambda: a * k for k in range(1, 4)]
    early = [lambda k=k: a**k for k in range(1, 4)]
    a = a * a
    return sum(f() for f in late) + sum(f() for f in early)


def compose(*functions):
    def composed(a):
        for f in reversed(functions):
            a = f(a)
        return a

    return composed


def accumulator(total):
    def add(v):
        nonlocal total
        total += v * total
        return total

    return add


@programs(X)
def functions_are_returned(x):
    first, second = accumulator(x[0]), accumulator(x[1])
    for v in x:
        first(v) if v > 0 else second(v)
    return compose(math.sin, np.tanh, abs, lambda a: a * x[2])(first(1.0) - second(1.0))


def scaled(factor):
    def decorate(f):
        @functools.wraps(f)
        def wrapper(*args, **kwargs):
            return factor * f(*args, **kwargs)

        return wrapper

    return decorate


@scaled(3.0)
@scaled(2)
def decorated(a, power=2):
    return a**power


programs.add("decorators", lambda a: decorated(a, power=3), 0.7)
programs.add("a_partial", functools.partial(flexible, 0.3, gain=1.5), 0.7, 0.2)
programs.add("a_library_function", math.atan2, 0.7, 0.2)
programs.add("a_ufunc", np.tanh, X)
programs.add(
    "bisect", lambda x: [x[bisect.bisect((0.2, 0.9), v)] * bisect.bisect_left(np.sort(x), v + 0.01) for v in x], X
)
programs.add("itemgetter", lambda x: operator.itemgetter(1, 0)(max(enumerate(x), key=operator.itemgetter(1))), X)


@programs(sample(9))
def a_heap(x):
    heap = [(v, -1) for v in x[:4]]
    heapq.heapify(heap)
    for i in range(4, len(x)):
        heapq.heappush(heap, (x[i], i))
    total = heapq.heapreplace(heap, (x[0] * x[1], 0))[0]
    while heap:
        value, i = heapq.heappop(heap)
        total = 0.7 * total + value * i
    return total


@programs(X)
def pairs_are_read_once(x):
    for i, (a, b) in enumerate(itertools.pairwise(x)):
        x[i + 1] = a * b


programs.add("reduce_and_map", lambda x: functools.reduce(operator.mul, map(math.cos, x), 2.0), X)


@programs(0.7)
def a_decorator_inside(a):
    @scaled(a)
    def inner(b: float, *, c: float = 2.0) -> float:
        """A docstring."""
        d: float = b * c
        return d

    return inner(a)


ACTIVATIONS = {"tanh": math.tanh, "relu": lambda a: max(a, 0.0), "square": lambda a: a * a}
programs.add("a_table_of_functions", lambda name, a: ACTIVATIONS[name](a), Val("tanh"), 0.7)
programs.add("a_function_by_index", lambda x: sum((math.sin, math.exp)[i % 2](x[i]) for i in range(len(x))), X)


def is_even(a, n):
    return a if n == 0 else is_odd(a * 1.1, n - 1) + a


def is_odd(a, n):
    return -a if n == 0 else math.sin(is_even(a, n - 1))


programs.add("mutual_recursion", is_even, 0.7, 7)


@programs(X)
def pairwise_product(x):
    if len(x) == 1:
        return x[0]
    return pairwise_product(x[: len(x) // 2]) * math.sin(pairwise_product(x[len(x) // 2 :]))


@programs(0.2, 1.9)
def adaptive_quadrature(a, b):
    def simpson(f, a, b):
        return (b - a) / 6 * (f(a) + 4 * f((a + b) / 2) + f(b))

    def refine(f, a, b, whole, depth=0):
        middle = (a + b) / 2
        left, right = simpson(f, a, middle), simpson(f, middle, b)
        if depth > 8 or abs(left + right - whole) < 1e-5:
            return left + right
        return refine(f, a, middle, left, depth + 1) + refine(f, middle, b, right, depth + 1)

    def integrand(t):
        return math.exp(-a * t * t)

    return refine(integrand, a, b, simpson(integrand, a, b))


@programs(X, 0, 5)
def quicksort(x, low, high):
    if high - low < 2:
        return
    split = low
    for i in range(low, high - 1):
        if x[i] < x[high - 1]:
            x[i], x[split] = x[split], x[i]
            split += 1
    x[split], x[high - 1] = x[high - 1] * 1.5, x[split]
    quicksort(x, low, split)
    quicksort(x, split + 1, high)


@programs(X)
def de_casteljau(x):
    if len(x) == 1:
        return x.copy()
    return de_casteljau(x[1:] * x[:-1] + x[1:])


@programs(np.array([1.0, 2.0]), 3)
def recursion_reads_a_new_array(x, depth):
    if depth == 0:
        return 0.0
    p, q = x
    return p * q + recursion_reads_a_new_array(np.array([q, p * q]), depth - 1)


@programs(np.linspace(0.8, 1.1, 5), 2)
def recursion_overwrites_a_new_array(x, depth):
    if depth == 0:
        return 0.0
    c = x[0] * x[1]
    x[0] = 0.5 * c
    t = np.full(len(x), c)
    return t @ np.outer(t, t) @ t + recursion_overwrites_a_new_array(t, depth - 1)


@programs(0.7, 6)
def recursion_returns_a_pair(a, n):
    if n == 0:
        return 1, a
    previous, last = recursion_returns_a_pair(a, n - 1)
    return last, 2 * a * last - previous


@programs(X)
def recursion_adds_to_a_captured_variable(x):
    total = 0.0

    def visit(i, product):
        nonlocal total
        if i == len(x):
            total += math.sin(product)
            return
        for choice in range(2):
            visit(i + 1, product * x[i] if choice else product)

    visit(0, 1.0)
    return total


def tree_sum(tree):
    return sum(map(tree_sum, tree)) ** 2 if isinstance(tree, tuple | list) else tree


programs.add("recursion_over_a_structure", tree_sum, (0.1, (0.2, (0.3, 0.4)), ((0.5, 0.1), 0.2)))


def nested_lists(tree):
    return nested_lists(tree[0]) * nested_lists(tree[1]) if isinstance(tree, list) else math.sin(tree)


programs.add("recursion_over_nested_lists", nested_lists, [[0.3, [0.5, 0.7]], [0.9, 1.1]])


def repeat(f, n):
    return f if n == 1 else lambda a: f(repeat(f, n - 1)(a))


programs.add("recursion_builds_a_function", lambda a: repeat(math.sin, 3)(a), 0.7)


def horner(a, first, *rest):
    return first + a * horner(a, *rest) if rest else first


programs.add("recursion_over_star_args", lambda a, b: horner(a, 1.0, b, 3, b), 0.7, 0.2)


def derivative(f, order):
    return f if order == 0 else derivative(grad(f), order - 1)


def test_recursion_on_a_static_order():
    assert_close(jit(lambda a, n: derivative(math.sin, n)(a))(0.7, Val(3)), -math.cos(0.7))


@programs(0.7, Const(None), Const("a"), Const(True))
def optional_arguments(a, scale, label, flag):
    if scale is None:
        scale = a
    return a * (scale or 2.0) * (3 if label == "a" and flag is True else 4)


@programs(X)
def imports_inside(x):
    import math as m
    from math import pi, sin

    import numpy

    return sin(x[0] * pi) + m.cos(x[1]) + numpy.exp(x[2])


@programs.each
def test_programs(f, args):
    check(f, *args)


def test_keywords_reach_a_compiled_function():
    assert_close(jit(flexible)(0.5, b=3.0, gain=2, shift=1.0), flexible(0.5, b=3.0, gain=2, shift=1.0))
    assert_close(grad(flexible)(0.5, gain=4.0), 8.0 * TABLE[1])


CALLS = 0


def test_a_global_is_assigned_once_for_each_call():
    def counted(a):
        global CALLS
        CALLS += 1
        return a * CALLS

    before = CALLS
    got = [grad(counted)(2.0) for _ in range(4)]
    assert (got, CALLS) == ([before + 1, before + 2, before + 3, before + 4], before + 4)


@pytest.mark.parametrize(
    "transform", [enzpy.jacobian, lambda f: enzpy.hessian(lambda x: f(x)[0]), lambda f: lambda x: enzpy.vjp(f, x)[1](X)]
)
def test_a_transform_leaves_captured_state_as_one_call_would(transform):
    state = np.ones(1)

    def f(x):
        state[0] *= 2.0
        return x * x * state[0]

    got = transform(f)(X)
    assert state[0] == 2.0
    assert_close(got, transform(lambda x: x * x * 2.0)(X))


def test_a_closure_made_in_compiled_code_changes_a_cell_of_the_caller():
    add = accumulator(2.0)
    assert jit(lambda a: add(a) + add(a))(1.0) == 12.0
    assert add(0.0) == 8.0


def test_new_closures_of_one_function_share_their_code():
    def make(a, n):
        return lambda x: a * x**n

    assert_close(grad(make(2.0, 3))(2.0), 24.0)
    before = enzpy.cache_info().compiles
    assert_close([grad(make(a, n))(2.0) for a, n in ((3.0, 2), (0.5, 4))], [12.0, 16.0])
    assert enzpy.cache_info().compiles == before


def test_changed_defaults_and_helpers_count(monkeypatch):
    def helper(a, k=2.0):
        return a * k

    gradient = grad(lambda a: helper(a) * decorated(1.0))
    assert gradient(1.0) == 12.0
    helper.__defaults__ = (5.0,)
    assert gradient(1.0) == 30.0
    helper.__code__ = (lambda a, k: a * k * k).__code__
    assert gradient(1.0) == 150.0
    monkeypatch.setitem(globals(), "decorated", math.sqrt)
    assert gradient(1.0) == 25.0


def test_a_key_is_called_once_for_each_item():
    def f(x, calls):
        def key(v):
            calls[0] += 1
            return -v

        return max(x, key=key)

    calls = np.zeros(1)
    assert jit(f)(np.array([2.0, 1.0, 3.0]), calls) == 1.0
    assert calls[0] == 3


def test_none_is_an_item_like_any_other():
    def f(x):
        def step(total, item):
            return 2 * item if total is None else total + item

        return functools.reduce(step, (x, x), None), list(itertools.accumulate((None, x), step))[1]

    assert jit(f)(1.5) == f(1.5)
    with pytest.raises(TypeError, match="empty"):
        jit(lambda x: functools.reduce(lambda a, b: a * b, x))(np.zeros(0))


def test_a_class_that_makes_its_instances_in_its_own_way_is_refused():
    class Doubled(collections.namedtuple("Doubled", "v")):
        def __new__(cls, v):
            return super().__new__(cls, 2 * v)

    class Doubling(type):
        def __call__(cls, v):
            return super().__call__(2 * v)

    class Box(metaclass=Doubling):
        def __init__(self, v):
            self.v = v

    for cls in (Doubled, Box):
        with pytest.raises(enzpy.CompileError, match="cannot make"):
            jit(lambda x: cls(x).v)(1.0)
