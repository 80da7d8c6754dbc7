"""Users' rules. Most are attached to bodies that hide their derivative, so only the rule can give the right one."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import pytest
from reference import ALL_MODES, Programs, assert_close, check, sample

from enzpy import Array, CompileError, Const, Ref, grad, hessian, jacobian, jit, jvp, prange, stop_gradient, vjp
from enzpy.rules import custom, external, forward_rule, inactive, reverse_rule, split_rule

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

X, V = sample(4), sample(4, low=-1.0, seed=1)


def root(a, degree=2):
    return stop_gradient(a ** (1 / degree))


@forward_rule(root)
def _(args, y, tangents):
    return tangents[0] * y / (args[1] * args[0])


@reverse_rule(root)
def _(args, y, dy):
    return dy * y / (args[1] * args[0]), None


def scaled_squares(x, a):
    return stop_gradient(a * x * x)


@forward_rule(scaled_squares)
def _(args, y, tangents):
    (x, a), (dx, da) = args, tangents
    return 2 * a * x * dx + da * y / a


@reverse_rule(scaled_squares)
def _(args, y, dy):
    x, a = args
    return 2 * a * x * dy, np.sum(dy * y) / a


@dataclass
class Oscillator:
    mass: float
    state: np.ndarray

    def observe(self, t):
        return stop_gradient({"p": self.mass * self.state[0], "rest": (self.state * t, 3)})


@forward_rule(Oscillator.observe)
def _(args, y, tangents):
    (o, t), (do, dt) = args, tangents
    return {"p": do.mass * o.state[0] + o.mass * do.state[0], "rest": (do.state * t + o.state * dt, None)}


@reverse_rule(Oscillator.observe)
def _(args, y, dy):
    o, t = args
    state = dy["rest"][0] * t
    state[0] += dy["p"] * o.mass
    return Oscillator(dy["p"] * o.state[0], state), np.sum(dy["rest"][0] * o.state)


@external(returns=float)
def exponential(a):
    return math.exp(a)


forward_rule(exponential)(lambda args, y, tangents: y * tangents[0])
reverse_rule(exponential)(lambda args, y, dy: (y * dy,))

running_sum = external(lambda x: (np.cumsum(x), len(x)), returns=tuple[Array[float, 1], int])
forward_rule(running_sum)(lambda args, y, tangents: (running_sum(tangents[0])[0], 0))
reverse_rule(running_sum)(lambda args, y, dy: (running_sum(dy[0][::-1])[0][::-1],))


def square_in_place(x, a):
    for i in range(len(x)):
        x[i] = a * x[i] ** 2
    return x[0]


def _augmented(x, a):
    before = x.copy()
    return square_in_place(x, a), before


def _reverse(args, shadows, before, dy):
    dx, a = shadows[0], args[1]
    dx[0] += dy
    da = np.sum(dx * before**2)
    dx *= 2 * a * before
    return None, da


split_rule(square_in_place, _augmented, _reverse)

programs = Programs()
programs.add("defaults_and_keywords", lambda a: root(a) * root(degree=3, a=a * a), 0.7)
programs.add("an_integer_argument", lambda a: root(4) * a, 0.7)
programs.add("float32", lambda a: root(a) * a, np.float32(0.7))
programs.add("arrays", lambda x, a: scaled_squares(scaled_squares(x, a), x[0]), X, 0.7)
programs.add("views", lambda x: scaled_squares(x[::-2], x[0]), X)
programs.add("a_constant_array", lambda x, a: scaled_squares(x, a), Const(X), 0.7)
programs.add("a_constant_float", lambda x: scaled_squares(x, 2.0)[1], X)
programs.add("structures", lambda o, t: (y := o.observe(t))["p"] * y["rest"][0][y["rest"][1]], Oscillator(0.7, X), 0.3)
programs.add("an_unused_part", lambda o, t: o.observe(t)["p"], Oscillator(0.7, X), 0.3)
programs.add("an_external", lambda x: sum(exponential(v) * v for v in x), X)
programs.add("an_external_of_arrays", lambda x: running_sum(x * x)[0] * running_sum(x[1:])[1], X)
programs.add("a_split_rule", lambda x, a: square_in_place(x, a) * square_in_place(x[1:], x[0]), X, 0.7)
programs.add("a_split_rule_on_a_constant", lambda x, a: square_in_place(x, a) * x[1], Const(X), 0.7)
programs.add("under_jit", lambda a: jit(root)(a), 0.7)
programs.add("passed_as_a_value", lambda f, a: f(f(a)), root, 0.7)


@programs(X, 3)
def in_loops_and_branches(x, n):
    s = 1.0
    while n > 0:
        n -= 1
        for i in range(len(x)):
            if x[i] > 0.8:
                s = root(s + x[i])
        x[:] = scaled_squares(x, 0.5) + s
    return s


@programs(X)
def the_result_and_the_argument_are_overwritten(x):
    y = scaled_squares(x, 1.5)
    y[0] *= x[1]
    x[:] = y * y
    return y[0] * x[2]


@programs(X)
def in_a_parallel_loop(x):
    s = 0.0
    for i in prange(len(x)):
        s += root(x[i]) * exponential(x[i])
    return s


@programs(0.7, 4)
def in_a_recursion(a, n):
    return a if n == 0 else root(in_a_recursion(a, n - 1) + a)


@programs.each
def test_programs(f, args):
    check(f, *args, modes=ALL_MODES)


@pytest.mark.parametrize("name", ["arrays", "structures", "a_split_rule", "an_external_of_arrays"])
def test_batches(name):
    (entry,) = (entry for entry in programs if entry.id == name)
    check(entry.values[0], *entry.values[1], modes=ALL_MODES[1:], width=2)


@pytest.mark.parametrize(
    "f",
    [
        pytest.param(lambda x: root(x[0] * x[1]) * exponential(x[2]), id="scalars"),
        pytest.param(lambda x: scaled_squares(x, x[0])[1] * running_sum(x * x)[0][2], id="arrays"),
        pytest.param(lambda x: square_in_place(x, x[1]) * x[2], id="split"),
    ],
)
def test_rules_hold_under_a_second_derivative(f):
    check(lambda x: grad(f)(x), X, modes=["forward", "reverse"])
    check(lambda x: jvp(f, (x,), (V,))[1], X, modes=["forward", "reverse"])


def test_a_third_derivative_of_an_external():
    assert_close(grad(grad(grad(exponential)))(0.7), math.exp(0.7))


def test_a_mode_without_a_rule_differentiates_the_body():
    def cube(a):
        return a**3

    reverse_rule(cube)(lambda args, y, dy: (5.0 * args[0] * dy,))
    assert (grad(cube)(2.0), jvp(cube, (2.0,), (1.0,))[1], hessian(cube)(2.0)) == (10.0, 12.0, 5.0)


def test_a_rule_may_differentiate_other_functions():
    def residual(r, a):
        return r**3 + r - a

    def solve(a):
        r = 1.0
        for _ in range(40):
            r -= residual(r, a) / (3 * r * r + 1)
        return stop_gradient(r)

    @reverse_rule(solve)
    def _(args, y, dy):
        by_root, by_a = grad(residual, (0, 1))(y, args[0])
        return (-dy * by_a / by_root,)

    assert_close((grad(solve)(10.0), grad(grad(solve))(10.0)), (1 / 13, -12 / 13**3))


def test_a_recursive_function_with_a_rule():
    def power(a, n):
        return 1.0 if n == 0 else stop_gradient(a) * power(a, n - 1)

    reverse_rule(power)(lambda args, y, dy: (dy * args[1] * power(args[0], args[1] - 1), None))
    assert_close((grad(power)(2.0, 3), grad(grad(power))(2.0, 3)), (12.0, 12.0))


def test_a_rule_is_replaced_and_what_it_captures_counts():
    def f(a):
        return a

    gradient, gain = grad(lambda a: 2.0 * f(a)), Ref(3.0)
    assert gradient(1.0) == 2.0
    reverse_rule(f)(lambda args, y, dy: (gain.value * dy,))
    assert gradient(1.0) == 6.0
    gain.value = 4.0
    assert gradient(1.0) == 8.0
    inactive(f)
    assert gradient(1.0) == 0.0


def test_a_rule_belongs_to_one_closure():
    def make():
        return lambda a: a * a

    ruled, plain = make(), make()
    reverse_rule(ruled)(lambda args, y, dy: (dy,))
    assert [grad(f)(3.0) for f in (ruled, plain, ruled)] == [1.0, 6.0, 1.0]


def test_a_rule_for_a_compiled_function():
    @jit
    def f(a):
        return a * a

    reverse_rule(f)(lambda args, y, dy: (7.0 * dy,))
    assert (grad(f)(3.0), grad(lambda a: f(a) + a)(3.0)) == (7.0, 8.0)


def test_a_rule_for_a_callable_object_and_a_partial():
    class Square:
        def __call__(self, a):
            return a * a

    for f in (Square(), functools.partial(math.pow, 2.0)):
        reverse_rule(f)(lambda args, y, dy: (7.0 * dy,))
        assert grad(f)(3.0) == 7.0


def test_a_rule_for_a_library_function(monkeypatch):
    assert grad(lambda a: np.floor(a) + math.floor(a))(2.5) == 0.0
    monkeypatch.setitem(custom.RULES, id(np.floor), custom.Rules())
    reverse_rule(np.floor)(lambda args, y, dy: (dy,))
    assert grad(lambda a: np.floor(a) + math.floor(a))(2.5) == 1.0


def test_a_function_with_a_rule_that_captures_an_active_value_is_refused():
    state = np.zeros(1)

    def reads_state(a):
        return a * state[0]

    reverse_rule(reads_state)(lambda args, y, dy: (dy * state[0],))

    def f(a):
        state[0] = a
        return reads_state(a)

    with pytest.raises(CompileError, match="reads_state"):
        grad(f)(3.0)


def test_a_plain_rule_for_a_function_that_changes_its_argument_is_refused():
    def double(x):
        x[0] *= 2.0
        return x[0]

    reverse_rule(double)(lambda args, y, dy: (np.zeros(4),))
    with pytest.raises(CompileError, match="split_rule"):
        grad(lambda x: double(x) * x[0])(X)


def test_a_rule_is_silent_in_a_branch_not_taken():
    def f(a):
        r = root(a)
        return r if a > 0 else a

    assert (grad(f)(-1.0), jvp(f, (-1.0,), (1.0,))[1]) == (1.0, 1.0)


def test_a_rule_cannot_spoil_what_it_is_given():
    def double(x):
        return 2.0 * x

    @reverse_rule(double)
    def _(args, y, dy):
        dy *= 2.0
        return (dy,)

    @forward_rule(double)
    def _(args, y, tangents):
        dx = tangents[0]
        dx *= 2.0
        return dx

    check(lambda x: double(x) * x, X, modes=["reverse"])
    with pytest.raises(ValueError, match="read-only"):
        jvp(double, (X,), (V,))


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (lambda args, y, dy: dy, CompileError, "tuple of 2"),
        (lambda args, y, dy: (dy, dy), CompileError, "rule for `f` gives a number.* for a 1-dimensional"),
        (lambda args, y, dy: (args[0], args[0]), CompileError, "rule for `f` gives a 1-dimensional"),
        (lambda args, y, dy: (args[0][1:], dy), ValueError, r"shape \(3,\).*\(4,\)"),
        (lambda args, dy: (None, dy), CompileError, "takes 2"),
    ],
)
def test_rules_that_do_not_fit(rule, error, message):
    def f(x, a):
        return x[0] * a

    reverse_rule(f)(rule)
    with pytest.raises(error, match=message):
        grad(lambda x, a: f(x, a), (0, 1))(X, 2.0)


def test_nothing_that_an_inactive_function_returns_or_writes_has_a_derivative():
    @inactive
    def record(x, log, box):
        log[:] = x * x
        log[0] += x[1]
        box.value = x[0]
        return x[1], x

    def f(x):
        log, box = x.copy(), Ref(x[3])
        a, same = record(x, log, box)
        return x[2] * (a + same[0] + log[0] + box.value)

    slope = np.array([0, 0, 2 * X[1] + 2 * X[0] + X[0] ** 2, 0])
    assert_close((grad(f)(X), jvp(f, (X,), (V,))[1]), (slope, slope @ V))


def test_an_inactive_generator():
    @inactive
    def squares(a):
        yield a * a

    assert grad(lambda a: a * sum(squares(a)))(3.0) == 9.0


def test_an_external_runs_once_for_each_call_and_in_order():
    seen = []
    log = inactive(external(lambda *args, **named: seen.append((args, named)), returns=None))

    def f(x):
        for i in range(2):
            log("step", i, x[i] * 2, size=(len(x), None))
            x[i] = math.sin(x[i])
        return x[0] * x[1]

    grad(f)(X)
    assert seen == [(("step", i, X[i] * 2), {"size": (4, None)}) for i in range(2)]


def test_an_external_is_not_run_again_by_the_reverse_pass():
    draws = iter([2.0, 3.0, 5.0])
    draw = external(lambda: next(draws), returns=float)
    assert grad(lambda a: sum(a * a * draw() for _ in range(3)))(1.0) == 20.0


def test_an_exception_in_an_external_arrives_intact():
    error = KeyError("mine", 3)

    def fail(a):
        raise error

    failing = external(fail, returns=float)
    reverse_rule(failing)(lambda args, y, dy: (dy,))
    with pytest.raises(KeyError) as caught:
        grad(lambda a: failing(a) * a)(1.0)
    assert caught.value is error and caught.traceback[-1].name == "fail"


def test_an_external_that_writes_to_its_argument_is_refused():
    fill = external(lambda x: x.fill(7.0), returns=None)
    with pytest.raises(ValueError, match="changed an array"):
        jit(lambda x: fill(x))(X.copy())


def test_an_external_takes_objects_that_cannot_be_compiled():
    normal = external(lambda rng, scale: rng.normal(0.0, scale), returns=float)
    got = jit(lambda rng: normal(rng, 2.0))(np.random.default_rng(0))
    assert got == np.random.default_rng(0).normal(0.0, 2.0)


def test_an_external_may_call_compiled_code():
    slope = external(lambda a: grad(in_a_recursion)(a, 4), returns=float)
    assert_close(grad(lambda a, b: a * a * slope(b))(3.0, 0.7), 6 * grad(in_a_recursion)(0.7, 4))


def test_an_external_of_the_wrong_type():
    with pytest.raises(TypeError, match="declared to return float"):
        jit(external(lambda a: [a, a], returns=float))(1.0)


def test_an_external_without_a_rule_for_the_mode():
    sine = external(math.sin, returns=float)
    reverse_rule(sine)(lambda args, y, dy: (dy * math.cos(args[0]),))
    assert_close(hessian(sine)(0.7), -math.sin(0.7))
    with pytest.raises(CompileError, match=r"(?s)sin.*forward_rule"):
        jvp(sine, (0.7,), (1.0,))


def test_a_jacobian_takes_the_direction_that_has_a_rule():
    sine = external(math.sin, returns=float)
    reverse_rule(sine)(lambda args, y, dy: (dy * math.cos(args[0]),))
    assert_close(
        jacobian(lambda x: x * sine(x[0]))(X), np.eye(4) * math.sin(X[0]) + np.outer(X, np.eye(4)[0]) * math.cos(X[0])
    )
    assert_close(hessian(lambda a: sine(a) * a)(0.7), 2 * math.cos(0.7) - 0.7 * math.sin(0.7))


def reversing(x):
    return x[:]


@reverse_rule(reversing)
def _(args, y, dy):
    return (-dy,)


def changes_the_result(x):
    reversing(x)[0] = 5.0
    return np.sum(x)


def changes_the_argument(x):
    y = reversing(x)
    x[0] = 5.0
    return np.sum(y)


@pytest.mark.parametrize("f", [changes_the_result, changes_the_argument])
def test_a_change_that_would_show_a_returned_argument_to_be_a_copy_is_refused(f):
    with pytest.raises(CompileError, match="returns an array that it was given"):
        grad(f)(np.ones(3))


def test_a_returned_argument_may_change_once_the_result_has_been_used():
    def f(x):
        total = 0.0
        for _ in range(len(x)):
            total += np.sum(reversing(x))
            x *= 2
        return total

    assert list(grad(f)(np.ones(3))) == [-7.0] * 3


@pytest.mark.parametrize("change", [lambda log, box: log.append(1), lambda log, box: setattr(box, "value", 2.0)])
def test_a_function_with_a_rule_cannot_change_the_objects_it_is_given(change):
    def square(a, log, box):
        change(log, box)
        return a * a

    reverse_rule(square)(lambda args, y, dy: (2 * args[0] * dy, None, None))
    with pytest.raises(CompileError, match="cannot change variables or attributes"):
        grad(square)(3.0, [], Ref(1.0))


def test_an_inactive_function_stops_only_the_items_that_it_writes():
    @inactive
    def note(state, items):
        state["last"] = state["w"]
        items[1] = items[0]
        items.append(items[0])

    def f(a):
        state, items = {"w": a}, [10 * a, a]
        note(state, items)
        return state["w"] + 100 * state["last"] + sum(items)

    assert grad(f)(1.0) == 11.0


def test_vjp_keeps_the_rules_of_a_closure_within_an_argument():
    scale = 2

    def double(a):
        return scale * a

    reverse_rule(double)(lambda args, y, dy: (7 * dy,))
    assert vjp(lambda p: p["f"](p["a"]), {"f": double, "a": 1.0})[1](1.0)[0]["a"] == 7.0
    assert vjp(lambda a, fs: fs[0](a), 1.0, [double])[1](1.0)[0] == 7.0


def test_a_rule_holds_where_the_library_calls_the_function(monkeypatch):
    monkeypatch.setitem(custom.RULES, id(np.cbrt), custom.Rules(reverse=lambda args, y, dy: (7 * dy,)))
    for f in (lambda x: np.apply_along_axis(np.cbrt, 0, x).sum(), lambda x: sum(map(np.cbrt, x))):
        assert grad(f)(np.ones(2)).tolist() == [7.0, 7.0]


def test_a_function_with_a_rule_can_be_a_time_step():
    def step(u):
        return np.sin(u)

    reverse_rule(step)(lambda args, y, dy: (3 * dy,))

    def f(u, n):
        for _ in range(n):
            u = step(u)
        return np.sum(u)

    assert grad(f)(np.ones(2), 4).tolist() == [81.0, 81.0]


def _clamp(u):
    u[u > 2.0] = 2.0


@pytest.mark.parametrize(
    "write",
    [
        _clamp,
        lambda u: np.putmask(u, u > 2.0, 2.0),
        lambda u: np.negative(u, out=u, where=u > 2.0),
        lambda u: np.add.at(u, np.array([1]), 1.0),
    ],
)
def test_an_inactive_function_stops_only_the_elements_that_it_writes(write):
    inactive(write)

    def f(x):
        u = x * x
        write(u)
        return np.sum(u)

    assert grad(f)(np.array([1.0, 3.0])).tolist() == [2.0, 0.0]
