"""`grad` and its kin: what they take, what they return, and that they change nothing."""

import functools
import gc
import math
import pickle
import weakref
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from reference import assert_close, differences, sample

from enzpy import CompileError, Const, Val, grad, hessian, hvp, jacobian, jit, jvp, stop_gradient, value_and_grad, vjp

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

X, V, M = sample(5), sample(5, low=-1.0, seed=1), sample(2, 3)


class Point(NamedTuple):
    x: float
    y: float


@dataclass
class Model:
    w: np.ndarray
    b: float
    size: int = 2


def stretch(x, count):
    """From any number of inputs to any number of outputs, and it overwrites its argument."""
    y = np.empty(count)
    for k in range(count):
        x[k % len(x)] = math.sin(x[k % len(x)] * x[(k + 1) % len(x)])
        y[k] = x[k % len(x)] * x[0]
    return y


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (2, 9), (9, 2), (5, 5), (11, 6), (3, 0)])
def test_jacobians_of_any_shape(inputs, outputs):
    x = sample(inputs)
    assert_close(jacobian(stretch)(x, outputs), differences(lambda x: stretch(x, outputs), x))
    assert_close(x, sample(inputs))


def test_the_axes_of_a_jacobian_are_the_results_and_then_the_arguments():
    def f(m):
        return m[:, 1:] * m[0, 0]

    for m in (M, np.asfortranarray(M), sample(4, 3)[::-2]):
        assert_close(jacobian(f)(m), differences(f, m))
    assert_close(hessian(lambda m: m[0, 1] ** 2 * m[1, 2])(M), differences(grad(lambda m: m[0, 1] ** 2 * m[1, 2]), M))


def test_jacobians_and_hessians_of_structures():
    got = jacobian(lambda p, a: {"s": p.x * a, "v": V[:2] * p.y}, argnums=(0, 1))(Point(2.0, 3.0), 5.0)
    assert_close(got, {"s": (Point(5.0, 0.0), 2.0), "v": (Point(np.zeros(2), V[:2]), np.zeros(2))})
    assert type(got["s"][0]) is Point
    got = hessian(lambda a, x: a * a * x[0] * x[1], (0, 1))(2.0, np.array([3.0, 5.0]))
    mixed = np.array([20.0, 12.0])
    assert_close(got, ((30.0, mixed), (mixed, np.array([[0.0, 4.0], [4.0, 0.0]]))))


def test_a_jacobian_of_a_list_result():
    got = jacobian(lambda x: [x[0] * x[1], x[1]])(np.array([2.0, 3.0]))
    assert_close(got, [np.array([3.0, 2.0]), np.array([0.0, 1.0])])


@pytest.mark.parametrize("x", [np.float32(0.5), np.array(0.5, np.float32), np.full(2, 0.5, np.float32)], ids=repr)
def test_float32_stays_float32(x):
    def f(x):
        return np.sum(2.0 * x * x)

    results = (*value_and_grad(f)(x), jacobian(f)(x), hessian(f)(x), hvp(f, x, x), *jvp(f, (x,), (x,)))
    assert {result.dtype for result in (*results, *vjp(f, x)[1](1.0))} == {np.dtype(np.float32)}


def test_argnums():
    def f(a, b, c, *, d=1.0):
        return a * b**2 * c**3 * d

    assert grad(f, -1)(1.0, 1.0, 1.0) == 3.0
    assert grad(f, (2, 0))(1.0, 1.0, 1.0, d=2.0) == (6.0, 2.0)
    assert grad(f, [1])(1.0, 1.0, c=2.0) == (16.0,)
    assert grad(f, np.int64(1))(1.0, 1.0, 1.0) == 2.0
    assert value_and_grad(f, 1)(1, 2, 1) == (4.0, 4.0)
    for argnums in (3, (0, 0)):
        with pytest.raises(TypeError, match="argnums"):
            grad(f, argnums)(1.0, 1.0, 1.0)


def test_a_gradient_has_the_structure_of_its_argument():
    got = grad(lambda m: m.b * m.w[m.size] ** 2)(Model(X, 2.0))
    assert type(got) is Model
    assert_close((got.w, got.b), (4 * X[2] * np.eye(5)[2], X[2] ** 2))


def test_integers_where_floats_are_meant():
    assert grad(lambda p: p[0] * p[1])([2, 3]) == [3.0, 2.0]
    assert grad(lambda p: p.x * p.y)(Point(2, 3.0)) == Point(3.0, 2.0)
    assert jvp(lambda a: a * a, (3,), (1.0,)) == (9.0, 6.0)
    assert vjp(lambda a: a * a, 3.0)[1](1) == (6.0,)


def test_results_that_do_not_depend_on_the_argument():
    assert_close(grad(lambda x: 2)(X), np.zeros(5))
    assert_close(jacobian(lambda x: V)(X), np.zeros((5, 5)))
    assert_close(hessian(lambda x: x[0])(X), np.zeros((5, 5)))
    assert_close(jvp(lambda x: (V, 2.0), (X,), (X,))[1], (np.zeros(5), 0.0))
    assert_close(vjp(lambda x: V, X)[1](V), np.zeros(5))


def test_results_are_not_the_arguments():
    x, v = X.copy(), V.copy()
    for result in (*jvp(lambda x: x, (x,), (v,)), vjp(lambda x: x, x)[0], *vjp(lambda x: x, x)[1](v)):
        result[:] = 0.0
    assert_close((x, v), (X, V))


def test_other_arguments_are_not_changed_either():
    def f(a, model, items, *, scratch):
        model.w[0] = scratch[0] = model.b = a * a
        items.append(a)
        return model.w[0] * model.b * scratch[0]

    model, items, scratch = Model(X.copy(), 1.0), [], np.zeros(1)
    assert_close(grad(f)(2.0, model, items, scratch=scratch), 6 * 2.0**5)
    assert_close((model, items, scratch), (Model(X, 1.0), [], np.zeros(1)))


def test_a_pullback_takes_and_gives_structures():
    def f(model, point, n):
        return {"v": model.w * point.x, "pair": (model.b * point.y, n), "nothing": None}

    y, pullback = vjp(f, Model(X, 2.0), Point(3.0, 5.0), 4)
    assert_close(y, f(Model(X, 2.0), Point(3.0, 5.0), 4))
    for _ in range(2):
        model, point, n = pullback({"v": V, "pair": (7.0, None), "nothing": None})
        assert_close((model.w, model.b, point), (3 * V, 35.0, Point(X @ V, 14.0)))
        assert n is None and type(point) is Point


def test_a_pullback_belongs_to_the_time_of_its_call():
    x, rate = X.copy(), np.array([2.0])
    _, pullback = vjp(lambda x: x * x * rate[0], x)
    x[:], rate[:] = 0.0, 100.0
    assert_close([pullback(V), pullback(V)], [4 * X * V] * 2)


def test_a_pullback_of_a_function_that_keeps_state():
    calls = np.zeros(1)

    def f(a):
        calls[0] += 1
        return a * calls[0]

    def twice(a):
        y, pullback = vjp(f, a)
        return y, pullback(1.0), pullback(1.0)

    assert_close((twice(3.0), calls[0]), (3.0, 1.0, 1.0, 1.0))
    assert_close((jit(twice)(3.0), calls[0]), (6.0, 2.0, 2.0, 2.0))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: vjp(lambda x: x * x, X)[1](V[:3]), ValueError, r"shape \(3,\).*\(5,\)"),
        (lambda: vjp(lambda x: (x, x), X)[1](V), TypeError, "structure"),
        (lambda: jvp(lambda x: x, (X,), (V[:3],)), ValueError, "shape"),
        (lambda: jvp(lambda x: x, (X,), (1.0,)), TypeError, "tangent"),
        (lambda: jvp(lambda a: a, (1.0,), (V,)), TypeError, "tangent"),
        (lambda: jvp(lambda a: a * a, (3,), (1,)), TypeError, "make it a float"),
        (lambda: jvp(lambda a: a, 1.0, 1.0), TypeError, "tuples"),
        (lambda: jvp(lambda a, b: a, (1.0, 2.0), (1.0,)), TypeError, "2 primals and 1 tangent"),
        (lambda: grad(lambda x: x * x)(X), TypeError, "jacobian"),
        (lambda: grad(lambda a: (a, a))(1.0), TypeError, "tuple of 2"),
        (lambda: grad(lambda a: None)(1.0), TypeError, "None"),
        (lambda: grad(lambda counts: counts[0] * 0.5)(np.arange(3)), TypeError, "`counts`.*int64"),
        (lambda: grad(lambda a, b: a)(1.0), TypeError, "missing the argument `b`"),
        (lambda: grad(3.0), TypeError, "function"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_tangents_may_be_lists_and_follow_structures():
    assert_close(hvp(lambda x: x[0] ** 2 * x[1], np.array([2.0, 3.0]), [1, 0]), np.array([6.0, 4.0]))
    assert_close(hvp(lambda p: p["a"] ** 2 * p["b"], {"a": 2.0, "b": 3.0}, {"b": 0, "a": 1}), {"a": 6.0, "b": 4.0})
    assert jvp(lambda a, n: a**n, (2.0, 3), (1.0, None)) == (8.0, 12.0)
    assert jvp(lambda a, n: sum(a for _ in range(n)), (2.0, 3), (1.0, 0)) == (6.0, 3.0)


def test_val_passes_through_every_transform():
    def f(a, k):
        return (a * a, V, a**3)[k]

    assert (grad(f)(2.0, Val(2)), hessian(f)(2.0, Val(2)), vjp(f, 2.0, Val(2))[1](1.0)[0]) == (12.0, 12.0, 12.0)


def test_stop_gradient_on_structures_and_views():
    def f(x):
        frozen = stop_gradient({"all": x, "first": x[0]})
        return frozen["all"][1] * x[1] + frozen["first"] * x[0]

    assert_close(grad(f)(X), X * [1, 1, 0, 0, 0])


def test_stop_gradient_truncates_a_recurrence():
    def f(x, n):
        h = x
        for i in range(n):
            h = np.sin(h * x)
            if i == 1:
                h = stop_gradient(h)
        return h[0]

    h = np.sin(np.sin(X[0] ** 2) * X[0])
    assert_close(grad(f)(X, 3)[0], h * np.cos(h * X[0]))


@pytest.mark.parametrize("x", [X, [1.0, 2.0]], ids=["array", "list"])
def test_a_write_through_stop_gradient_is_refused(x):
    def f(x):
        stop_gradient(x)[0] = 0.5
        return x[0] * x[1]

    with pytest.raises(CompileError, match="changed"):
        grad(f)(x)


def test_a_result_that_is_a_list_of_any_length():
    def f(x):
        return [v * v for v in x]

    assert_close(np.array(jacobian(f)(X)), np.diag(2 * X))
    assert_close((jvp(f, (X,), (V,))[1], vjp(f, X)[1](list(V))), (list(2 * X * V), 2 * X * V))


STATE = np.ones(1)


def test_a_jacobian_changes_a_global_array_once():
    def f(x):
        STATE[0] += 1
        return x * STATE[0]

    before = STATE[0]
    assert_close((jacobian(f)(X), STATE[0]), ((before + 1) * np.eye(5), before + 1))


def test_a_gradient_with_respect_to_a_partial():
    got = grad(lambda f: f(2.0))(functools.partial(lambda a, b, *, c: a * b * c, 3.0, c=5.0))
    assert (got.args, got.keywords) == ((10.0,), {"c": 6.0})


@jit
def decorated(a):
    """Its docstring."""
    return a * a


def test_transformed_functions_look_and_pickle_like_functions():
    assert (decorated.__name__, decorated.__doc__) == ("decorated", "Its docstring.")
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    assert pickle.loads(pickle.dumps(grad(decorated)))(3.0) == 6.0


@pytest.mark.parametrize("changes_it", [False, True])
def test_each_of_many_pullbacks_keeps_what_its_own_call_saw(changes_it):
    weights = np.ones(2)

    def f(x, a):
        y = weights * a * x**2
        if changes_it:
            weights[:] += 1
        return y

    seen = []
    for k in range(1, 4):
        weights[:], x = k, np.full(2, k + 1.0)
        seen.append((k, vjp(f, x, 0.5)[1]))
        x[:] = weights[:] = -1
    for k, pullback in seen * 2:
        dx, da = pullback(np.ones(2))
        assert (list(dx), da) == ([k * (k + 1)] * 2, 2 * k * (k + 1) ** 2)


def test_a_cotangent_may_be_another_librarys_array():
    class Foreign:
        __array_priority__, shape = 100, (2,)

        def __array__(self, dtype=None, copy=None):
            return np.array([1.0, 2.0])

        def __radd__(self, other):
            return self

    assert list(vjp(lambda x: 3 * x, np.ones(2))[1](Foreign())[0]) == [3.0, 6.0]


class Doubler:
    @jit
    def double(self, x):
        return 2 * x


def test_a_decorated_method_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(Doubler.double)) is Doubler.double


def test_the_code_of_short_lived_functions_is_let_go(monkeypatch):
    monkeypatch.setattr("enzpy.runtime.dispatch._MOST_SHARED_SITES", 4)
    codes = []
    for _ in range(30):
        f = eval("lambda x: x * x")
        codes.append(weakref.ref(f.__code__))
        assert grad(f)(3.0) == 6.0
    gc.collect()
    assert sum(code() is not None for code in codes) < 10


class _Weights:
    def __init__(self, w):
        self.w = w

    def dot(self, x):
        return self.w @ x


@pytest.mark.parametrize(("f", "wrap"), [(lambda x, w: w @ x, Const), (lambda x, g: g(x), lambda w: _Weights(w).dot)])
def test_a_pullback_does_not_see_later_changes_to_a_constant(f, wrap):
    w = np.array([1.0, 2.0])
    _, pullback = vjp(f, np.ones(2), wrap(w))
    w[:] = 0.0
    assert pullback(1.0)[0].tolist() == [1.0, 2.0]
