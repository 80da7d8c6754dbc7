"""One argument that holds the same memory, or the same object, twice."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest

from enzpy import Active, Reverse, autodiff, cache_info, grad, hessian, hvp, jacobian, jit, jvp, value_and_grad, vjp

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")
START = np.array([1.0, 2.0, 0.5, -1.0, 3.0, 1.5])


class Rod:
    def __init__(self, u):
        self.u = u
        self.inner = self.u[1:-1]


def diffuse(a, rod):
    rod.inner *= a
    for _ in range(2):
        rod.inner += 0.1 * (rod.u[2:] - 2 * rod.inner + rod.u[:-2])
    return np.sum(rod.u**2)


def slope(f, a, step=1e-5):
    return (f(a + step) - f(a - step)) / (2 * step)


def by_start(f):
    return np.array([slope(lambda s, unit=unit: f(START + s * unit), 0.0) for unit in np.eye(len(START))])


SLOPES = {
    "grad": lambda f, a, x: grad(f)(a, x),
    "keyword": lambda f, a, x: grad(lambda a, x: f(a, x))(a, x=x),
    "both": lambda f, a, x: grad(f, (0, 1))(a, x)[0],
    "jvp": lambda f, a, x: jvp(f, (a, x), (1.0, None))[1],
    "jacobian": lambda f, a, x: jacobian(f)(a, x),
    "vjp": lambda f, a, x: vjp(f, a, x)[1](1.0)[0],
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("route", SLOPES)
def test_an_object_with_a_view_of_its_own_array(route, compiled):
    rod, derivative = Rod(START.copy()), jit(SLOPES[route]) if compiled else SLOPES[route]
    want = slope(lambda a: diffuse(a, Rod(START.copy())), 2.0)
    assert [derivative(diffuse, 2.0, rod) for _ in range(2)] == pytest.approx([want] * 2)
    assert np.array_equal(rod.u, START)


def test_an_object_that_is_made_in_compiled_code():
    got = jit(lambda u: grad(diffuse, (0, 1))(2.0, Rod(u * 1.0))[1].u)(START)
    assert got == pytest.approx(by_start(lambda u: diffuse(2.0, Rod(u))))


def test_second_derivatives():
    def of_rod(rod):
        return diffuse(2.0, rod)

    want = slope(lambda a: slope(lambda a: diffuse(a, Rod(START.copy())), a, 0.1), 2.0, 0.1)
    assert hessian(diffuse)(2.0, Rod(START)) == pytest.approx(want)
    assert grad(grad(diffuse))(2.0, Rod(START)) == pytest.approx(want)
    # It is quadratic, so the product with the point itself is the gradient.
    assert hvp(of_rod, Rod(START), Rod(START)).u == pytest.approx(by_start(lambda u: of_rod(Rod(u))))


def test_the_largest_array_has_the_derivative_of_memory_that_is_written():
    want = by_start(lambda u: diffuse(2.0, Rod(u)))
    pullback = vjp(diffuse, 2.0, Rod(START))[1]
    for got in (grad(diffuse, 1)(2.0, Rod(START)), pullback(1.0)[1], pullback(1.0)[1]):
        assert got.u == pytest.approx(want) and not got.inner.any()
    assert jvp(diffuse, (2.0, Rod(START)), (None, Rod(START**2)))[1] == pytest.approx(want @ START**2)


def mix(parts):
    first, second, third = parts
    first *= third[0]
    second += first[0] * third
    return np.sum(first**2) + np.sum(second * third)


def test_one_program_follows_whatever_overlaps():
    cuts = [np.s_[:3], np.s_[3:], np.s_[1:4], np.s_[2:5]]
    triples = [(0, 0, 0), (0, 1, 2), (0, 2, 3), (3, 1, 0), (0, 1, 1), (1, 0, 0), (2, 2, 0)]
    for turn, triple in enumerate(triples):

        def parts(u, triple=triple):
            return tuple(u[cuts[k]] for k in triple)

        compiles, total = cache_info().compiles, np.zeros(6)
        y, shares = value_and_grad(mix)(parts(START))
        for place, share in zip(parts(total), shares, strict=True):
            place += share
        assert y == pytest.approx(mix(parts(START.copy())))
        assert total == pytest.approx(by_start(lambda u: mix(parts(u))), abs=1e-6)
        assert not turn or cache_info().compiles == compiles


def test_sharing_is_noticed_after_calls_without_it():
    def f(a, model):
        model["encoder"] *= a
        return np.sum(model["decoder"] * model["decoder"][0])

    w, square = np.ones((2, 2)), np.arange(4.0).reshape(2, 2)
    pairs = [(w, w.copy()), (w, w.copy()), (w, w), (square, square.T), (square[::-1], square), (w, w.copy())]
    for encoder, decoder in pairs:
        got = value_and_grad(f)(2.0, {"encoder": encoder, "decoder": decoder})[0]
        assert got == f(2.0, {"encoder": encoder, "decoder": decoder})


def test_separate_arguments_stay_apart():
    def f(a, rod, other):
        rod.u *= a
        return np.sum(rod.inner) + np.sum(other.u)

    rod = Rod(START)
    want = f(2.0, Rod(START.copy()), rod)
    assert value_and_grad(f)(2.0, rod, rod)[0] == vjp(f, 2.0, rod, rod)[0] == want


def test_tied_weights_that_are_only_read_have_a_share_each():
    def f(model):
        model["scratch"] *= 2.0
        return np.sum(model["encoder"] + 3.0 * model["decoder"] * model["scratch"])

    model = {"encoder": START, "decoder": START, "scratch": np.ones(6)}
    for got in (grad(f)(model), vjp(f, model)[1](1.0)[0], jacobian(f)(model)):
        assert (got["encoder"][0], got["decoder"][0]) == (1.0, 6.0)


def test_integer_arrays_and_long_lists():
    def f(a, state):
        state[0][1] = 4
        state[2][0] *= a
        return a * state[1][0] + state[3][0]

    counts, long = np.arange(3), [1.0] * 100
    state = counts, counts[1:], long, long
    assert value_and_grad(f)(2.0, state) == (10.0, 5.0) and vjp(f, 2.0, state)[0] == 10.0
    assert (counts[1], long[0]) == (1, 1.0)


def test_one_memory_under_two_dtypes_is_refused():
    def f(a, pair):
        pair[0][0] = a
        return a * pair[1][0]

    for route in ("grad", "vjp"):
        with pytest.raises(ValueError, match="different dtypes"):
            SLOPES[route](f, 2.0, (START, START.view(np.int64)))


@dataclass(eq=False)
class Body:
    x: float


def stretch(world):
    world["bodies"][0].x *= 3.0
    return world["spring"][0].x ** 2


def others(world):
    return sum(body.x**2 for body in world["bodies"] if body is not world["spring"][0]) + world["spring"][0].x


def label(world):
    world["bodies"][0].mass = 2.0
    return world["spring"][0].x * getattr(world["spring"][0], "mass", 5.0)


def duplicate(world):
    return stretch(copy.deepcopy(world))


@pytest.mark.parametrize("f", [stretch, others, label, duplicate])
def test_an_object_that_is_held_twice_and_told_apart(f):
    def world(x):
        body = Body(x)
        return {"bodies": [body, Body(4.0)], "spring": (body,)}

    want = slope(lambda x: f(world(x)), 1.5)
    for y, got in (value_and_grad(f)(world(1.5)), (vjp(f, world(1.5))[0], vjp(f, world(1.5))[1](1.0)[0])):
        assert y == f(world(1.5))
        assert (got["bodies"][0].x, got["spring"][0].x) == pytest.approx((want, 0.0))
    curvature = slope(lambda x: slope(lambda x: f(world(x)), x, 0.1), 1.5, 0.1)
    assert hvp(f, world(1.5), world(1.0))["bodies"][0].x == pytest.approx(curvature, abs=1e-8)


def test_a_list_that_is_held_twice_and_changed():
    def f(rows):
        rows[0][0] *= 2.0
        rows[0].append(5.0)
        return rows[1][0] * rows[1][-1]

    assert value_and_grad(f)([[3.0]] * 2) == (30.0, [[10.0], [0.0]])


def captured_by_jacobian(a, rod):
    return jacobian(lambda a: diffuse(a, rod))(a)


def captured_by_vjp(a, rod):
    return vjp(lambda a: diffuse(a, rod), a)[1](1.0)[0]


@pytest.mark.parametrize("f", [captured_by_jacobian, captured_by_vjp])
def test_captured_arrays_that_overlap_and_are_written(f):
    want = slope(lambda a: diffuse(a, Rod(START.copy())), 2.0)
    assert value_and_grad(f)(2.0, Rod(START))[0] == pytest.approx(want)


def test_captured_arrays_that_overlap_and_whose_copies_are_written():
    rod = Rod(START)
    want = slope(lambda a: slope(lambda a: diffuse(a, Rod(START.copy())), a, 0.1), 2.0, 0.1)
    assert jacobian(lambda a: grad(diffuse)(a, rod))(2.0) == pytest.approx(want)


def test_blocks_of_one_matrix_that_interleave_or_meet():
    def f(a, pair):
        pair[0][:] += a
        return np.sum(pair[1] ** 2)

    rng = np.random.default_rng(0)
    rows = [np.s_[:], np.s_[::-1], np.s_[1:], np.s_[::2], np.s_[1::2]]
    columns = [np.s_[:2], np.s_[2:], np.s_[1:3], np.s_[3:1:-1], np.s_[::2], np.s_[3:]]
    for _ in range(200):
        m = np.arange(16.0).reshape(4, 4)
        pair = tuple(m[rows[rng.integers(5)], columns[rng.integers(6)]] for _ in range(2))
        if np.shares_memory(*pair):
            with pytest.raises(ValueError, match="share memory"):
                autodiff(Reverse, f, Active(2.0), pair)
        else:
            assert autodiff(Reverse, f, Active(2.0), pair) == ((0.0, None),)
        assert value_and_grad(f)(2.0, pair)[0] == f(2.0, pair)
