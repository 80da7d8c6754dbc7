"""Loops over long lists and dicts, which are rolled where that can serve, and unrolled where it cannot."""

import copy
import math
from dataclasses import dataclass, replace
from itertools import pairwise
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from reference import ALL_MODES, assert_close, check, differences, floats_in, with_floats

import enzpy
from enzpy import CompileError, grad, jacobian, jit, jvp
from enzpy.compiler import llvm
from enzpy.compiler.frontend.flow import rolled_loops
from enzpy.compiler.frontend.flow.tables import LONG

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

N = LONG + 2
ROLLED, UNROLLED = {}, {}  # each function, with what makes its arguments for a length


@pytest.fixture(autouse=True)
def always_worth_rolling(monkeypatch):
    monkeypatch.setattr(rolled_loops, "_WORTH_ROLLING", 0)


def case(group, *makers):
    def register(f):
        group[f.__name__] = (f, makers)
        return f

    return register


@dataclass
class Layer:
    w: np.ndarray
    b: np.ndarray

    def __call__(self, x):
        return np.tanh(self.w @ x + self.b)


@dataclass
class Charge:
    x: float
    q: float


class Spring(NamedTuple):
    rest: float
    stiffness: float


class Body:
    drag = 0.5

    def __init__(self, x, v, name):
        self.x, self.v, self.name = x, v, name

    @property
    def energy(self):
        return math.exp(-self.x) * self.v**2


@dataclass
class Model:
    layers: list
    scale: float

    def predict(self, x):
        for layer in self.layers:
            x = x + self.scale * layer(x)
        return x


def vector(rng, n):
    return rng.random(2)


def layers(rng, n):
    return [Layer(rng.random((2, 2)) - 0.5, rng.random(2)) for _ in range(n)]


def tapering(rng, n):
    sizes = [2, *(2 + k % 3 for k in range(n))]
    return tuple((rng.random((m, k)) - 0.5, rng.random(m)) for k, m in pairwise(sizes))


def tied(rng, n):
    stack = layers(rng, n)
    stack[3].w, stack[7] = stack[1].w, stack[2]
    return stack


def transposed(rng, n):
    return [replace(layer, w=layer.w.T) if k % 2 else layer for k, layer in enumerate(layers(rng, n))]


def some_biases(rng, n):
    return [replace(layer, b=None) if k % 3 else layer for k, layer in enumerate(layers(rng, n))]


def dicts(rng, n):
    return [{"w": layer.w, "b": layer.b, "kind": ("tanh", "sin")[k % 2]} for k, layer in enumerate(layers(rng, n))]


def activated(rng, n):
    return [SimpleNamespace(w=x.w, act=(np.tanh, np.sin)[k % 2]) for k, x in enumerate(layers(rng, n))]


def model(rng, n):
    return Model(layers(rng, n), 0.1)


def charges(rng, n):
    return [Charge(float(x), float(q)) for x, q in rng.random((n, 2))]


def springs(rng, n):
    return tuple(Spring(float(x), float(q)) for x, q in rng.random((n, 2)))


def bodies(rng, n):
    return [Body(float(x), v, f"body {k}") for k, (x, v) in enumerate(rng.random((n, 2)))]


def some_with_drag(rng, n):
    found = bodies(rng, n)
    found[5].drag = 3.0
    return found


def arrays(rng, n):
    return [rng.random(2) for _ in range(n)]


def ragged(rng, n):
    return [rng.random(k % 7) for k in range(n)]


def two_ranks(rng, n):
    return [rng.random((2, 3)[: 1 + k % 2]) for k in range(n)]


def two_types(rng, n):
    return [rng.integers(3, size=2) if k % 2 else rng.random(2) for k in range(n)]


def table(rng, n):
    return {f"{'wb'[k % 2]}{k}": rng.random(2) for k in range(n)}


def _network(stack, x):
    for layer in stack:
        x = layer(x)
    return x @ x


for _maker in (layers, tied, transposed):
    ROLLED[f"network_of_{_maker.__name__}"] = (_network, (_maker, vector))


@case(ROLLED, charges)
def distinct_pairs(ps):
    return sum(p.q * q.q / math.sqrt(1 + (p.x - q.x) ** 2) for p in ps for q in ps if p is not q)


@case(ROLLED, table, table)
def by_key(params, targets):
    total = 0
    for name, w in params.items():
        if name.startswith("w") and name != "w4":
            total += np.sum((w - targets[name]) ** 2)
    return total


@case(ROLLED, tapering, vector)
def all_but_the_last(params, x):
    for i, (w, b) in enumerate(params):
        x = w @ x + b
        if i < len(params) - 1:
            x = np.tanh(x)
    return x.sum()


@case(ROLLED, layers, vector)
def by_index(stack, x):
    for i in range(len(stack)):
        x = np.tanh(stack[i].w @ x + stack[-1 - i].b)
    return x @ x


@case(ROLLED, table)
def values(params):
    return sum(np.sum(np.sin(a) ** 2) for a in params.values())


@case(ROLLED, model, vector)
def held_by_a_model(m, x):
    return m.predict(m.predict(x)).sum()


@case(ROLLED, some_biases, vector)
def optional_bias(stack, x):
    for layer in reversed(stack):
        x = np.tanh(layer.w @ x)
        if layer.b is not None:
            x = x + layer.b
    return x @ x


@case(ROLLED, dicts, vector)
def configured(stack, x):
    for layer in stack:
        x = layer["w"] @ x + layer["b"]
        x = np.tanh(x) if layer["kind"] == "tanh" else np.sin(x)
    return x @ x


@case(ROLLED, activated, vector)
def with_functions(stack, x):
    for layer in stack:
        x = layer.act(layer.w @ x + 0.3)
    return x @ x


@case(ROLLED, springs, charges)
def zipped(ss, ps):
    return sum(k * math.exp(q.x - p.x - rest) for (rest, k), p, q in zip(ss, ps, ps[1:], strict=False))


@case(ROLLED, bodies)
def triangle(bs):
    total = 0.0
    for i, p in enumerate(bs):
        for j in range(i):
            total += p.energy * bs[j].energy * p.drag
    return total


@case(ROLLED, bodies)
def leaves_early(bs):
    total = 0.0
    for p in bs:
        if p.name == "body 2":
            continue
        total += p.energy
        if total > 3.0:
            break
    else:
        total = -total
    return total * p.x


@case(ROLLED, bodies)
def finds_one(bs):
    for p in bs:
        if p.energy > 0.3:
            return p.x * p.v
    return 0.0


@case(ROLLED, ragged)
def ragged_norms(parts):
    return np.sum(np.array([np.sum(np.exp(a)) for a in parts]) ** 2)


@case(ROLLED, arrays)
def total_from_zero(parts):
    return np.sum(sum(np.sin(a) for a in parts) ** 2)


@case(ROLLED, arrays, vector)
def updates_in_place(parts, x):
    for a in parts:
        a *= x
        x = np.sin(a + x)
    return x.sum() + parts[3][1]


@case(ROLLED, layers, vector)
def keeps_activations(stack, x):
    kept = [x]
    for layer in stack:
        kept.append(layer(kept[-1]))
    return np.sum(np.stack(kept) ** 2)


@case(ROLLED, layers, arrays)
def over_a_batch(stack, batch):
    return sum(_network(stack, x) for x in batch)


@case(ROLLED, bodies)
def largest_energy(bs):
    return max(bs, key=lambda p: p.energy).x + min(p.energy for p in bs)


@case(ROLLED, layers, vector)
def through_a_generator(stack, x):
    def weights():
        for layer in stack:
            yield layer.w

    for w in weights():
        x = np.sin(w @ x + 1.0)
    return x[0]


@case(UNROLLED, bodies)
def moves_them(bs):
    for p in bs:
        p.x += 0.1 * math.exp(p.v)
    return sum(p.energy for p in bs)


@case(UNROLLED, some_with_drag)
def overrides_the_class(bs):
    return sum(p.drag * p.energy for p in bs)


@case(UNROLLED, some_with_drag)
def overrides_the_class_by_index(bs):
    total = 0.0
    for i in range(len(bs)):
        total += bs[i].drag * bs[i].x
    return total


@case(UNROLLED, two_ranks)
def unlike_ranks(parts):
    return sum(np.sum(a * a) for a in parts)


@case(UNROLLED, two_types)
def unlike_types(parts):
    return sum(np.sum(a * a) for a in parts)


@case(UNROLLED, table)
def builds_a_dict(params):
    squares = {name: w * w for name, w in params.items()}
    return squares["w2"] @ squares["b3"]


@case(UNROLLED, arrays)
def replaces_items(parts):
    for i, a in enumerate(parts):
        parts[i] = a * parts[i - 1]
    return parts[2].sum()


@case(UNROLLED, bodies)
def needs_a_fixed_list(bs):
    first, *rest = [p.energy for p in bs]
    return math.hypot(*rest) * first


@case(UNROLLED, bodies)
def changes_a_selection(bs):
    some = [p for i, p in enumerate(bs) if i % 9 == 0 and math.exp(i) > 0]
    for p in some:
        p.x *= 2
    return bs[9].x * bs[10].x


@case(UNROLLED, bodies)
def negative_powers(bs):
    return sum(p.energy * 2 ** (5 - i) for i, p in enumerate(bs))


@case(UNROLLED, bodies)
def late_binding(bs):
    fs = [lambda p=p: math.exp(p.x) for p in bs]
    return fs[3]() * fs[4]()


@case(ROLLED, bodies)
def copies_each(bs):
    total = 0.0
    for p in bs:
        twin = copy.copy(p)
        twin.x *= 2
        total += twin.energy + p.x
    return total


@case(UNROLLED, charges)
def large_powers(ps):
    return sum(p.x / 1000**i for i, p in enumerate(ps))


@case(UNROLLED, some_biases)
def none_as_a_bound(stack):
    return sum(np.sum(np.clip(layer.w, layer.b, 2.0) ** 2) for layer in stack)


@case(UNROLLED, charges)
def returns_lists(ps):
    return [p.x * p.q for p in ps], [p for p in ps][3].x


def arguments(name, n=N):
    f, makers = (ROLLED | UNROLLED)[name]
    rng = np.random.default_rng(0)
    return f, *(make(rng, n) for make in makers)


@pytest.mark.slow(keep=1)
@pytest.mark.parametrize("name", ROLLED)
def test_rolled_loops_in_every_mode(name):
    check(*arguments(name), modes=ALL_MODES)


@pytest.mark.parametrize("name", [*list(ROLLED)[1:], *UNROLLED])
def test_in_reverse_mode(name):
    check(*arguments(name), modes=["reverse"])


@pytest.mark.slow(keep=5)
@pytest.mark.parametrize("name", ROLLED)
def test_a_longer_list_adds_no_loop_and_no_arithmetic(name, monkeypatch):
    texts, emit = [], llvm.emit_object
    monkeypatch.setattr(llvm, "emit_object", lambda text, **options: texts.append(text) or emit(text, **options))
    for n in (2 * N, 3 * N):
        f, *args = arguments(name, n)
        assert_close(jit(f)(*copy.deepcopy(args)), f(*args))
    programs = (text for text in texts if "@enzpy_entry" in text)  # a first call also builds libraries
    shorter, longer = (text.count("fmul") + text.count(" phi ") for text in programs)
    assert longer == shorter


def test_gradients_have_the_structure_of_the_argument():
    f, stack, x = arguments("network_of_tied")
    gradient = grad(f)(stack, x)
    assert [type(layer) for layer in gradient] == [Layer] * N
    direction = np.random.default_rng(1).random(floats_in(stack).size)
    slope = differences(lambda h: f(with_floats(stack, floats_in(stack) + h * direction), x), 0.0)
    steps = zip(with_floats(stack, direction), gradient, strict=True)
    assert_close(sum(np.sum(step.w * d.w) + step.b @ d.b for step, d in steps), slope)  # each name has its share


def test_second_derivatives_through_a_captured_list():
    f, stack, x = arguments("held_by_a_model")
    gradient = grad(lambda x: f(stack, x))
    assert_close(enzpy.hessian(lambda x: f(stack, x))(x), differences(gradient, x), rtol=1e-6)


def test_a_list_that_a_loop_builds_stays_a_list_in_a_jacobian():
    def f(x, ps):
        products = ()
        for p in ps:
            products += (p.x * x,)
        return products

    ps = charges(np.random.default_rng(0), N)
    assert jacobian(f)(2.0, ps) == tuple(p.x for p in ps)


def test_the_very_items_are_returned():
    def f(bs, parts):
        best = bs[0]
        for p, a in zip(bs, parts, strict=True):
            best, last = p if p.x > best.x else best, a
        return best, last

    rng = np.random.default_rng(0)
    args = bodies(rng, N), arrays(rng, N)
    assert all(got is wanted for got, wanted in zip(jit(f)(*args), f(*args), strict=True))


def test_an_item_that_is_never_taken_has_no_infinite_slope():
    def f(x):
        roots = [np.sqrt(x[0])] * N + [np.sqrt(x[1])]
        return sum(root * k for k, root in zip(range(N), roots, strict=False))

    assert_close(grad(f)(np.array([1.0, 0.0])), np.array([sum(range(N)) / 2, 0.0]))


def test_a_constant_item_has_no_tangent():
    def f(x):
        return sum(math.sqrt(item) for item in [0.0] + [x] * N)

    assert_close(jvp(f, (4.0,), (1.0,)), (2.0 * N, N / 4))


def test_a_running_maximum_shares_a_tie():
    def f(ps):
        most = 0.0
        for p in ps:
            most = max(most, p.x)
        return most

    ps = [Charge(float(k in (3, 5)), 1.0) for k in range(N)]
    assert [p.x for p in grad(f)(ps)] == [p.x / 2 for p in ps]


def test_an_item_keeps_its_own_rule():
    f, stack, x = arguments("network_of_layers")
    enzpy.rules.inactive(stack[2])
    assert not grad(lambda x: f(stack, x))(x).any()


def test_an_array_that_is_only_read_may_be_read_only():
    def f(parts):
        for k, a in enumerate(parts):
            if k:
                a += parts[0]

    parts = [np.ones(2) for _ in range(N)]
    parts[0].flags.writeable = False
    jit(f)(parts)
    assert np.sum(parts) == 4 * N - 2


def test_a_refusal_after_tracing_falls_back_to_unrolling():
    def f(x, scratch):
        for i, a in enumerate([scratch[k : k + 1] for k in range(N - 1)] + [enzpy.stop_gradient(x)]):
            if i < N - 1:
                a[0] = x[0] ** 2
        return scratch.sum() + x[1]

    assert_close(grad(f)(np.array([3.0, 1.0]), np.zeros(N)), np.array([6.0 * (N - 1), 1.0]))


def test_errors_are_those_of_the_item():
    def f(params):
        for name, w in params.items():
            if w[0] < 0:
                raise ValueError(f"{name} is negative")

    params = table(np.random.default_rng(0), N) | {"b7": -np.ones(2)}
    with pytest.raises(ValueError, match="b7 is negative"):
        jit(f)(params)
    with pytest.raises(CompileError, match="has no attribute `mass`"):
        jit(lambda ps: sum(p.mass for p in ps))(charges(np.random.default_rng(0), N))
